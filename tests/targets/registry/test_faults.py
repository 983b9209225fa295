import json
from dataclasses import replace

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.net import client
from stackbuild.rootfs.unpack import unpack_layer
from support.registry import Answer

SIZE = 400_000


@pytest.fixture
def ref(proxy, lab):
    return f"{proxy.host}/{lab}"


@pytest.fixture
def image(machine, stack, ref):
    """Pushed already."""
    ci = machine()
    made = stack(ci.store, SIZE)
    assert ci("push", "tiny", ref).code == 0
    return made


def test_a_pull_rides_out_cuts(machine, proxy, ref, image):
    digest = image.layers[0].digest
    proxy.fail("GET", digest, lambda request: replace(proxy.forward(request), cut_at=70_000))
    assert machine()("pull", ref).json["digest"] == image.digest
    assert len(proxy.asked("GET", digest)) > len(client.RETRY_PAUSES) + 1


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_the_next_pull_carries_on(machine, proxy, ref, image, serves_ranges):
    laptop, digest = machine(), image.layers[0].digest
    proxy.fail("GET", digest, lambda request: replace(proxy.forward(request), cut_at=300_000), 1)
    proxy.fail("GET", digest, lambda request: None)
    cut = laptop("pull", ref)
    assert (cut.code, cut.error) == (1, "network")
    assert not laptop.store.names()

    proxy.faults.clear()
    if not serves_ranges:
        proxy.fail("GET", digest, lambda request: proxy.forward(replace(request, headers={})))
    resumed = laptop("pull", ref)
    assert resumed.json["digest"] == image.digest
    assert proxy.asked("GET", digest)[-1].headers["Range"] == "bytes=300000-"
    assert resumed.json["moved"] == image.layers[0].size - (300_000 if serves_ranges else 0)


def test_a_pull_that_may_not_resume_starts_again(machine, proxy, ref, image):
    def cut_or_refuse(request):
        return Answer(416, {}) if "Range" in request.headers else proxy.forward(request)

    digest = image.layers[0].digest
    proxy.fail("GET", digest, lambda request: replace(proxy.forward(request), cut_at=300_000), 1)
    proxy.fail("GET", digest, cut_or_refuse)
    assert machine()("pull", ref).json["digest"] == image.digest


def test_a_malformed_upload_address_is_explained(machine, stack, proxy, ref):
    proxy.fail("POST", "uploads", lambda request: Answer(202, {"Location": "http://["}))
    stack((ci := machine()).store, 10)
    assert "malformed address" in ci("push", "tiny", ref).message


@pytest.mark.parametrize("part", ["layer", "configuration", "manifest"])
def test_corruption_is_caught(machine, proxy, ref, image, part):
    def flip(request):
        answer = proxy.forward(request)
        return replace(answer, body=answer.body[:-9] + b"?" + answer.body[-8:])

    paths = {"layer": image.layers[0].digest, "configuration": image.config_digest}
    proxy.fail("GET", paths.get(part, "/manifests/"), flip)
    laptop = machine()
    corrupt = laptop("pull", ref)
    assert (corrupt.code, corrupt.error) == (1, "hash-mismatch")
    assert not laptop.store.names()
    proxy.faults.clear()
    assert laptop("pull", ref).code == 0


def test_a_false_diff_id_cannot_reach_another_image(machine, stack, ref):
    ci, laptop = machine(), machine()
    honest = stack(ci.store, 1000, 2000)
    false = replace(honest.layers[0], diff_id=honest.layers[1].diff_id)
    ci.store.save("false", honest.config, [false, honest.layers[-1]])
    ci("push", "tiny", ref)
    ci("push", "false", f"{ref}:false")
    laptop("pull", ref)
    laptop("pull", f"{ref}:false", "--name", "false")
    with pytest.raises(StackbuildError, match="does not hold the files that its diff_id names"):
        unpack_layer(laptop.store, laptop.store.get("false").layers[0])
    assert not list(laptop.store.unpacked.iterdir())
    assert laptop.store.get("tiny") == honest
    assert laptop.store.blob_path(false.digest).exists()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"<html>Sign in</html>", "not JSON"),
        (b"[]", "wrong type"),
        (b'{"schemaVersion": 1}', "neither OCI"),
        (b'{"schemaVersion": 2, "config": {"digest": "../x", "size": 1}}', "not a sha256"),
        (b" " * (5 << 20), "limit of 4 MiB"),
    ],
    ids=["page", "list", "old", "digest", "huge"],
)
def test_a_strange_manifest_is_explained(machine, proxy, ref, body, words):
    proxy.fail("GET", "/manifests/", lambda request: Answer(200, {}, body))
    assert words in machine()("pull", ref).message


def test_retry_after_is_honoured_within_reason(machine, proxy, ref, image, monkeypatch):
    pauses = []
    monkeypatch.setattr(client, "cancellable_sleep", pauses.append)
    proxy.fail("GET", "/manifests/", lambda request: Answer(429, {"Retry-After": "7"}), 1)
    assert machine()("pull", ref).code == 0
    assert max(pauses) == 7

    body = json.dumps({"errors": [{"message": "too many pulls"}]}).encode()
    proxy.fail("GET", "/manifests/", lambda request: Answer(429, {"Retry-After": "3600"}, body))
    limited = machine()("pull", ref)
    assert limited.error == "rate-limited"
    assert "too many pulls. Try again in 3600 s" in limited.message


@pytest.mark.parametrize("answer", [None, Answer(503, {}), Answer(401, {})])
def test_a_failed_upload_is_sent_again(machine, stack, proxy, ref, answer):
    ci = machine()
    image = stack(ci.store, SIZE)
    proxy.fail("PUT", image.layers[0].digest[7:], lambda request: answer, 2)
    assert ci("push", "tiny", ref).code == 0
    assert machine()("pull", ref).json["digest"] == image.digest


def test_a_push_that_fails_moves_no_tag(machine, stack, proxy, ref, image):
    ci = machine()
    stack(ci.store, 1000)
    proxy.fail("PUT", "/blobs/", lambda request: Answer(413, {}))
    assert "limits the size of a layer" in ci("push", "tiny", ref).message
    assert machine()("pull", ref).json["digest"] == image.digest


def test_a_damaged_local_layer_is_not_blamed_on_the_registry(machine, stack, ref):
    ci = machine()
    layer = stack(ci.store, 1000).layers[0]
    ci.store.blob_path(layer.digest).write_bytes(bytes(layer.size))
    assert ci("push", "tiny", ref).error == "store-damaged"


def test_a_pull_mends_a_damaged_image(machine, ref, image):
    laptop = machine()
    laptop("pull", ref)
    laptop.store.blob_path(image.layers[0].digest).unlink()
    for digest in (image.digest, image.config_digest):
        path = laptop.store.blob_path(digest)
        path.write_bytes(bytes(path.stat().st_size))
    assert laptop("pull", ref).code == 0
    assert laptop.store.get("tiny") == image


def test_a_web_site_is_not_taken_for_a_registry(machine, proxy, ref):
    proxy.fail("GET", "", lambda request: Answer(404, {}))
    assert machine()("pull", ref).error == "not-a-registry"
