"""The smoke test on a real stack, whole and with things broken in a layer over it."""

import shutil
from dataclasses import replace

import pytest

from stackbuild.base.progress import Reporter
from stackbuild.model import places
from stackbuild.model.check import GpuOptions
from stackbuild.verify import smoke
from stackbuild.verify.probes.gpu import CHECKS
from support.probes import CUDA_11_2, FRAMEWORK, cuda_libraries, judge_by, named, replace_probe
from support.running import derived_image, runtime_or_skip

pytestmark = pytest.mark.real

GPU_CHECKS = {"gpu driver", *CHECKS}
WRONG = """
VERSION = "2.80.0"
matmul = _by(lambda a, b: a @ b * 1.01)
convolution = _by(lambda images, kernel: images)
training = _by(lambda inputs, targets, weights, rate, steps: weights * float("nan"))
"""


def smoke_test(runtime, lock):
    return smoke.smoke_test(runtime, lock, GpuOptions(), judge_by(), Reporter())


@pytest.fixture(autouse=True)
def no_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("STACKBUILD_DRIVER_ROOT", str(tmp_path))


@pytest.fixture(scope="module")
def cuda_files(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("gcc builds the stand-in CUDA libraries")
    return cuda_libraries(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def cuda_lock(real_stack):
    return replace(real_stack.lock, **CUDA_11_2)


@pytest.fixture
def checks_of(real_stack):
    def checks_of(files, lock):
        with derived_image(real_stack, files) as image:
            runtime = runtime_or_skip("sandbox", real_stack, image)
            return {check.name: check for check in smoke_test(runtime, lock)}

    return checks_of


@pytest.fixture
def use_probe(tmp_path, monkeypatch):
    return lambda source: replace_probe(source, tmp_path, monkeypatch)


@pytest.mark.parametrize("name", ["sandbox", "docker"])
def test_a_whole_cpu_stack_passes_and_skips_the_gpu(real_stack, name):
    checks = smoke_test(runtime_or_skip(name, real_stack), real_stack.lock)
    assert [check for check in checks if check.status == "failed"] == []
    assert named(checks, "passed") == {
        *("python", "packages", "one framework", "pip check", "framework"),
        *("matmul", "convolution", "cholesky", "training", "fft", "compile"),
    }
    assert named(checks, "skipped") == GPU_CHECKS


def test_a_cpu_build_in_a_cuda_stack_fails_though_its_libraries_load(
    checks_of, cuda_files, cuda_lock
):
    checks = checks_of(cuda_files, cuda_lock)
    assert named(checks.values(), "failed") == {"cuda build"}
    assert checks["cuda libraries"].detail == "all 9 load by name"
    assert (checks["cuda"].detail, checks["cudnn"].detail) == ("CUDA 11.2", "cuDNN 8.1.0")
    assert named(checks.values(), "skipped") == {"kernel", *GPU_CHECKS}
    assert "NVIDIA" in checks["gpu matmul"].detail


def test_libraries_taken_out_are_named_even_if_the_import_fails_too(
    checks_of, cuda_files, cuda_lock, use_probe
):
    use_probe("import ctypes; ctypes.CDLL('libcusolver.so.11')")
    missing = ("libcusolver.so.11", "libcudnn_cnn_train.so.8")
    files = {path: data for path, data in cuda_files.items() if not path.endswith(missing)}
    checks = checks_of(files, cuda_lock)
    assert named(checks.values(), "failed") == {"cuda libraries", "framework"}
    assert tuple(x.split()[0] for x in checks["cuda libraries"].detail.splitlines()) == missing
    assert "libcusolver.so.11" in checks["framework"].detail
    assert checks["matmul"].status == "skipped"


def test_a_library_that_only_python_would_find_fails(checks_of, cuda_files, cuda_lock, use_probe):
    use_probe("")
    files = dict(cuda_files)
    library = files.pop(f"{places.SYSTEM_LIBRARIES}/libcusolver.so.11")
    checks = checks_of({**files, f"{places.PREFIX}/lib/libcusolver.so.11": library}, cuda_lock)
    assert checks["cuda libraries"].detail.startswith("libcusolver.so.11 does not load")


def test_wrong_versions_packages_and_numbers_each_fail(checks_of, cuda_files, cuda_lock, use_probe):
    use_probe(FRAMEWORK + WRONG)
    changed, *rest = cuda_lock.wheels
    wheels = (replace(changed, version="99"), replace(changed, name="absent"), *rest)
    stray = f"{places.site_packages(cuda_lock.python)}/stray-1.dist-info/METADATA"
    metadata = b"Metadata-Version: 2.1\nName: stray\nVersion: 1\nRequires-Dist: unmet\n"
    lock = replace(cuda_lock, python="3.1", cuda="11.0", cudnn="8.10", wheels=wheels)
    checks = checks_of({**cuda_files, stray: metadata}, lock)
    passed = {
        "one framework",
        "cuda libraries",
        "cuda build",
        "cholesky",
        "fft",
        "compile",
        "kernel",
    }
    assert named(checks.values(), "passed") == passed
    assert named(checks.values(), "skipped") == GPU_CHECKS
    assert checks["cudnn"].detail == "cuDNN is 8.1.0, but the lock has 8.10"
    assert f"is {changed.version}, but the lock has 99" in checks["packages"].detail
    assert f"absent {changed.version} is not installed" in checks["packages"].detail
    assert "stray 1 is not in the lock" in checks["packages"].detail
    assert "unmet" in checks["pip check"].detail
    assert "off by 1.0e-02" in checks["matmul"].detail


@pytest.mark.parametrize(
    ("second", "status"),
    [
        ("tensorflow_gpu-2.8.4.dist-info", "failed"),
        ("tensorflow_cpu-2.7.0-py3.8.egg-info", "failed"),
        ("tensorflow-2.8.4+standin.dist-info", "passed"),
    ],
)
def test_a_second_copy_of_the_framework_fails(checks_of, real_stack, use_probe, second, status):
    use_probe("")
    path = f"{places.site_packages(real_stack.lock.python)}/{second}/INSTALLER"
    check = checks_of({path: b"pip"}, real_stack.lock)["one framework"]
    assert check.status == status
    assert "tensorflow_cpu-2.8.4" in check.detail


def test_the_cuda_that_a_framework_reports_must_be_the_locks(checks_of, cuda_lock, use_probe):
    use_probe(FRAMEWORK + "own_versions = lambda: ('10.2', '7.6.5')")
    assert checks_of({}, cuda_lock)["cuda build"].detail == "CUDA is 10.2, but the lock has 11.2"


def test_a_crash_fails_its_check_with_the_last_output(real_stack, use_probe):
    crash = "matmul = lambda *_: (print('last words'), __import__('ctypes').string_at(0))"
    use_probe(FRAMEWORK + crash)
    runtime = runtime_or_skip("sandbox", real_stack)
    checks = {check.name: check for check in smoke_test(runtime, real_stack.lock)}
    assert named(checks.values(), "failed") == {"matmul"}
    assert "killed by signal 11" in checks["matmul"].detail
    assert "last words" in checks["matmul"].detail
    assert checks["training"].detail == "the probe stopped at matmul"


def test_a_framework_with_no_probe_is_skipped(real_stack):
    lock = replace(real_stack.lock, framework="mxnet")
    checks = smoke_test(runtime_or_skip("sandbox", real_stack), lock)
    assert named(checks, "passed") == {"python", "packages", "one framework", "pip check"}
    assert named(checks, "failed") == set()


def test_pip_check_ignores_a_wheels_malformed_tag(checks_of, real_stack, use_probe):
    use_probe(FRAMEWORK)
    record = f"{places.site_packages(real_stack.lock.python)}/ninja-1.dist-info"
    files = {
        f"{record}/METADATA": b"Metadata-Version: 2.1\nName: ninja\nVersion: 1\n",
        # As in ninja 1.11.1.1, an empty line ends the headers before the tag.
        f"{record}/WHEEL": b"Wheel-Version: 1.0\n\nTag: py3-none-manylinux1_x86_64\n",
    }
    assert checks_of(files, real_stack.lock)["pip check"].status == "passed"
