"""Ctrl-C while JupyterLab loads. A stand-in sends it from its import, so nothing is raced."""

import os
import signal
import subprocess
import sys

import pytest

from stackbuild.editors.kernel import SCRIPTS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it runs inside a stack")

SURVIVED = 7


@pytest.mark.parametrize(
    ("inherited", "exit_code"),
    [(signal.SIG_DFL, -signal.SIGINT), (signal.SIG_IGN, SURVIVED)],
    ids=["foreground", "background"],
)
def test_ctrl_c_during_the_start_prints_no_traceback(tmp_path, inherited, exit_code):
    (tmp_path / "jupyterlab.py").write_text(
        f"import signal; signal.raise_signal(signal.SIGINT); raise SystemExit({SURVIVED})"
    )
    started = subprocess.run(
        [sys.executable, SCRIPTS.source / "start_lab.py"],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, inherited),
        capture_output=True,
    )
    assert (started.returncode, started.stderr) == (exit_code, b"")
