import subprocess
import sys

import pytest

from stackbuild.verify.probes import extensions
from stackbuild.verify.probes.harness import run_check
from support.tools import needs

pytestmark = [needs("gcc"), pytest.mark.skipif(sys.platform != "linux", reason="needs ELF files")]


@pytest.mark.parametrize(
    ("code", "init", "status", "detail"),
    [
        ("int f(void) { return 0; }", "", "passed", "ops imports, and its library loads"),
        (
            "int GpuDevice(void); int f(void) { return GpuDevice(); }",
            "",
            "failed",
            "undefined symbol",
        ),
        ("", "import absent_gpu_helper", "failed", "No module named"),
        ("", "import os; os._exit(9)", "failed", "crashed"),
        ("", "raise RuntimeError('Found no NVIDIA driver')", "skipped", "it needs a GPU"),
    ],
)
def test_only_a_missing_gpu_excuses_an_extension(tmp_path, monkeypatch, code, init, status, detail):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/__init__.py").write_text(init)
    compiler = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "ops/_gpu.so"]
    subprocess.run(compiler, input=code, text=True, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    found = run_check(lambda: extensions.check("json", ["ops/_gpu.so"]))
    assert (found[0], detail in found[1]) == (status, True), found
