"""The GPU kit, prepared for real and run against the stand-in driver."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

from support.binaries import fatbin, library
from support.driver import CARDS, stand_in_driver
from support.tools import needs

pytestmark = [pytest.mark.real, needs("gcc", "strip")]

PROJECT = Path(__file__).parents[2]
# What cuobjdump 13.2 prints for each entry. This one sees the same two in every file.
CUOBJDUMP = r"""#!/bin/sh
printf '\nFatbin %s code:\n================\narch = sm_%s\ncode version = [1,8]\n' elf 100f ptx 80
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit") / "kit"
    subprocess.run([sys.executable, "-m", "gpu_check.prepare", folder], cwd=PROJECT, check=True)
    return folder


@pytest.fixture
def host():
    """A folder for the driver that any account can enter, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def run_kit(kit, host, tmp_path):
    """Runs it with a few basic tools on PATH, and a proxy that refuses every request."""
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ("cat", "chmod", "cp", "dirname", "gzip", "mktemp", "rm", "tar"):
        (tools / name).symlink_to(shutil.which(name))

    def run(*options, **env):
        subprocess.run(["chmod", "-R", "a+rwX", host], check=True)
        env |= {"PATH": str(tools), "STACKBUILD_DRIVER_ROOT": str(host), "HOME": str(tmp_path)}
        env |= {"DOCKER_HOST": f"unix://{tmp_path}/none", "ALL_PROXY": "http://127.0.0.1:1"}
        command = ["/bin/sh", kit / "run", *options]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert "The report is gpu-report.json" in result.stdout, result.stderr
        report = json.loads((tmp_path / "gpu-report.json").read_bytes())
        assert report["finished"]
        assert "gpus" in report["machine"]["doctor"]
        checks = {check["name"]: (check["status"], check["detail"]) for check in report["checks"]}
        return result.returncode, checks

    return run


def in_sandbox(checks, name):
    """The check's results for the accounts under which this machine lets the sandbox start."""
    starts = {key.removesuffix("start"): checks[key] for key in checks if key.endswith(": start")}
    assert len(starts) == 1 + (os.getuid() == 0)
    assert [start for start in starts.values() if start[0] == "failed"] == []
    if not (labels := [label for label, start in starts.items() if start[0] == "passed"]):
        pytest.skip("the sandbox does not start here")
    return {checks[label + name] for label in labels}


def test_the_kit_is_under_50_mb_of_plain_files(kit):
    assert sum(path.stat().st_size for path in kit.rglob("*")) < 50_000_000
    assert not [path for path in kit.rglob("*") if path.is_symlink()]


def test_a_kernel_runs_in_the_sandbox_and_what_is_lacking_is_skipped(run_kit, host):
    stand_in_driver(host, "cloud")
    exit_code, checks = run_kit()
    right = ("passed", f"4096 results are right on the {CARDS[0].name}")
    assert in_sandbox(checks, "kernel") == in_sandbox(checks, "kernel by index") == {right}
    assert {status for status, _ in in_sandbox(checks, "nvidia-smi")} == {"passed"}
    assert checks["frameworks"] == ("skipped", "no Python 3 is on PATH")
    assert (exit_code, checks["audit"][0]) == (0, "skipped")


def test_wrong_results_a_broken_framework_and_a_disagreement_each_fail(run_kit, host, tmp_path):
    driver = stand_in_driver(host, cards=CARDS[:1], computes=False)
    (driver.libraries / "libc.so.6").unlink()
    (tmp_path / "bin/cuobjdump").write_text(CUOBJDUMP, encoding="utf-8")
    (tmp_path / "bin/cuobjdump").chmod(0o755)
    venv.create(tmp_path / "env", symlinks=True)
    torch = next(tmp_path.glob("env/lib/*/site-packages")) / "torch"
    torch.mkdir()
    (torch / "__init__.py").write_text("raise ImportError('broken')", encoding="utf-8")
    (torch / "libsame.so").write_bytes(library(gpu=fatbin("100f", "80")))
    (torch / "libother.so").write_bytes(library(gpu=fatbin("100f 120", "80")))

    exit_code, checks = run_kit("--python", "env", LD_LIBRARY_PATH=str(driver.libraries))
    wrong = ("failed", f"4096 of 4096 results are wrong on the {CARDS[0].name}\n(exit code 1)")
    assert (exit_code, checks["host: kernel"]) == (1, wrong)
    assert checks["torch: framework"] == ("failed", "ImportError: broken")
    assert checks["audit: libsame.so"] == ("passed", "both find SASS 100f and PTX 80")
    assert checks["audit: libother.so"][0] == "failed"
    assert in_sandbox(checks, "kernel") == {wrong}


def test_an_account_that_may_open_no_gpu_is_skipped_and_not_failed(run_kit, host):
    stand_in_driver(host, "cloud")
    for node in host.glob("dev/nvidia[0-9]*"):
        node.unlink()
    skipped = ("skipped", "this account may not open the GPU's devices")
    assert in_sandbox(run_kit()[1], "kernel by index") == {skipped}
