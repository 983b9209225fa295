import ast

import pytest

from stackbuild.verify.probe_data import PROBES
from stackbuild.verify.probes import runner
from stackbuild.verify.probes.harness import CHECK_MARK, require_version, run_check

PLAN = '{"plan": ["a", "b"]}\n'
A, B = (f'{{"name": "{name}", "status": "passed", "detail": ""}}\n' for name in "ab")


def read_checks(probe, output):
    return runner.read_checks(probe, output, 600)


def test_a_failure_shows_its_own_output_and_no_other():
    stdout = PLAN + (A + B).replace("passed", "failed")
    stderr = f"start-up\n{CHECK_MARK}a\nno newline{CHECK_MARK}b\n"
    details = [check.detail for check in read_checks("p", (0, stdout, stderr))]
    assert details == ["\nIts last output:\nno newline", ""]


def test_stray_output_is_not_a_result():
    stray = (
        '{"name": "a log line"}\n{"plan": 1}\n{"plan": ["c"]}\n{"name"\n'
        + A
        + A.replace('"a"', '"c"')
    )
    stdout = f"hello\n3\n{{}}\n{stray}{PLAN}{A}[1]\n{B}"
    assert read_checks("p", (0, stdout, "")) == [runner.Outcome(n, "passed", "") for n in "ab"]


def test_a_hang_fails_the_check_that_was_running():
    _, hung = read_checks("p", (None, PLAN + A, "compiling\n"))
    detail = "The probe did not finish in 600 s. Its last output:\ncompiling"
    assert hung == runner.Outcome("b", "failed", detail)


@pytest.mark.parametrize(
    ("exit_code", "stdout", "failed"),
    [(0, "", "p"), (127, "", "p"), (0, PLAN + A, "b"), (139, PLAN + A + B, "p exit")],
)
def test_silence_or_a_late_crash_never_passes(exit_code, stdout, failed):
    checks = read_checks("p", (exit_code, stdout, ""))
    assert [check.name for check in checks if check.status == "failed"] == [failed]


@pytest.mark.parametrize(
    ("exit_code", "words"),
    [(132, "AVX"), (0xC000001D, "AVX"), (0xC0000005, "crashed with status 0xC0000005")],
)
def test_a_crash_is_named_on_linux_and_on_windows(exit_code, words):
    assert words in read_checks("p", (exit_code, PLAN, ""))[0].detail


@pytest.mark.parametrize("path", sorted(PROBES.glob("*.py")), ids=lambda path: path.name)
def test_probes_are_python_36_and_stand_alone(path):
    tree = ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 6))
    modules = [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert not [name for name in modules if name.startswith(("stackbuild", "__future__"))]


@pytest.mark.parametrize(
    ("found", "locked", "status"),
    [
        ("8.1.0", "8.1", "passed"),
        ("2.15.0", "2.15.0.post1", "passed"),
        ("2.1.0+cu121", "2.1.0", "passed"),
        ("2.8.0-rc1", "2.8.0rc1", "passed"),
        ("3.10.4", "3.1", "failed"),
        ("2.7.4", "2.7.0", "failed"),
        ("unknown", "2.7.0", "failed"),
    ],
)
def test_versions_are_compared_by_their_release_numbers(found, locked, status):
    assert run_check(lambda: require_version("it", found, locked))[0] == status
