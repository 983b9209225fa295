"""Releases after the last one in the facts, served by a loopback index."""

import hashlib
import json
import random
import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.compat.choose import choose
from stackbuild.compat.frameworks import load_framework
from stackbuild.compat.gpus import find_gpu
from stackbuild.compat.host import Host
from stackbuild.compat.plan import plan
from stackbuild.model.recipe import Recipe
from stackbuild.recipe.listing import catalogue_recipes
from stackbuild.resolve.newer import release_look_up
from support.mirror import dead_address, debian_base
from support.packages import conda, wheel

LINUX = "; platform_system == 'Linux'"
TORCH_NEEDS = [
    f"cuda-toolkit[cublas,cudart,cufft]==13.4.1{LINUX}",
    f"nvidia-cudnn-cu13==9.40.0.1{LINUX}",
]


def following(name):
    major, minor, *_ = load_framework(name).releases[-1].version.split(".")
    return f"{major}.{int(minor) + 1}.0"


def binary(name, version, python="313", platform="manylinux_2_28_x86_64", **options):
    return wheel(name, version, tag=f"cp{python}-cp{python}-{platform}", **options)


TORCH = following("torch")


@pytest.fixture
def look_up(mirror, monkeypatch, tmp_path):
    mirror.activate(monkeypatch)
    monkeypatch.delenv("STACKBUILD_TORCH_INDEX", raising=False)
    return release_look_up(Settings(tmp_path, tmp_path), Reporter())


@pytest.fixture
def ask(look_up):
    return lambda spec, gpu="4090", **wishes: choose(
        spec, Host((find_gpu(gpu),)), catalogue=catalogue_recipes(), look_up=look_up, **wishes
    )


def test_cuda_pythons_and_period_come_from_the_metadata(mirror, ask, look_up):
    wheels = [binary("torch", TORCH, python, depends=TORCH_NEEDS) for python in ("312", "313")]
    others = [binary("torch", TORCH, "314", "win_amd64"), binary("torch", f"{TORCH[:-1]}1rc1")]
    mirror.add(*wheels, *others, uploaded="2031-03-01")
    choice = ask(f"torch {TORCH[:-2]}", python="3.14")
    assert (choice.version, choice.python) == (TORCH, "3.13")
    assert (choice.cuda, choice.cudnn, choice.runs) == ("13.4", "9.40", "unknown")
    stack = plan(Recipe("new", Path("new.yaml"), choice.requirement), look_up)
    assert (stack.pip, stack.as_of) == ((f"torch=={TORCH}",), date(2031, 3, 31))
    assert "libcufft.so.12" in stack.libraries
    assert "libcusolver.so.12" not in stack.libraries


def test_cudas_own_range_still_rules_a_gpu_out(mirror, ask):
    mirror.add(binary("torch", TORCH, depends=TORCH_NEEDS))
    choice = ask(f"torch=={TORCH}", "GTX 1080")
    assert choice.runs == "no"
    assert "CUDA 13.4 no longer supports" in choice.reasons[0]


def test_a_new_patch_does_not_inherit_its_series_kernels(mirror, ask):
    series, _, patch = load_framework("torch").releases[-2].version.rpartition(".")
    mirror.add(binary("torch", f"{series}.{int(patch) + 5}", depends=TORCH_NEEDS))
    assert ask(f"torch=={series}.{int(patch) + 5}").runs == "unknown"


def test_a_cuda_beyond_the_facts_has_an_unknown_driver(mirror, ask, look_up):
    needs = ["cuda-toolkit[cufft]==19.0.1", "nvidia-cudnn-cu19==12.1.0"]
    mirror.add(binary("torch", TORCH, depends=needs))
    assert "Which driver CUDA 19.0 needs is unknown" in " ".join(ask(f"torch=={TORCH}").reasons)
    stack = plan(Recipe("new", Path("new.yaml"), f"torch=={TORCH}"), look_up)
    assert "libcudnn.so.12" in stack.libraries


def test_jax_is_followed_to_its_plugin_and_held_for_an_old_gpu(mirror, ask):
    version = following("jax")
    plugin = f"jax-cuda12-plugin[with-cuda]=={version}; extra == 'cuda12'"
    ranges = ["nvidia-cuda-runtime-cu12>=12.1.105", "nvidia-cudnn-cu12>=9.8,<10"]
    mirror.add(
        wheel("jax", version, depends=[f"jaxlib=={version}", plugin]),
        binary("jaxlib", version, "314"),
        binary(
            "jax-cuda12-plugin",
            version,
            "314",
            depends=[f"{r}; extra == 'with-cuda'" for r in ranges],
        ),
        uploaded="2031-03-01",
    )
    choice = ask(f"jax=={version}", "GTX 1080")
    assert (choice.python, choice.cuda, choice.cudnn) == ("3.14", "12.9", "9.10")


@pytest.mark.parametrize("ranges", [True, False])
def test_only_parts_of_the_wheel_are_read_if_the_server_allows(mirror, ask, ranges):
    ballast = {"big": random.Random(0).randbytes(1 << 20)}
    package = binary("torch", TORCH, files=ballast, depends=TORCH_NEEDS)
    mirror.add(package)
    mirror.ranges = ranges
    assert ask(f"torch=={TORCH}").cuda == "13.4"
    asked = [r.headers.get("Range") for r in mirror.requests if r.path == mirror.path_of(package)]
    assert all(span and not span.startswith("bytes=0-") for span in asked) == ranges


def test_the_indexs_own_copy_of_the_metadata_is_used_and_checked(mirror, ask, tmp_path):
    metadata = "".join(f"Requires-Dist: {need}\n" for need in TORCH_NEEDS).encode()
    listed = {"core-metadata": {"sha256": hashlib.sha256(metadata).hexdigest()}}
    package = replace(binary("torch", TORCH), metadata=listed)
    mirror.add(package)
    mirror.files[f"{mirror.path_of(package)}.metadata"] = metadata
    assert ask(f"torch=={TORCH}").cuda == "13.4"
    mirror.files[f"{mirror.path_of(package)}.metadata"] += b"Requires-Dist: more\n"
    shutil.rmtree(next(tmp_path.rglob("wheel-metadata")))
    with pytest.raises(StackbuildError, match="does not match the index's hash"):
        ask(f"torch=={TORCH}")


def test_a_known_release_asks_nothing_and_an_absent_one_is_refused(mirror, ask):
    ask("torch")
    assert mirror.requests == []
    with pytest.raises(StackbuildError, match="No release matches"):
        ask(f"torch=={TORCH}")


def test_a_page_that_is_no_index_is_explained(mirror, ask):
    mirror.files["/pypi/torch/"] = b"Log in to use this network."
    with pytest.raises(StackbuildError, match="not an index page"):
        ask(f"torch=={TORCH}")


def test_a_dead_network_is_explained(ask, monkeypatch):
    with dead_address() as dead:
        monkeypatch.setenv("STACKBUILD_PYPI_MIRROR", dead)
        with pytest.raises(StackbuildError, match="has to be looked up"):
            ask(f"torch=={TORCH}")


def test_a_recipe_for_it_is_locked(mirror, cli, tmp_path):
    version = following("tensorflow")
    mirror.add(*debian_base(), conda("python", "3.13.1"), conda("pip"), conda("bubblewrap"))
    mirror.add(conda("micromamba", extension=".tar.bz2"), binary("tensorflow-cpu", version))
    (tmp_path / "new.yaml").write_text(f"framework: tensorflow=={version}\ncuda: none\n", "utf-8")
    finished = cli("lock", "new.yaml", env=mirror.env)
    assert finished.returncode == 0, finished.stderr
    lock = json.loads((tmp_path / "new.lock.json").read_text("utf-8"))
    assert (lock["version"], lock["python"]) == (version, "3.13")
