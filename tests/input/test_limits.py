"""Text that is too large or too deep is refused by name."""

import pytest

from stackbuild.base.errors import InputError
from stackbuild.base.files import read_text
from stackbuild.cli import main
from stackbuild.recipe.document import MAX_DEPTH
from stackbuild.recipe.read import read_recipe
from support.parsers import PARSERS
from support.tools import posix_only

RECIPE = "framework: jax\n"
LAUGHS = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 20))


@pytest.mark.parametrize(
    ("parser", "text", "problem"),
    [
        ("recipe", "#" * (257 << 10), "limit of 256 KiB"),
        ("recipe", f"{RECIPE}run: [&a {'a' * 9999}{', *a' * 99}]", "aliases expanded"),
        ("recipe", f"{RECIPE}run: &a [*a]", "must be plain text"),
        ("recipe", f"{RECIPE}run: {'[' * 99_999}", "more than 50 deep"),
        ("recipe", f"{RECIPE}run:\n{'- ' * 99_999}", "more than 50 deep"),
        ("recipe", f'{RECIPE}run: "\\UFFFFFFFF"', "not YAML"),
        ("recipe", f"%YAML 1.{'9' * 5000}\n---\n[", "not YAML"),
        ("recipe", f"{RECIPE}pip: [{'a,' * 99_999}]", "more than 10,000 items"),
        ("requirements", "-x\n" * 99_999, "more than 10,000 requirements"),
        ("recipe", f"{RECIPE}python: {'://' * 80_000}", "… is not a version"),
        ("environment", f"dependencies: {'{a: ' * 9999}", "more than 50 deep"),
        ("requirements", "#" * (2049 << 10), "limit of 2048 KiB"),
        ("requirements", f"a=={'9' * 5000}", "4,000 characters"),
        ("requirements", f"a; {'(' * 999}os_name == 'a'{')' * 999}", "50 brackets"),
        ("requirements", "-r a\0", "NUL"),
        ("project_requirements", "a" * 2001, "over 2000 characters"),
        ("pyproject", f"a = {'[' * 99_999}", "nested too deeply"),
        ("pyproject", "a." * 500_000 + "a = 1", "nested too deeply"),
        ("pyproject", "[" + "'a' . \"b\"." * 99_999 + "a]", "nested too deeply"),
        ("lock", " " * (4097 << 10), "limit of 4096 KiB"),
        ("lock", "[" * 999_999, "not a valid lock"),
        ("marker", "[" * 999_999, "is damaged"),
    ],
    ids=lambda text: text[:20].replace("\0", ""),
)
def test_too_much_is_refused(parser, text, problem, tmp_path):
    with pytest.raises(InputError, match=problem):
        PARSERS[parser].parse(text.encode(), tmp_path)


def test_aliases_in_an_environment_are_never_expanded(tmp_path):
    text = f"a0: &a0 six\n{LAUGHS}dependencies: [*a19, *a0, {{pip: *a19}}]"
    project = PARSERS["environment"].parse(text.encode(), tmp_path)
    assert [each.name for each in project.deps] == ["six"]


@pytest.mark.parametrize(("suffix", "line"), [(".yaml", "extends: {}.yaml"), (".txt", "-r {}.txt")])
def test_files_include_each_other_only_so_deep(suffix, line, tmp_path):
    last = MAX_DEPTH + 1
    for number in range(last):
        (tmp_path / f"{number}{suffix}").write_text(line.format(number + 1))
    (tmp_path / f"{last}{suffix}").write_text(RECIPE if suffix == ".yaml" else "six")
    top = "extends: {}.yaml" if suffix == ".yaml" else f"{RECIPE}pip: -r {{}}.txt"
    (tmp_path / "top.yaml").write_text(top.format(2))
    assert read_recipe(tmp_path / "top.yaml").framework == "jax"
    (tmp_path / "top.yaml").write_text(top.format(1))
    with pytest.raises(InputError, match="more than 50 deep"):
        read_recipe(tmp_path / "top.yaml")


@pytest.mark.parametrize("name", ["wsl_output", "probe_reports"])
def test_a_report_that_is_too_deep_is_a_failed_check(name, tmp_path):
    assert "status='failed'" in repr(PARSERS[name].parse(b"[" * 99_999, tmp_path))


@pytest.mark.parametrize("line", [b"T4, 535.54\n", b"GPU 0: T4 (UUID: GPU-0)\n"])
def test_only_so_many_gpus_are_read(line, tmp_path):
    assert len(PARSERS["nvidia_smi"].parse(line * 999, tmp_path).host.gpus) == 64


def test_a_log_is_held_to_its_limit_as_a_file_and_as_a_stream(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("stackbuild.doctor.diagnosis.text.SIZE_LIMIT", 9)
    (tmp_path / "log").write_text("é" * 5, encoding="utf-8")
    assert main(["diagnose", str(tmp_path / "log")]) == 2
    assert "over the limit" in capsys.readouterr().err
    with pytest.raises(InputError, match="over the limit"):
        PARSERS["log"].parse(b"a" * 10, tmp_path)


@posix_only
def test_a_file_with_no_end_is_held_to_the_limit(tmp_path):
    (tmp_path / "endless").symlink_to("/dev/zero")
    with pytest.raises(InputError, match="limit of 1 KiB"):
        read_text(tmp_path / "endless", limit=1024)
