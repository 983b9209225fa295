import io
import tarfile
import uuid

import pytest

from stackbuild.base.settings import Settings
from stackbuild.model import places
from stackbuild.store.store import Store


@pytest.fixture
def name(client):
    """A name that nothing in the engine has, before the test or after it."""
    unique = f"test-{uuid.uuid4().hex[:12]}"
    yield unique
    for image in client.images.list(filters={"label": f"test={unique}"}):
        client.images.remove(image.id, force=True)


@pytest.fixture
def store(tmp_path):
    return Store(Settings(tmp_path / "home", tmp_path / "cache"))


@pytest.fixture
def tiny_image(store):
    """Stores an image with a layer for each text."""

    def layer(text):
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w") as tar:
            member = tarfile.TarInfo("note")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
        return store.add_layer(lambda sink: sink.write(stream.getvalue()))

    def make(name, *texts, env=(f"PATH={places.PATH}",)):
        settings = {"Env": list(env), "Cmd": ["/none"], "Labels": {"test": name}}
        config = {"architecture": "amd64", "os": "linux", "config": settings}
        return store.save(name, config, [layer(text) for text in texts])

    return make
