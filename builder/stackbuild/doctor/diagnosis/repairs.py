"""Repairs in place that depend only on the versions in a log."""

from stackbuild.base.versions import in_ranges, join_sorted, major
from stackbuild.compat import drivers
from stackbuild.compat.frameworks import Build, load_framework, pythons_in
from stackbuild.compat.kernels import library_runs
from stackbuild.compat.tables import table
from stackbuild.doctor.diagnosis import deductions
from stackbuild.doctor.diagnosis.setting import Setting

_CONDA = "conda install -c conda-forge"


def install_gpu_build(setting: Setting) -> str:
    name, stated = setting.framework, deductions.stated_release(setting)
    same = f"=={setting.version.partition('+')[0]}" if setting.version else ""
    start = "Install its GPU build, with the CUDA that goes with it:\npython -m pip"
    if name == "torch" and setting.system == "Windows":
        return (
            "On Windows, PyPI has only CPU builds. Remove this one, and then run the command "
            "for a CUDA version on PyTorch's Get Started page:\npython -m pip uninstall torch"
        )
    if name == "torch":
        return f'{start} install --force-reinstall "torch{same}"'
    if name == "jax":
        return f'{start} install --upgrade "jax[cuda12]"'
    if name == "onnxruntime":
        again = f'python -m pip install --force-reinstall "onnxruntime-gpu{same}"'
        return f"{start} uninstall onnxruntime\n{again}"
    if name != "tensorflow":
        return f"Install the CUDA that the program was built for, and put its {folder(setting)}."
    build = deductions.gpu_build(setting, stated)
    if build and build.cuda_from == "conda-forge":
        toolkit = f"cudatoolkit={build.cuda} cudnn={cudnn_for(build)}"
        return f'{start} install "{build.package}{same}"\n{_CONDA} {toolkit}'
    return f'{start} install "tensorflow[and-cuda]{same}"'


def update_driver(setting: Setting) -> str:
    built = deductions.built_for(setting)
    floor = drivers.native_floor(built) if built else None
    on_windows = setting.system in ("Windows", "WSL")
    least = f" to {floor.windows if on_windows else floor.linux} or later" if floor else ""
    where = " in Windows" if setting.system == "WSL" else ""
    allowed = setting.cuda_allowed
    other = f" Or install a build for CUDA {allowed} or earlier." if allowed else ""
    return f"Update NVIDIA's driver{where}{least}, and restart.{other}"


def newer_build(setting: Setting) -> str:
    capability = setting.gpu and setting.gpu.capability
    toolkits = table("cuda")["toolkits"]
    fitting = (
        c for c in toolkits if capability and library_runs("cuda", c, capability) == "native"
    )
    first = next(fitting, None)
    built = f"CUDA {first} or later" if first else "a later CUDA"
    return f"Install a build for {built}. Updating the system's toolkit does not change a build."


def other_python(setting: Setting) -> str:
    release = deductions.stated_release(setting)
    if not release and setting.framework and not setting.version:
        release = load_framework(setting.framework).releases[-1]
    if not (release and (pythons := pythons_in(release.python))):
        return "Use a 64-bit Python of the release's own time, and an up-to-date pip."
    if setting.version and setting.python in pythons:
        return (
            f"Release {release.version} has builds for Python {setting.python}, though not for "
            "every system or on every index. Check that pip belongs to that Python and that it is "
            "64-bit, and upgrade pip:\npython -m pip install --upgrade pip"
        )
    return (
        f"Release {release.version} has builds for 64-bit Python {join_sorted(pythons)}. Make an "
        f"environment with one, and upgrade its pip:\nconda create -n ml python={pythons[-1]}"
        "\nconda activate ml"
    )


def leave_windows(setting: Setting) -> str:
    if setting.framework != "tensorflow":
        return "Use WSL2, where Linux's builds reach the GPU through Windows' driver."
    return (
        "Use WSL2. Or go back to TensorFlow 2.10, the last with a GPU on Windows itself:\n"
        "conda create -n tf -c conda-forge python=3.10 cudatoolkit=11.2 cudnn=8.1\n"
        'conda activate tf\npython -m pip install "tensorflow<2.11" "numpy<2"'
    )


def install_xla_tools(setting: Setting) -> str:
    if setting.system == "Windows":
        return (
            "Install the framework's CUDA toolkit from NVIDIA, put its bin folder on PATH, and "
            "copy its nvvm\\libdevice\\libdevice.10.bc to the folder that you run in."
        )
    return (
        "Take any older ptxas off PATH. Install both, and name the folder that holds "
        f"nvvm/libdevice:\n{_CONDA} cuda-nvcc\n"
        "export XLA_FLAGS=--xla_gpu_cuda_data_dir=$CONDA_PREFIX"
    )


def folder(setting: Setting) -> str:
    on_windows = setting.system == "Windows"
    return "bin folder on PATH" if on_windows else "lib folder on LD_LIBRARY_PATH"


def from_conda(setting: Setting, packages: str) -> str:
    path = "\nexport LD_LIBRARY_PATH=$CONDA_PREFIX/lib" * (setting.system != "Windows")
    by_hand = f"Install it from NVIDIA, and put its {folder(setting)}."
    return f"{by_hand} Or, with conda:\n{_CONDA} {packages}{path}"


def cudnn_for(build: Build | None) -> str | None:
    if not (build and build.cudnn):
        return None
    own, offered = build.cudnn, table("cuda")["conda-forge"]["cudnn"]
    return next((c for c in offered if in_ranges(c, f"{own}..{major(own)}")), own)


BY_NAME = {
    one.__name__: one
    for one in (
        install_gpu_build,
        install_xla_tools,
        leave_windows,
        newer_build,
        other_python,
        update_driver,
    )
}
"""What a rule may put in braces."""
