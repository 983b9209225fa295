"""No hash enters a lock over a route on which it could have been rewritten."""

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.net import mirrors
from stackbuild.resolve.pypi.git import GitSource
from support.locking import Locker


@pytest.mark.parametrize("scheme", ["http", "git"])
def test_a_repository_without_encryption_is_refused(scheme):
    with pytest.raises(StackbuildError, match="is not HTTPS"):
        GitSource.parse(f"git+{scheme}://example.org/project.git")


@pytest.mark.parametrize("ending", ["/linux-64/repodata.json.zst", "/frame-cpu/"])
def test_a_redirect_to_plain_http_is_refused(mirror, tmp_path, monkeypatch, ending):
    lock = Locker(mirror, tmp_path, monkeypatch)
    lock()
    path = next(path for path in mirror.paths if path.endswith(ending))
    # The mirror's second name stands for a server elsewhere.
    monkeypatch.setattr(mirrors, "is_loopback", lambda host: host == "127.0.0.1")
    mirror.files["/elsewhere"] = b"{}"
    elsewhere = mirror.url.replace("127.0.0.1", "localhost")
    mirror.faults[path] = [("redirect", f"{elsewhere}/elsewhere")]
    with pytest.raises(StackbuildError, match="elsewhere is not HTTPS"):
        lock()
