import json
import re
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import bundled_folder
from stackbuild.model.lock_json import read_lock
from stackbuild.net.mirrors import Mirrors
from stackbuild.targets.docker.dockerfile import render
from stackbuild.targets.docker.quoting import LINE_LIMIT, run_instruction
from support.packages import wheel
from support.tools import needs, posix_only

LOCK = read_lock(bundled_folder("recipes") / "tf-2.7-cu112.lock.json")
ADDRESSES = {
    "STACKBUILD_PYPI_MIRROR": "https://me:hunter2@example.org/simple",
    "STACKBUILD_CONDA_MIRROR": "https://example.org/t/hunter2/conda-forge",
    "STACKBUILD_DEBIAN_MIRROR": "http://me:hunter2@example.org/debian",
    "STACKBUILD_DEBIAN_SECURITY_MIRROR": "http://example.org/security",
}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def rendered(folder, tmp_path):
    """Renders the catalogue's lock, with changes, and returns the Dockerfile's text."""

    def run(*, addresses=ADDRESSES, index=None, **changes):
        lock = replace(LOCK, **changes)
        render(lock, folder, mirrors=Mirrors(addresses), index=index, wheels_folder=tmp_path)
        return (folder / "Dockerfile").read_text(encoding="utf-8")

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def instructions(dockerfile):
    """Docker drops comment lines first, so they may stand within an instruction."""
    lines = re.sub(r"(?m)^ *#.*\n", "", dockerfile).replace("\\\n", "").split("\n")
    return list(filter(None, lines))


def test_the_lists_hold_every_locked_file_with_its_hash(rendered, folder):
    rendered()
    conda = (folder / "stack-files/conda.txt").read_text().splitlines()
    wheels = (folder / "stack-files/requirements.txt").read_text().splitlines()
    assert [line.split("#sha256:") for line in conda] == [[f.path, f.sha256] for f in LOCK.conda]
    assert [re.split("==| --hash=sha256:", line) for line in wheels] == [
        [file.name, file.version, file.sha256] for file in LOCK.wheels
    ]
    assert read_lock(folder / "stack-files/lock.json") == LOCK


def test_mirrors_are_arguments_whose_defaults_have_no_credentials(rendered, folder):
    extra = wheel("torch").locked("index")
    dockerfile = rendered(wheels=(extra,), index="https://me:hunter2@example.org/cu111")
    assert dict(re.findall(r"(?m)^ARG (\w+)=(.*)", dockerfile)) == {
        "BASE": "debian:12-slim",
        "DEBIAN_MIRROR": "http://example.org/debian",
        "DEBIAN_SECURITY_MIRROR": "http://example.org/security",
        "CONDA_MIRROR": "https://example.org/conda-forge",
        "PIP_INDEX_URL": "https://example.org/simple",
        "PIP_EXTRA_INDEX_URL": "https://example.org/cu111",
    }
    assert not [path for path, content in contents(folder).items() if b"hunter2" in content]


def test_a_debian_mirror_that_the_default_base_cannot_verify_is_no_default(rendered):
    secure = ADDRESSES | {"STACKBUILD_DEBIAN_MIRROR": "https://example.org/debian"}
    assert 'ARG DEBIAN_MIRROR=""\n' in rendered(addresses=secure)


def test_rendering_again_changes_nothing_and_keeps_other_files(rendered, folder):
    rendered()
    (folder / "requirements.txt").write_bytes(b"mine")
    (folder / "stack-files/certificates/company.crt").write_bytes(b"mine")
    before = contents(folder)
    rendered()
    assert contents(folder) == before
    assert not [path for path, content in before.items() if b"\r" in content]


def test_a_dockerfile_of_the_users_is_not_replaced(rendered, folder):
    folder.mkdir()
    (folder / "Dockerfile").write_bytes(b"FROM scratch\n")
    with pytest.raises(InputError, match="is your own"):
        rendered()
    assert contents(folder) == {folder / "Dockerfile": b"FROM scratch\n"}


def test_a_file_in_place_of_the_folder_is_a_clear_error(rendered, folder):
    folder.write_bytes(b"")
    with pytest.raises(StackbuildError, match="Cannot write"):
        rendered()


def test_a_local_wheel_is_copied_only_if_it_is_the_locked_one(rendered, folder, tmp_path):
    mine = wheel("mine")
    mine.write(tmp_path).write_bytes(b"changed")
    with pytest.raises(InputError, match="not the file that the lock names"):
        rendered(wheels=(mine.locked("local"),))
    assert not folder.exists()
    mine.write(tmp_path)
    rendered(wheels=(mine.locked("local"),))
    assert (folder / "stack-files" / mine.filename).read_bytes() == mine.content


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": {"NOTE": "a\nRUN false"}}, "NOTE has a line break"),
        ({"env": {"NOTE": "a\rb"}}, "NOTE has a line break"),
        ({"env": {"NOTE": "a" * (LINE_LIMIT + 1)}}, "NOTE is over the limit"),
        ({"run": ("a" * LINE_LIMIT,)}, "step is over the limit"),
    ],
)
def test_text_that_no_dockerfile_can_hold_is_refused(rendered, folder, changes, message):
    with pytest.raises(InputError, match=message):
        rendered(**changes)
    assert not folder.exists()


@given(st.lists(st.sampled_from([*"a \t\n\r\\\"'$#[]`é", "--mount", "<<EOF", "FROM x"])))
def test_any_step_is_one_instruction_that_gives_the_shell_the_same_text(pieces):
    step = "".join(pieces)
    (line,) = instructions(run_instruction(step) + "\n")
    command = line.removeprefix("RUN ")
    if command.startswith("["):
        assert json.loads(command) == ["/bin/bash", "-ec", step]
    else:
        assert command == step == step.strip()
        assert not re.search(r"^--|<<", command)


@posix_only
@needs("shellcheck")
def test_shellcheck_accepts_the_commands(rendered):
    commands = [line[4:] for line in instructions(rendered()) if line.startswith("RUN ")]
    assert len(commands) == 5
    # $sources is split on purpose, and /etc/os-release is the image's.
    arguments = ["shellcheck", "--shell=bash", "--exclude=SC2086,SC1091", "-"]
    result = subprocess.run(arguments, input="\n".join(commands), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
