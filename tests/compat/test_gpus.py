import pytest

from stackbuild.base.errors import InputError
from stackbuild.compat.drivers import driver_runs_cuda, read_driver, required_driver_cuda
from stackbuild.compat.gpus import find_gpu, generations
from stackbuild.compat.kernels import cudnn_allows, runs_on, worst
from stackbuild.compat.tables import table

NAMES = {
    "5.0": ["940 MX", "GeForce GTX 960M"],
    "5.2": ["GTX TITAN X"],
    "6.1": ["1080ti", "GeForce MX150", "mx 250", "gtx1060 6gb", "p4000", "GeForce GTX 105..."],
    "7.0": ["v100", "Tesla V100-SXM2-32GB", "Tesla V100-SXM2..."],
    "7.5": ["T4", "2070s", "Quadro RTX 4000", "GeForce RTX 208...", "1660 Ti with Max-Q Design"],
    "8.0": ["a100", "NVIDIA A100 80GB PCIe", "4x A100", "NVIDIA A100 80G...", "sm_80"],
    "8.6": ["rtx3060 laptop", "3090", "3050", "GTX 3060", "ASUS RTX 3070 OC", "A10G", "8.6"],
    "8.9": ["RTX 4090D", "RTX 4000 Ada Generation", "NVIDIA GeForce RTX 4050 ...", "l40s"],
    "9.0": ["NVIDIA H100 80GB HBM3"],
    "12.0": ["5070 Ti", "RTX PRO 6000 Blackwell Server Edition", "sm120", "12.0"],
}


@pytest.mark.parametrize(("capability", "name"), [(c, n) for c in NAMES for n in NAMES[c]])
def test_a_name_is_known_as_people_type_it(capability, name):
    assert find_gpu(name).capability == capability


def test_every_listed_model_is_found_by_its_own_name():
    for capability, names in table("gpus")["models"].items():
        assert [name for name in names if capability not in find_gpu(name).capabilities] == []
    assert all(find_gpu(g.example).capability == g.capability for g in generations())


@pytest.mark.parametrize(
    ("name", "could_be"),
    [
        ("rtx 4000", ("7.5", "8.9", "12.0")),
        ("titan x", ("5.2", "6.1")),
        ("NVIDIA GeForce RTX 3050 ...", ("8.6", "8.9")),
        ("NVIDIA GeForce ...", ()),
        ("RTX 9090", ()),
        ("geforce", ()),
        ("...", ()),
    ],
)
def test_an_ambiguous_or_unknown_name_is_not_guessed(name, could_be):
    gpu = find_gpu(name)
    assert (gpu.capability, gpu.could_be) == (None, could_be)


@pytest.mark.parametrize("name", ["None", "cpu", "Radeon RX 6800", "Intel Arc A770", "M2 Max"])
def test_none_and_other_makers_are_no_gpu_for_cuda(name):
    assert find_gpu(name) is None


@pytest.mark.parametrize(
    ("sass", "ptx", "capability", "runs"),
    [
        ("70 80", "", "8.9", "native"),
        ("86", "", "8.0", "no"),
        ("75", "", "8.0", "no"),
        ("80", "80", "9.0", "jit"),
        ("35 52", "70", "5.0", "no"),
        ("90a", "90a", "9.0", "native"),
        ("90a", "90a", "12.0", "no"),
        ("100a", "", "10.3", "no"),
        ("100f", "", "10.3", "native"),
        ("", "100f", "12.0", "no"),
        ("", "", "8.6", "unknown"),
    ],
)
def test_sass_serves_its_family_and_ptx_whatever_is_later(sass, ptx, capability, runs):
    assert runs_on(sass.split(), ptx.split(), capability) == runs


def test_the_worst_part_decides():
    assert [worst(["native", "jit"]), worst(["jit", "unknown"])] == ["jit", "unknown"]
    assert worst(["unknown", "no"]) == "no"


def test_each_cudnn_has_its_range_of_gpus():
    allowed = [("7.6", "7.5"), ("8.1", "9.0"), ("9.10", "6.1"), ("9", "6.1")]
    refused = [("7", "8.0"), ("7.6", "8.6"), ("9.11", "7.0"), ("8.9", "3.7")]
    assert [pair for pair in allowed + refused if cudnn_allows(*pair)] == allowed


@pytest.mark.parametrize(
    ("text", "version", "windows"),
    [
        ("456.71", "456.71", True),
        ("460.89", "460.89", True),
        ("31.0.15.3623", "536.23", True),
        ("440.33", "440.33", False),
        (" 535.129.03", "535.129.03", False),
        ("R525", "525", False),
    ],
)
def test_a_drivers_number_tells_its_system(text, version, windows):
    driver = read_driver(text)
    assert (driver.version, driver.windows) == (version, windows)


@pytest.mark.parametrize("text", ["", "12.2", "latest", "5" * 5000])
def test_what_is_no_driver_is_refused(text):
    with pytest.raises(InputError, match="not the version of an NVIDIA driver"):
        read_driver(text)


@pytest.mark.parametrize(
    ("cuda", "jit", "required"),
    [
        ("10.2", False, "10.2"),
        ("11.2", False, "11.0"),
        ("11.2.2", True, "11.2"),
        ("12", True, "12.0"),
    ],
)
def test_minor_version_compatibility_starts_at_cuda_11_and_excludes_jit(cuda, jit, required):
    assert required_driver_cuda(cuda, jit=jit) == required
    assert driver_runs_cuda(required, cuda, jit=jit)
    assert not driver_runs_cuda("10.1", cuda, jit=jit)
