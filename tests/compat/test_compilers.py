from pathlib import Path

import pytest

from stackbuild.base.errors import InputError
from stackbuild.compat.compilers import gpu_variables, nvcc_for, package_facts, package_variables
from stackbuild.compat.cuda import library_wheel
from stackbuild.compat.plan import plan
from stackbuild.compat.tables import table
from stackbuild.model.recipe import Recipe


def planned(framework, **keys):
    return plan(Recipe("demo", Path(), framework, **keys))


@pytest.mark.parametrize(
    ("framework", "wanted", "targets"),
    [
        ("torch==2.1.*", "8.6", "8.6"),
        ("torch==2.1.*", "8.9 6.1", "6.1 8.9"),
        ("torch==2.1.*", "", "5.0 6.0 7.0 7.5 8.0 8.6 9.0"),
        # PyTorch 1.13's helpers refuse 8.9, and code for 8.6 runs there.
        ("torch==1.13.*", "8.9", "8.6"),
        ("torch==1.13.*", "9.0", "8.6"),
        ("torch==2.16.*", "12.0", "12.0"),
        ("tensorflow==2.7.*", "8.6", "8.0"),
    ],
)
def test_code_is_compiled_for_the_nearest_gpu_that_the_framework_knows(framework, wanted, targets):
    assert planned(framework, gpus=tuple(wanted.split())).gpus == tuple(targets.split())


def test_a_gpu_that_cuda_has_dropped_is_refused():
    with pytest.raises(InputError, match=r"capability 6\.1, and CUDA 13\.2 starts at 7\.5"):
        planned("torch==2.16.*", gpus=("6.1",))


@pytest.mark.parametrize(
    ("framework", "keys", "apt"),
    [
        ("torch==1.13.*", {}, ""),
        ("torch==2.1.*", {}, "g++"),
        ("torch==2.10.*", {"cuda": "none"}, "g++"),
        ("torch==1.13.*", {"nvcc": True}, "g++-11 make ninja-build"),
        ("torch==2.16.*", {"nvcc": True}, "g++ g++-12 make ninja-build"),
        ("tensorflow==2.7.*", {}, ""),
    ],
)
def test_run_time_compilers_come_unasked(framework, keys, apt):
    assert planned(framework, **keys).apt == tuple(apt.split())


@pytest.mark.parametrize("series", ["2.3", "2.4", "2.7", "2.10", "2.11", "2.13", "2.14"])
def test_tensorflow_has_ptxas_from_2_4_whatever_the_date(series):
    stack = planned(f"tensorflow=={series}.*")
    has_ptxas = "nvidia-cuda-nvcc-cu11==11.8.89" in stack.pip
    assert has_ptxas == ("nvidia-cuda-nvcc-cu11" in stack.undated) == (series != "2.3")


def test_every_toolkit_from_11_has_an_nvcc():
    toolkits = table("cuda")["toolkits"]
    assert [cuda for cuda in toolkits if nvcc_for(cuda)] == toolkits[toolkits.index("11.0") :]


def test_each_build_system_is_told_the_gpus_in_its_own_spelling():
    gpus = ("8.0", "8.6", "9.0")
    assert gpu_variables(gpus) == {
        "FORCE_CUDA": "1",
        "TORCH_CUDA_ARCH_LIST": "8.0;8.6;9.0+PTX",
        "CUDAARCHS": "80-real;86-real;90",
    }
    variables = {
        name: package_variables(package_facts(name), gpus)
        for name in table("compilers")["packages"]
    }
    assert variables["flash-attn"]["FLASH_ATTN_CUDA_ARCHS"] == "80;90"
    assert variables["tinycudann"]["TCNN_CUDA_ARCHITECTURES"] == "80,86,90"


@pytest.mark.parametrize(
    ("library", "cuda", "requirement"),
    [
        ("cusparse", "11.7", "nvidia-cusparse-cu11"),
        ("nvrtc", "12.1", "nvidia-cuda-nvrtc-cu12<=12.1.105"),
        ("curand", "13.2", "nvidia-curand"),
        ("cudnn", "13.2", "nvidia-cudnn-cu13"),
    ],
)
def test_headers_come_from_the_toolkits_own_wheels(library, cuda, requirement):
    assert library_wheel(library, cuda) == requirement
