import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import requests

from stackbuild.model.image import INDEX_TYPE, MANIFEST_TYPE
from support.registry import PASSWORD, USER, Answer
from support.tools import needs

BIG = 1_200_000


def skopeo(registry, *args):
    command = ["skopeo", *args, "--authfile", registry.folder / "docker/config.json"]
    return subprocess.check_output(command, env=os.environ | registry.env)


def test_a_stack_keeps_its_digest_and_moves_once(machine, stack, registry, lab):
    ci, laptop = (
        machine(registry.env | {"STACKBUILD_REGISTRY": f"{registry.host}/{lab}"}) for _ in "ab"
    )
    image = stack(ci.store, 1000, 2000)
    fixed = f"tiny-{image.digest[7:19]}"

    pushed, pulled = ci("push", "tiny").json, laptop("pull", "tiny").json
    assert pushed["digest"] == pulled["digest"] == image.digest
    assert pushed["tags"] == ["latest", fixed]
    assert pushed["moved"] == pulled["moved"] > image.size
    assert laptop.store.get("tiny") == image
    assert laptop.store.lock_of(image) == ci.store.lock_of(image)
    assert ci("push", "tiny").json["moved"] == laptop("pull", "tiny").json["moved"] == 0

    newer = stack(ci.store, 1000, 3000)
    ci("push", "tiny")
    replaced = laptop("pull", "tiny")
    assert replaced.json["digest"] == newer.digest
    assert f"replaced another image named tiny ({image.digest[:19]})" in replaced.stderr
    for version in (f":{fixed}", f"@{image.digest}"):
        assert laptop("pull", f"tiny{version}", "--name", "Old").json["digest"] == image.digest
    assert laptop.store.names() == ["old", "tiny"]


@pytest.mark.real
def test_a_real_stack_is_pushed_pulled_exported_and_tested(
    real_stack, registry, lab, cli, tmp_path
):
    name, ref = real_stack.image.name, f"{registry.host}/{lab}/stack"
    pushed = cli("push", name, ref, "--json", home=real_stack.settings.home, env=registry.env)
    pulled = cli("pull", ref, "--json", env=registry.env)
    assert pushed.json["digest"] == pulled.json["digest"] == real_stack.image.digest

    assert cli("export", name, "--format", "oci", "-o", "stack.tar").returncode == 0
    index = subprocess.check_output(["tar", "-xOf", tmp_path / "stack.tar", "index.json"])
    assert json.loads(index)["manifests"][0]["digest"] == real_stack.image.digest
    tested = cli("test", name, "--runtime", "sandbox", "--json")
    if tested.json.get("error", {}).get("code") == "no-runtime":
        pytest.skip(tested.json["error"]["message"])
    assert tested.returncode == 0, tested.stdout
    assert "passed" in {check["status"] for check in tested.json["checks"]}


@pytest.mark.parametrize(
    ("first", "second", "same_store"),
    [
        ("stacks:one", "stacks:two", False),
        ("anything", "else/entirely", True),
        ("tf-2.7-cu112", "tf-2.8-cu112", False),
    ],
)
def test_shared_layers_never_move_twice(
    machine, stack, token_registry, lab, first, second, same_store
):
    root, ci, laptop = f"{token_registry.host}/{lab}", *(machine(token_registry.env) for _ in "ab")
    stack(ci.store, BIG, 1000, name="tf-2.7-cu112")
    assert ci("push", "tf-2.7-cu112", f"{root}/{first}").json["moved"] > BIG
    assert laptop("pull", f"{root}/{first}").json["moved"] > BIG

    ci = ci if same_store else machine(token_registry.env)
    stack(ci.store, BIG, 2000, name="tf-2.8-cu112")
    assert ci("push", "tf-2.8-cu112", f"{root}/{second}").json["moved"] < 10_000
    assert laptop("pull", f"{root}/{second}").json["moved"] < 10_000
    assert machine(token_registry.env)("pull", f"{root}/{second}").json["moved"] > BIG


def test_a_refused_mount_becomes_an_upload(machine, stack, proxy, lab):
    ci = machine()
    stack(ci.store, 1000)
    ci("push", "tiny", f"{proxy.host}/{lab}/a")
    proxy.fail("POST", "mount=", lambda request: Answer(403, {}))
    assert ci("push", "tiny", f"{proxy.host}/{lab}/b").json["moved"] > 1000
    assert proxy.asked("POST", "mount=")


@needs("skopeo")
@pytest.mark.parametrize(
    ("options", "layer_type"),
    [
        ([], "tar+gzip"),
        (["--format", "v2s2"], "tar.gzip"),
        (["--dest-compress-format", "zstd"], "tar+zstd"),
    ],
)
def test_we_pull_back_what_skopeo_copies(
    machine, stack, registry, lab, tmp_path, options, layer_type
):
    ci, laptop, root = machine(registry.env), machine(registry.env), f"{registry.host}/{lab}"
    image = stack(ci.store, 1000)
    ci("push", "tiny", f"{root}/ours")
    source = f"docker://{root}/ours"
    if "zstd" in options:  # Within one registry, it would mount the gzipped layers.
        skopeo(registry, "copy", *options, source, source := f"oci:{tmp_path}/copy:x")
        options = ["--preserve-digests"]
    skopeo(registry, "copy", *options, source, f"docker://{root}/theirs")
    theirs = json.loads(skopeo(registry, "inspect", f"docker://{root}/theirs"))["Digest"]

    assert laptop("pull", f"{root}/theirs").json["digest"] == theirs
    assert (theirs == image.digest) == (not options)
    pulled = laptop.store.get("tiny")
    assert pulled.layers[0].media_type.endswith(layer_type)
    assert laptop.store.lock_of(pulled) == ci.store.lock_of(image)
    assert laptop("push", "tiny", f"{root}/again").json["digest"] == theirs


def test_docker_pulls_what_we_push_and_we_pull_it_back(machine, stack, registry, lab, client):
    ci, laptop, root = machine(registry.env), machine(registry.env), f"{registry.host}/{lab}"
    image = stack(ci.store, 1000)
    ci("push", "tiny", f"{root}/ours")
    login = {"username": USER, "password": PASSWORD}
    loaded = client.images.pull(f"{root}/ours", auth_config=login)
    try:
        assert loaded.attrs["RepoDigests"] == [f"{root}/ours@{image.digest}"]
        loaded.tag(f"{root}/theirs")
        assert '"error"' not in client.images.push(f"{root}/theirs", "latest", auth_config=login)
    finally:
        client.images.remove(loaded.id, force=True)
    assert laptop("pull", f"{root}/theirs").code == 0
    assert laptop.store.get("tiny").config_digest == image.config_digest


def test_an_index_gives_its_linux_image(machine, stack, open_registry, lab):
    ci, laptop, ref = machine(), machine(), f"{open_registry.host}/{lab}"
    entries = []
    for size, system in enumerate(("unknown/unknown", "linux/arm64", "linux/amd64")):
        image = stack(ci.store, size)
        ci("push", "tiny", ref)
        entry = {"mediaType": MANIFEST_TYPE, "digest": image.digest}
        platform = dict(zip(("os", "architecture"), system.split("/"), strict=True))
        entries.append(entry | {"size": len(ci.store.manifest_of(image)), "platform": platform})
    for tag, manifests in (("all", entries), ("others", entries[:2])):
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": manifests}
        url = f"http://{open_registry.host}/v2/{lab}/manifests/{tag}"
        requests.put(url, json=index, headers={"Content-Type": INDEX_TYPE}).raise_for_status()

    assert laptop("pull", f"{ref}:all").json["digest"] == image.digest
    assert "no image for linux/amd64" in laptop("pull", f"{ref}:others").message


def test_an_image_that_is_no_stack_is_refused_before_its_big_layer(machine, stack, proxy, lab):
    ci, laptop = machine(), machine()
    image = stack(ci.store, 1000, 9_000_000, locked=False)
    ci("push", "tiny", f"{proxy.host}/{lab}")
    refused = laptop("pull", f"{proxy.host}/{lab}")
    assert (refused.code, refused.error) == (1, "not-a-stack")
    assert not proxy.asked("GET", image.layers[1].digest)
    assert not laptop.store.names()


def test_a_full_disk_is_found_before_the_download(machine, stack, proxy, lab, monkeypatch):
    ci = machine()
    image = stack(ci.store, BIG)
    ci("push", "tiny", f"{proxy.host}/{lab}")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=BIG // 2))
    assert machine()("pull", f"{proxy.host}/{lab}").error == "disk-full"
    assert not proxy.asked("GET", image.layers[0].digest)


@pytest.mark.parametrize("unsafe", ["nul", "a..", "a" * 300], ids=["device", "dots", "long"])
def test_a_name_that_no_folder_can_have_is_refused(machine, stack, open_registry, lab, unsafe):
    ci, laptop, ref = machine(), machine(), f"{open_registry.host}/{lab}"
    stack(ci.store, locked_as=unsafe)
    ci("push", "tiny", ref)
    assert laptop("pull", ref).error == laptop("pull", ref, "--name", "../up").error == "bad-name"
    assert laptop("pull", ref, "--name", "mine").json["name"] == "mine"


def test_a_missing_tag_is_named(machine, registry, lab):
    missing = machine(registry.env)("pull", f"{registry.host}/{lab}:v9")
    assert (missing.code, missing.error) == (1, "not-found")
    assert "no image with the tag v9" in missing.message
