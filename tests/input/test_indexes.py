"""What a mirror sends is held to a limit, after any decompression."""

from contextlib import ExitStack

import pytest
import zstandard

from stackbuild.base.errors import StackbuildError
from stackbuild.base.settings import Settings
from stackbuild.net import client
from stackbuild.net.client import Client
from stackbuild.net.simple_index import find_file
from stackbuild.resolve.conda import repodata
from stackbuild.resolve.debian import archive as debian_archive
from stackbuild.resolve.pypi.indexes import Indexes
from support.mirror import debian_base
from support.packages import conda, wheel

SIX = wheel("six")


def _page_for_a_build(client, mirrors):
    return find_file(client, mirrors.pypi[0], "six", SIX.filename)


def _page_for_a_lock(client, mirrors):
    return Indexes(client, mirrors, None).files_of("six")


def _debians(client, mirrors):
    return debian_archive.fetch_suite("debian", client, mirrors)


def _condas(client, mirrors):
    with ExitStack() as cleanup:
        return repodata.PackageLists(client, mirrors.conda, cleanup)


@pytest.mark.parametrize(
    ("read", "module", "limit"),
    [
        (_page_for_a_build, client, "LARGEST_PAGE"),
        (_page_for_a_lock, client, "LARGEST_PAGE"),
        (_debians, client, "LARGEST_PAGE"),
        (_debians, debian_archive, "LARGEST_PAGE"),
        (_condas, repodata, "LARGEST_LIST"),
    ],
)
def test_an_index_over_its_limit_is_refused(read, module, limit, mirror, tmp_path, monkeypatch):
    settings = Settings(tmp_path, tmp_path / "a")
    mirror.activate(monkeypatch)
    mirror.add(SIX, wheel("pip"), conda("a"), *debian_base())
    path = "/conda/linux-64/repodata.json"
    mirror.files[f"{path}.zst"] = zstandard.compress(Client(settings).fetch(mirror.url + path))
    assert read(Client(settings), mirror.mirrors)
    monkeypatch.setattr(module, limit, 10)
    with pytest.raises(StackbuildError, match="over the limit"):
        read(Client(Settings(tmp_path, tmp_path / "b")), mirror.mirrors)


def test_a_small_list_that_unpacks_over_the_limit_is_refused(mirror, tmp_path, monkeypatch):
    mirror.activate(monkeypatch)
    mirror.files["/conda/linux-64/repodata.json.zst"] = zstandard.compress(b" " * 100_000)
    monkeypatch.setattr(repodata, "LARGEST_LIST", 50_000)
    with pytest.raises(StackbuildError, match="over the limit"):
        _condas(Client(Settings(tmp_path, tmp_path / "a")), mirror.mirrors)
