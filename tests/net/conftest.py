import pytest

from stackbuild.net import client
from stackbuild.settings import Settings
from support.mirror import Mirror


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(client, "RETRY_PAUSES", (0, 0, 0))


@pytest.fixture
def mirror():
    with Mirror() as served:
        yield served


@pytest.fixture
def settings(tmp_path):
    return Settings(tmp_path / "home", tmp_path / "cache")
