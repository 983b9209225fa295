import io
import json
import random
import shutil
import tarfile
import uuid
from dataclasses import dataclass

import pytest

from stackbuild.base.settings import Settings
from stackbuild.cli import main
from stackbuild.model import places
from stackbuild.model.lock_json import lock_to_json
from stackbuild.net import client
from stackbuild.store.store import Store
from support.locks import lock_of
from support.registry import TOOLS, Proxy, TokenServer, certificate, running_registry


@pytest.fixture(scope="session")
def _tools():
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")


def _started(tmp_path_factory, **options):
    return running_registry(tmp_path_factory.mktemp("registry"), **options)


@pytest.fixture(scope="session")
def registry(tmp_path_factory, _tools):
    with _started(tmp_path_factory) as running:
        yield running


@pytest.fixture(scope="session")
def open_registry(tmp_path_factory, _tools):
    with _started(tmp_path_factory, secure=False) as running:
        yield running


@pytest.fixture(scope="session")
def _with_tokens(tmp_path_factory, _tools):
    with (
        TokenServer(tmp_path_factory.mktemp("tokens")) as tokens,
        _started(tmp_path_factory, secure=False, tokens=tokens) as running,
    ):
        yield tokens, running


@pytest.fixture
def tokens(_with_tokens):
    server = _with_tokens[0]
    server.requests.clear()
    server.expired, server.life = 0, 3600
    return server


@pytest.fixture
def token_registry(_with_tokens):
    return _with_tokens[1]


@pytest.fixture
def proxy(open_registry):
    with Proxy(open_registry) as serving:
        yield serving


@pytest.fixture
def lab():
    """A part of the registry that no other test uses."""
    return f"lab{uuid.uuid4().hex[:8]}"


@dataclass(frozen=True)
class Outcome:
    code: int
    json: dict
    stderr: str

    @property
    def error(self):
        return self.json["error"]["code"]

    @property
    def message(self):
        return f"{self.json['error']['message']} {self.json['error']['hint']}"


@pytest.fixture(scope="session")
def _one_authority(tmp_path_factory, _tools):
    """Loading the system's hundreds would be most of each command's time."""
    return certificate(tmp_path_factory.mktemp("authority"))[0]


@pytest.fixture
def machine(tmp_path, monkeypatch, capsys, _one_authority):
    """Makes a machine with a store of its own. It runs commands in this process, for speed."""
    monkeypatch.setattr(client, "RETRY_PAUSES", (0.0, 0.0, 0.0))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "no-docker"))
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(variable, str(_one_authority))
    for variable in ("", "_USER", "_PASSWORD"):
        monkeypatch.delenv(f"STACKBUILD_REGISTRY{variable}", raising=False)

    class Machine:
        def __init__(self, env=None):
            home = tmp_path / uuid.uuid4().hex[:8]
            self.store = Store(Settings(home, home / "cache"))
            self.env = {**(env or {}), "STACKBUILD_HOME": str(home)}

        def __call__(self, *args, **env):
            with monkeypatch.context() as patch:
                for name, value in (self.env | env).items():
                    patch.setenv(name, value)
                code = main([*args, "--json"])
            printed = capsys.readouterr()
            return Outcome(code, json.loads(printed.out), printed.err)

    return Machine


@pytest.fixture
def stack(mirror, lab):
    """Stores a stack that has a layer of noise for each size, which other stacks then share."""

    def layer(store, path, content):
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w") as tar:
            member = tarfile.TarInfo(path)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        return store.add_layer(lambda sink: sink.write(stream.getvalue()))

    def make(store, *sizes, name="tiny", locked=True, locked_as=None):
        layers = [layer(store, f"{n}.bin", random.Random(lab + str(n)).randbytes(n)) for n in sizes]
        if locked:
            lock = lock_to_json(lock_of(mirror, name=locked_as or name))
            layers.append(layer(store, places.LOCK[1:], lock.encode()))
        settings = {"Cmd": ["/none"], "Labels": {"test": lab}}
        config = {"architecture": "amd64", "os": "linux", "config": settings}
        return store.save(name, config, layers)

    return make
