"""`test --python`, on virtual environments and against the stand-in driver."""

import os
import venv

import pytest
from junitparser import JUnitXml

from stackbuild.cli import main
from stackbuild.model import places
from stackbuild.rootfs.unpack import unpack_root
from support.binaries import fatbin, library
from support.driver import CARDS, stand_in_driver
from support.probes import FRAMEWORK, cuda_libraries, replace_probe
from support.tools import needs

TENSORFLOW = {
    "tensorflow/__init__.py": "",
    "tensorflow/python/platform/build_info.py": (
        "build_info = [('cuda_version', '11.2'), ('cudnn_version', '8'), ('is_cuda_build', True)]"
    ),
    "tensorflow-2.8.4.dist-info/METADATA": "Name: tensorflow\nVersion: 2.8.4",
}
BROKEN_TORCH = {
    "torch/__init__.py": "raise ImportError('libGL.so.1: cannot open shared object file')",
    "torch/version.py": "__version__ = '2.1.0+cu121'\ncuda = '12.1'",
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def by_name(result):
    return {check["name"]: (check["status"], check["detail"]) for check in result.json["checks"]}


def with_status(checks, status):
    return {name for name, (found, _) in checks.items() if found == status}


@pytest.fixture(autouse=True)
def no_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("STACKBUILD_DRIVER_ROOT", str(tmp_path))


@pytest.fixture
def site(tmp_path):
    """The site-packages of an empty environment in the folder `env`."""
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    return next((tmp_path / "env").glob("**/site-packages"))


@pytest.fixture
def stack_prefix(real_stack):
    return unpack_root(real_stack.store, real_stack.image.layers) / places.PREFIX[1:]


@pytest.fixture
def on_gpu(stack_prefix, real_stack, tmp_path, monkeypatch, capsys):
    """Tests a stand-in TensorFlow on PYTHONPATH, and returns the exit code and the output."""

    def run(probe, *options, files=(), layout="linux"):
        driver = stand_in_driver(tmp_path / "host", layout)
        (driver.libraries / "libc.so.6").unlink(missing_ok=True)
        write(tmp_path / "site", TENSORFLOW | dict(files))
        packages = stack_prefix / f"lib/python{real_stack.lock.python}/site-packages"
        for path in packages.glob("numpy*"):
            (tmp_path / "site" / path.name).symlink_to(path)
        venv_python = tmp_path / "env/bin/python"
        write(tmp_path, {"env/pyvenv.cfg": f"home = {stack_prefix}/bin"})
        venv_python.parent.mkdir()
        venv_python.symlink_to(stack_prefix / "bin/python")
        paths = {"PYTHONPATH": str(tmp_path / "site"), "LD_LIBRARY_PATH": str(driver.libraries)}
        for name, value in (driver.env | paths).items():
            monkeypatch.setenv(name, value)
        replace_probe(FRAMEWORK + probe, tmp_path, monkeypatch)
        exit_code = main(["test", "--python", str(venv_python), *options])
        return exit_code, capsys.readouterr().out

    return run


def test_a_real_tensorflow_passes_without_the_checks_that_need_a_lock(cli, stack_prefix, tmp_path):
    result = cli("test", "--python", stack_prefix, "--json", "--junit", "report.xml")
    checks = by_name(result)
    own = (
        "one framework",
        "framework",
        "matmul",
        "convolution",
        "cholesky",
        "training",
        "fft",
        "compile",
    )
    passed = {"python", "pip check", *(f"tensorflow: {name}" for name in own)}
    assert (result.returncode, with_status(checks, "passed")) == (0, passed)
    assert checks["tensorflow: gpu"] == ("skipped", "TensorFlow 2.8.4 was built without CUDA")
    (suite,) = JUnitXml.fromfile(str(tmp_path / "report.xml"))
    assert [case.name for case in suite] == list(checks)


@pytest.mark.parametrize(("options", "status"), [((), "skipped"), (("--require-gpu",), "failed")])
def test_an_environment_without_a_framework_says_so(cli, site, options, status):
    result = cli("test", "--python", "env", "--json", *options)
    checks = by_name(result)
    assert result.returncode == (status == "failed")
    assert checks["pip check"] == ("skipped", "this environment has no pip")
    assert checks["framework"][0] == status
    assert "tensorflow and torch is installed" in checks["framework"][1]


def test_each_framework_is_tested_and_the_advice_is_not_about_recipes(cli, site):
    second = {"tensorflow_gpu-2.7.0.dist-info/METADATA": "Name: tensorflow-gpu\nVersion: 2.7.0"}
    write(site, BROKEN_TORCH | TENSORFLOW | second | {"tensorflow/__init__.py": "import numpy"})
    result = cli("test", "--python", "env", "--json", "--gpus", "none")
    checks = by_name(result)
    failed = {"tensorflow: one framework", "tensorflow: framework", "torch: framework"}
    assert (result.returncode, with_status(checks, "failed")) == (1, failed)
    assert "libGL.so.1" in checks["torch: framework"][1]
    assert checks["torch: one framework"][0] == "skipped"
    assert checks["torch: gpu"] == ("skipped", "--gpus is none.")
    assert result.json["findings"]
    assert not [one for one in result.json["findings"] if "recipe" in one["fix"]]

    one = cli("test", "--python", "env", "--framework", "PyTorch", "--gpus", "none").stdout
    assert "torch: framework" in one
    assert "tensorflow: " not in one
    assert one.endswith("`stackbuild doctor --python env` looks for the cause.\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "either STACK or --python"),
        ("a --python env", "either STACK or --python"),
        ("--python env --runtime docker", "takes no --runtime"),
        ("a --framework torch", "needs --python"),
        ("--python absent", "neither a Python nor a folder"),
        ("--python env --framework mxnet", "no test for the framework 'mxnet'"),
        ("--python env --framework torch", "does not have torch"),
    ],
)
def test_bad_arguments_are_refused(cli, site, arguments, words):
    result = cli("test", *arguments.split())
    assert result.returncode == 2
    assert words in result.stderr


@needs("gcc")
def test_the_named_gpu_is_tested_with_the_machines_own_cuda(on_gpu, tmp_path, monkeypatch):
    toolkit = tmp_path / "toolkit"
    write(toolkit, cuda_libraries(tmp_path, "."))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    probe = f"""import ctypes
ctypes.CDLL("{toolkit}/libcudart.so.11.0"), ctypes.CDLL("{toolkit}/libcudnn.so.8")
gpu_name = lambda: os.environ["CUDA_VISIBLE_DEVICES"] + " with " + os.environ["JAX_PLATFORMS"]
"""
    exit_code, output = on_gpu(probe, "--gpus", "2")
    assert exit_code == 0, output
    assert f"{CARDS[2].name}, capability 8.0" in output
    assert "tensorflow sees 2 with cuda,cpu" in output
    assert f"CUDA 11.2 and cuDNN 8.1.0; from outside the environment: {toolkit}" in output
    assert output.endswith("tensorflow computes correctly on the GPU.\n")


@needs("gcc")
def test_a_gpu_that_is_not_there_fails(on_gpu):
    exit_code, output = on_gpu("", "--gpus", "3")
    assert exit_code == 1
    assert "a GPU is required: There is no GPU 3: this machine offers GPUs 0 to 2." in output


@needs("gcc")
def test_a_gpu_that_the_binaries_do_not_serve_is_never_tried(on_gpu):
    binary = {"tensorflow/python/_pywrap_tensorflow_internal.so": library(gpu=fatbin("60 70"))}
    exit_code, output = on_gpu("gpu_name = os.abort", files=binary)
    assert exit_code == 1
    assert "The NVIDIA GeForce RTX 3060 cannot run this build, because of TensorFlow" in output
    assert "killed" not in output


@needs("gcc")
def test_each_framework_gets_its_own_verdict(on_gpu):
    _, output = on_gpu("", files=BROKEN_TORCH | {"jax/__init__.py": ""})
    assert (
        "tensorflow computes correctly on the GPU.\n"
        "torch was NOT shown to work on a GPU.\n"
        "jax was not tested on a GPU.\n"
    ) in output


@needs("gcc")
def test_the_cpu_checks_do_not_load_the_driver_of_wsl(on_gpu):
    aborts = """import contextlib, ctypes
with contextlib.suppress(OSError):
    ctypes.CDLL("libcuda.so.1"), os.abort()
"""
    exit_code, output = on_gpu(aborts, "--gpus", "none", layout="wsl")
    assert exit_code == 0, output
    assert "tensorflow 2.8.4" in output
