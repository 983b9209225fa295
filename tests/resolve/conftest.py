import pytest

from support.locking import Locker


@pytest.fixture
def lock(mirror, tmp_path, monkeypatch):
    return Locker(mirror, tmp_path, monkeypatch)
