"""When `lock` compiles, and with what. tests/build/wheels/test_compiling.py runs real compilers."""

import io
import shutil
import tarfile
from contextlib import nullcontext
from dataclasses import replace
from datetime import date

import pytest

from stackbuild.base.errors import InputError
from stackbuild.model.lock_json import lock_from_json, lock_to_json
from stackbuild.resolve.pypi.folders import code_origin
from support.locking import conda_python, versions
from support.packages import conda, deb, sdist, wheel

TAG = "cp38-cp38-linux_x86_64"
SETUP = "import os, tensorflow\nsetup(ext_modules=[])\nos.getenv('WITH_OPS')"
CUDA = {"cuda": "12.1", "gpus": ("7.5", "8.6")}
TOOLS = ("g++", "g++-11", "make", "ninja-build", "pkgconf", "libfoo-dev", "ffmpeg")


def source(
    name="ops", version="1.0", *, setup=SETUP, code="ops.cc", tag=TAG, binary=True, **options
):
    files = {f"{name.replace('-', '_')}/_C.so": ".nv_fatbin" if code.endswith(".cu") else ""}
    package, content = (
        sdist(name, version, files if binary else {}, tag=tag, **options),
        io.BytesIO(),
    )
    with (
        tarfile.open(fileobj=io.BytesIO(package.content)) as old,
        tarfile.open(fileobj=content, mode="w:gz") as new,
    ):
        for member in old:
            new.addfile(member, old.extractfile(member))
        for path, text in {"setup.py": setup, code: ""}.items():
            header = tarfile.TarInfo(f"{member.name.partition('/')[0]}/{path}")
            header.size = len(text)
            new.addfile(header, io.BytesIO(text.encode()))
    return replace(package, content=content.getvalue())


@pytest.fixture(autouse=True)
def toolchain(lock, mirror):
    mirror.add(*map(deb, TOOLS), *map(conda, ("cuda-driver-dev_linux-64", "cuda-profiler-api")))
    for cuda in ("12.0", "12.1", "12.2"):
        needs = [f"cuda-version {cuda}.*"]
        mirror.add(
            conda("cuda-version", cuda), conda("cuda-nvcc-tools", f"{cuda}.1", depends=needs)
        )
        mirror.add(conda("cuda-nvcc-impl", f"{cuda}.1", depends=[f"cuda-nvcc-tools {cuda}.*"]))


def compiled(lock):
    return [name for name, _ in lock.builder.compiled]


def test_it_is_compiled_once_against_the_final_versions(lock, mirror):
    mirror.add(source(depends=["array<1.4"]), wheel("array", "1.3"))
    locked = lock("pip: [ops]")
    [(_, compilation)] = lock.builder.compiled
    assert versions(compilation.system.stack.wheels) == {"array": "1.3", "frame-cpu": "2.0"}
    assert {"g++", "ninja-build"} <= versions(compilation.system.stack.debian).keys()
    assert [path.name for path in lock.wheels_folder.iterdir()] == [f"ops-1.0-{TAG}.whl"]
    assert [(x.name, x.binaries) for x in locked.extensions] == [("ops", ("ops/_C.so",))]
    assert locked.debian == locked.toolkit == ()


def test_the_lock_records_the_inputs_in_a_format_that_older_releases_refuse(lock, mirror):
    mirror.add(source(code="ops.cu"))
    assert '"format": 1' in lock_to_json(lock(**CUDA))
    locked = lock("pip: [ops]", **CUDA)
    text = lock_to_json(locked)
    assert '"format": 2' in text
    assert lock_from_json(text, "it") == locked
    assert versions(locked.toolkit)["cuda-nvcc-tools"] == "12.1.1"
    assert "g++-11" in versions(locked.compilers)
    [extension] = locked.extensions
    assert extension.gpus == ("7.5", "8.6")
    assert extension.variables["TORCH_CUDA_ARCH_LIST"] == "7.5;8.6+PTX"
    assert not set(locked.toolkit) & set(locked.packages)


@pytest.mark.parametrize(
    ("change", "changes", "is_input"),
    [
        ("pip: [ops, other]", {}, False),
        ("pip: [ops]\nenv: {OMP_NUM_THREADS: 1, MAX_JOBS: 1}\napt: [ffmpeg]", {}, False),
        ("pip: [ops]\nenv: {WITH_OPS: 1}", {}, True),
        ("pip: [ops]\nenv: {CXXFLAGS: -O1}", {}, True),
        ("pip: [ops]\napt: [libfoo-dev]", {}, True),
        ("pip: [ops, array<1.4]", {}, True),
        ("pip: [ops]", {"gpus": ("9.0",)}, True),
        ("pip: [ops]", {"cuda": "12.2"}, True),
        ("pip: [ops]", {"version": "2.1", "pip": ("frame-cpu==2.1",)}, True),
    ],
)
def test_only_a_change_of_its_inputs_compiles_it_again(lock, mirror, change, changes, is_input):
    mirror.add(
        source(code="ops.cu"), wheel("other"), wheel("array", "1.3"), wheel("frame-cpu", "2.1")
    )
    stack = {**CUDA, "fragile": ("array",)}
    first = lock("pip: [ops]", **stack)
    lock(change, keep=[first], **stack | changes)
    assert compiled(lock) == ["ops"] * (1 + is_input)


def test_the_cache_and_the_wheels_folder_each_save_a_compilation(lock, mirror, tmp_path):
    mirror.add(source())
    first = lock("pip: [ops]")
    assert lock("pip: [ops]", name="another").wheels == first.wheels
    shutil.rmtree(tmp_path / "cache/compiled")
    assert lock("pip: [ops]", keep=[first]) == first
    assert compiled(lock) == ["ops"]


def test_a_damaged_copy_is_never_used(lock, mirror, tmp_path):
    mirror.add(source())
    first = lock("pip: [ops]")
    for copy in (*tmp_path.glob("cache/compiled/*/*/*.whl"), *lock.wheels_folder.iterdir()):
        copy.write_bytes(copy.read_bytes().replace(b"Name: ops", b"Name: oop"))
    assert lock("pip: [ops]", keep=[first]) == first
    assert compiled(lock) == ["ops", "ops"]


def test_a_conflict_is_found_before_anything_is_compiled(lock, mirror):
    mirror.add(source(depends=["frame-cpu>=3"]))
    with pytest.raises(InputError, match="frame-cpu>=3"):
        lock("pip: [ops]")
    assert compiled(lock) == []


def test_an_old_sdist_does_not_hide_a_conflict_of_the_current_release(lock, mirror):
    mirror.add(sdist("serve", "0.2"), uploaded=date(2019, 1, 1))
    mirror.add(wheel("serve", "3.0", depends=["frame-cpu==1.9"]), uploaded=date(2021, 1, 1))
    with pytest.raises(InputError, match=r"frame-cpu==1\.9") as raised:
        lock("pip: [serve]")
    assert (raised.value.code, lock.builder.built) == ("conflict", [])
    assert versions(lock("pip: [serve<1]").wheels)["serve"] == "0.2"


def test_plain_c_takes_an_older_wheel_if_there_is_one_and_needs_no_framework(lock, mirror):
    plain = {"setup": "setup(ext_modules=[])", "code": "fast.c"}
    mirror.add(source("fast", "2.0", **plain), source("only", **plain), uploaded=date(2021, 1, 1))
    mirror.add(wheel("fast", "1.0", tag=TAG), uploaded=date(2016, 1, 1))
    assert versions(lock("pip: [fast, only]").wheels)["fast"] == "1.0"
    [(name, compilation)] = lock.builder.compiled
    assert (name, compilation.system.stack.wheels) == ("only", ())


def test_conda_forges_build_is_preferred_beside_its_framework(lock, mirror):
    mirror.add(source("torch-scatter"), conda_python("frame", "2.0", name="frame-cpu"))
    mirror.add(conda_python("pytorch_scatter", "1.0", name="torch-scatter", build="cpu_0"))
    locked = lock("pip: [torch-scatter]", conda=("python 3.8.*", "frame"), pip=())
    assert "pytorch_scatter" in versions(locked.conda)
    assert (locked.wheels, compiled(lock)) == ((), [])


@pytest.mark.parametrize(
    ("recipe", "stack", "message", "hint"),
    [
        ("pip: [ops]", {"cuda": "10.1", "version": "2.1"}, "CUDA 10.1", "extends: tf-2.4-cu110"),
        ("nvcc: true", {"cuda": "10.0", "version": "1.15"}, "CUDA 10.0", "extends: tf-2.4-cu110"),
        ("nvcc: true", {}, "needs CUDA", "a CPU stack"),
        ("pip: [apex]", {**CUDA, "cuda": "12.3"}, "only 12.2 is", "extends: tf-2.15-cu122"),
        ("pip: [flash-attn]", {**CUDA, "gpus": ("7.5",)}, "capability 8.0", "`gpus:`"),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_a_way_on(
    lock, mirror, recipe, stack, message, hint
):
    mirror.add(*(source(name, code="ops.cu") for name in ("ops", "apex", "flash-attn")))
    with pytest.raises(InputError, match=message) as raised:
        lock(recipe, **stack)
    assert hint in raised.value.hint


def test_triton_brings_a_compiler_to_any_framework(lock, mirror):
    mirror.add(wheel("triton"))
    locked = lock("pip: [triton]")
    assert (locked.apt, locked.install_scripts) == (("g++",), False)
    assert "g++" in versions(locked.debian)


def test_optional_cuda_code_does_not_keep_a_package_from_an_old_stack(lock, mirror):
    mirror.add(source("mmcv", code="ops.cu", tag="py3-none-any"))
    assert versions(lock("pip: [mmcv]", cuda="10.2").wheels)["mmcv"] == "1.0"


def test_a_build_that_gave_no_library_is_repeated_when_its_variables_change(lock, mirror):
    mirror.add(source(tag="py3-none-any", binary=False))
    lock("pip: [ops]\nenv: {WITH_OPS: 1}", keep=[lock("pip: [ops]")])
    assert compiled(lock) == ["ops", "ops"]


def test_a_given_wheel_may_require_a_package_that_is_compiled(lock, mirror, tmp_path):
    mirror.add(source())
    own = wheel("own", depends=["ops"])
    (tmp_path / own.filename).write_bytes(own.content)
    assert versions(lock(f"pip: [./{own.filename}]").wheels).keys() >= {"own", "ops"}


def test_the_lock_has_the_gpus_that_the_recipes_own_variable_names(lock, mirror):
    mirror.add(source(code="ops.cu"))
    locked = lock("pip: [ops]\nenv: {TORCH_CUDA_ARCH_LIST: 7.0 9.0+PTX}", **CUDA)
    assert locked.extensions[0].gpus == ("7.0", "9.0")


@pytest.mark.parametrize("changes", [{}, {"cuda": "12.2"}, {"gpus": ("9.0",)}])
def test_a_wheel_from_a_parent_image_must_suit_the_child(lock, mirror, changes):
    mirror.add(source(code="ops.cu"))
    parent = lock("pip: [ops]", **CUDA)
    recipe = f"pip: [./demo.wheels/ops-1.0-{TAG}.whl]\ngpus: 8.6"
    with pytest.raises(InputError, match="was compiled for") if changes else nullcontext():
        child = lock(recipe, name="child", keep=[parent], **CUDA | changes)
        assert child.extensions == parent.extensions


@pytest.mark.parametrize(
    "file", ["csrc/a.cpp", "csrc/deep/k.inc", "third/a/b/c/d.hpp", "config.h.in"]
)
def test_an_edit_to_any_native_file_of_a_folder_counts(tmp_path, file):
    built = wheel("ops", files={"ops/__init__.py": ""})
    (tmp_path / built.filename).write_bytes(built.content)
    project = tmp_path / "project"
    for name, text in {"setup.py": SETUP, "ops/__init__.py": "", "train.py": "", file: ""}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    before = code_origin(project, tmp_path / built.filename)
    (project / "train.py").write_text("edited")
    assert code_origin(project, tmp_path / built.filename) == before
    (project / file).write_text("edited")
    assert code_origin(project, tmp_path / built.filename) != before
