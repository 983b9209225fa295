from contextlib import contextmanager

import pytest
from docker.errors import DockerException

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.targets.archive.writer import archive_chunks
from stackbuild.targets.docker.engine import check_events, connect, find_image_id, load
from stackbuild.targets.docker.runtime import open_docker
from support.tools import posix_only


class Heard(Reporter):
    def __init__(self):
        self.sent = []
        self.warnings = []

    def warn(self, message):
        self.warnings.append(message)

    @contextmanager
    def bar(self, label, total_bytes):
        yield self.sent.append


def test_an_image_is_sent_once(client, name, store, tiny_image):
    image, first, second = tiny_image(name, "one", "two"), Heard(), Heard()
    assert load(store, image, first) == load(store, image, second) == f"{name}:latest"
    assert client.images.get(name).attrs["RootFS"]["Layers"] == image.config["rootfs"]["diff_ids"]
    assert sum(first.sent) > image.size
    assert second.sent == []


def test_a_rebuilt_stack_takes_over_its_tag(client, name, store, tiny_image):
    load(store, tiny_image(name, "one"), Heard())
    image = tiny_image(name, "one", env=["PATH=/opt/stack/bin", "NEW=1"])
    assert load(store, image, Heard()) == f"{name}:latest"
    assert "NEW=1" in client.images.get(name).attrs["Config"]["Env"]


def test_an_open_runtime_keeps_its_image_when_the_tag_moves(client, name, store, tiny_image):
    ours = tiny_image(name, "ours")
    runtime = open_docker(store, ours, Heard())
    tag = load(store, tiny_image(name, "another user's"), Heard())
    started = client.images.get(runtime.image_id)
    assert started.attrs["RootFS"]["Layers"] == ours.config["rootfs"]["diff_ids"]
    with pytest.raises(StackbuildError, match="was replaced"):
        find_image_id(ours, tag)


def test_a_tag_that_is_not_a_stacks_is_left_alone(client, name, store, tiny_image):
    theirs = tiny_image(name, "theirs", env=["PATH=/bin"])
    (before,) = client.images.load(archive_chunks(store, theirs, f"{name}:latest"))
    heard = Heard()
    assert load(store, tiny_image(name, "ours"), heard) == f"{name}:stackbuild"
    assert client.images.get(name).id == before.id != client.images.get(f"{name}:stackbuild").id
    assert "is not a stack" in heard.warnings[0]


def test_a_layer_that_the_engine_refuses_is_an_error(client, name, store, tiny_image):
    image = tiny_image(name, name)
    junk = store.add_layer(lambda sink: sink.write(b"not a layer" * 100))
    image = store.save(name, image.config, [junk])
    with pytest.raises(StackbuildError, match=f"Docker could not load {name}"):
        load(store, image, Heard())


def test_a_failure_that_is_only_printed_is_an_error():
    events = [{"stream": "Loaded image: a\n"}, {"stream": "Error unpacking image a: no space\n"}]
    with pytest.raises(DockerException, match="no space"):
        check_events(events)


def test_calls_have_no_time_limit(client):
    assert client.api.timeout is None


@posix_only
def test_an_absent_engine_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path.parent}/none")
    with pytest.raises(StackbuildError, match=r"engine: \[Errno 2\] No such file") as raised:
        connect()
    assert raised.value.code == "no-docker"
