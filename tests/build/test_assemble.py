import json
import os
import random
import subprocess
import sys
from dataclasses import replace

import pytest

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.build.packages import plan
from stackbuild.rootfs.unpack import unpack_root
from support.locks import lock_of
from support.packages import Executable, Symlink, conda, deb, wheel
from support.tools import needs, posix_only

SITE = "/opt/stack/lib/python3.8/site-packages"
BULK = random.Random(0).randbytes(20_000)


@pytest.fixture(autouse=True)
def small_packages_count_as_big(monkeypatch):
    monkeypatch.setattr(plan, "OWN_LAYER_SIZE", len(BULK))


@pytest.fixture
def toolkit():
    files = {
        "lib/libcudart.so.11.2": BULK,
        "lib/libcudart.so.11.0": Symlink("libcudart.so.11.2"),
        "lib/libdevice.10.bc": "bitcode",
    }
    return conda("cudatoolkit", "11.2", files)


@pytest.fixture
def lock(mirror, toolkit):
    python = conda("python", files={"bin/python": Executable(""), "lib/libssl.so.3": ""})
    return lock_of(mirror, deb("git"), toolkit, python, wheel("six"), cuda="11.2")


def test_two_stores_give_one_digest(new_site, lock):
    assert new_site().assemble(lock).digest == new_site().assemble(lock).digest


def test_a_second_build_downloads_nothing(site, mirror, lock):
    first = site.assemble(lock)
    mirror.requests.clear()
    assert site.assemble(lock) == first
    assert mirror.requests == []


def test_stacks_of_different_pythons_share_cudas_layer(site, mirror, toolkit, lock):
    first = site.assemble(lock)
    (site.settings.cache / "downloads" / toolkit.sha256).unlink()
    mirror.requests.clear()
    second = site.assemble(lock_of(mirror, toolkit, wheel("idna"), name="other", python="3.9"))

    assert [layer for layer in second.layers if layer.size > len(BULK)] == [first.layers[2]]
    assert mirror.path_of(toolkit) not in mirror.paths


def test_a_truncated_layer_is_made_again(site, lock):
    image = site.assemble(lock)
    blob = site.store.blob_path(image.layers[2].digest)
    whole = blob.read_bytes()
    blob.write_bytes(whole[:100])
    assert site.assemble(lock).digest == image.digest
    assert blob.read_bytes() == whole


def test_a_failed_build_leaves_the_earlier_image(site, mirror, lock):
    image = site.assemble(lock)
    with pytest.raises(StackbuildError, match="gone"):
        site.assemble(replace(lock, wheels=(wheel("gone").locked(),)))
    assert site.store.images() == [image]
    assert not list(site.store.home.rglob("*.tmp"))


def test_only_cuda_and_python_are_linked_into_the_system(site, mirror, lock):
    cublas = wheel("nvidia-cublas", files={"nvidia/cublas/lib/libcublas.so.12": ""})
    found = site.files(site.assemble(replace(lock, wheels=mirror.add(cublas))))

    assert {path: link for path, link in found.items() if path.startswith("/usr/l")} == {
        "/usr/local/bin/python": "/opt/stack/bin/python",
        "/usr/lib/x86_64-linux-gnu/libcudart.so.11.0": "/opt/stack/lib/libcudart.so.11.0",
        "/usr/lib/x86_64-linux-gnu/libcudart.so.11.2": "/opt/stack/lib/libcudart.so.11.2",
        "/usr/lib/x86_64-linux-gnu/libcublas.so.12": f"{SITE}/nvidia/cublas/lib/libcublas.so.12",
    }
    assert found["/opt/stack/nvvm/libdevice/libdevice.10.bc"] == "/opt/stack/lib/libdevice.10.bc"


@posix_only
def test_python_gets_the_recipes_variables_as_text_unless_they_are_set(site, lock):
    env = {"ODD": "'\"\\ $1 {x} 数据", "SET": "recipe"}
    image = site.assemble(replace(lock, env=env))
    folder = unpack_root(site.store, image.layers) / SITE[1:]
    start = f"import site; site.addsitedir({str(folder)!r})"
    script = f"{start}; import json, os; print(json.dumps(dict(os.environ)))"
    printed = subprocess.check_output([sys.executable, "-B", "-c", script], env={"SET": "user"})

    seen = json.loads(printed)
    assert (seen["ODD"], seen["SET"]) == (env["ODD"], "user")
    assert seen["XLA_FLAGS"] == "--xla_gpu_cuda_data_dir=/opt/stack"
    assert image.env["ODD"] == env["ODD"]


@pytest.mark.parametrize(("cuda", "oldest"), [("10.1", "10.1"), ("11.2", "11.0"), ("13.2", "13.0")])
def test_a_cuda_image_asks_any_container_runtime_for_the_driver(site, lock, cuda, oldest):
    env = site.assemble(replace(lock, cuda=cuda, env={"LD_LIBRARY_PATH": "/mine"})).env
    assert env["NVIDIA_REQUIRE_CUDA"] == f"cuda>={oldest}"
    assert env["NVIDIA_DRIVER_CAPABILITIES"] == "compute,utility"
    assert env["LD_LIBRARY_PATH"] == "/mine:/usr/local/nvidia/lib64:/usr/local/nvidia/lib"
    assert env["PATH"].endswith(":/bin:/usr/local/nvidia/bin")


def test_xla_is_sent_to_the_folder_that_has_ptxas(site, mirror, lock):
    image = site.assemble(replace(lock, wheels=mirror.add(wheel("nvidia-cuda-nvcc-cu11"))))
    assert image.env["XLA_FLAGS"] == f"--xla_gpu_cuda_data_dir={SITE}/nvidia/cuda_nvcc"


def test_a_cpu_image_asks_for_no_driver(site, lock):
    assert "nvidia" not in str(site.assemble(replace(lock, cuda=None)).env).lower()


@pytest.mark.parametrize("big", ["", "a", "b", "ab"])
def test_the_later_package_wins_a_path_whatever_the_layers(site, mirror, big):
    packages = [
        wheel(name, files={"both.txt": name, "same.txt": "", name: BULK if name in big else ""})
        for name in "ab"
    ]
    found = site.files(site.assemble(lock_of(mirror, *packages)))

    assert found[f"{SITE}/both.txt"] == b"b"
    assert site.warnings == [f"a (pypi) and b (pypi) both hold {SITE}/both.txt; b (pypi) wins."]


def test_layers_stay_within_dockers_limit(mirror, monkeypatch):
    monkeypatch.setattr(plan, "OWN_LAYER_SIZE", 1)
    packages = [make(f"p{number}") for make in (conda, wheel) for number in range(100)]
    lock = lock_of(mirror, *packages)
    plans = plan.plan_layers(lock.base, lock.debian, lock.conda, lock.wheels)
    assert 2 * len(plans) < 125
    assert sum(len(layer.files) for layer in plans) == 201


def test_run_steps_are_sent_to_docker_where_there_is_no_sandbox(site, lock, monkeypatch):
    monkeypatch.setattr("stackbuild.build.bubblewrap.HOST_RUNS_STACKS", False)
    with pytest.raises(InputError) as refusal:
        site.assemble(replace(lock, run=("make",)))
    assert "--with docker" in refusal.value.hint


@needs("skopeo", "umoci")
def test_skopeo_and_umoci_accept_the_layout(site, lock, tmp_path):
    image = site.assemble(lock)
    reference = f"{site.store.layout}:tiny"
    copy = ["skopeo", "--insecure-policy", "copy", f"oci:{reference}", f"dir:{tmp_path}/copy"]
    subprocess.run(copy, check=True)
    inspected = json.loads(subprocess.check_output(["skopeo", "inspect", f"oci:{reference}"]))
    assert inspected["Digest"] == image.digest

    rootless = ["--rootless"] if os.getuid() else []
    subprocess.run(["umoci", "unpack", *rootless, "--image", reference, tmp_path / "b"], check=True)
    ours = unpack_root(site.store, image.layers)
    subprocess.run(["diff", "-r", "--no-dereference", tmp_path / "b/rootfs", ours], check=True)
