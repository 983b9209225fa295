from dataclasses import replace

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.net import client
from stackbuild.net.client import Client
from support.mirror import Mirror, dead_address, self_signed

LOGIN = "Basic bWU6c2VjcmV0"  # me:secret
BUNDLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "PIP_CERT")


def test_a_busy_server_and_a_cut_transfer_are_tried_again(mirror, settings):
    mirror.files["/a"] = b"content"
    mirror.faults["/a"] = [("status", 503), ("cut", 3)]
    assert Client(settings).fetch(f"{mirror.url}/a") == b"content"


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (403, 1), (503, 4)])
def test_tries_are_bounded(mirror, settings, status, tries):
    mirror.faults["/a"] = [("status", status)] * 9
    with pytest.raises(StackbuildError, match=f"HTTP {status}"):
        Client(settings).fetch(f"{mirror.url}/a")
    assert len(mirror.requests) == tries


def test_a_silent_server_times_out(settings, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.05)
    with dead_address(silent=True) as url, pytest.raises(StackbuildError, match="in time"):
        Client(settings).fetch(url)


def test_a_new_server_is_waited_for_only_if_the_whole_link_is_down(mirror, settings, monkeypatch):
    monkeypatch.setenv("STACKBUILD_RETRY_SECONDS", "60")

    def first_contact(while_mirror_meets):
        http = Client(settings)
        http.request("GET", mirror.url).close()
        with Mirror() as other:
            other.files["/a"], other.faults["/a"] = b"content", [("hang up", None)] * 2
            mirror.faults["/"] = while_mirror_meets
            return http.retry(lambda: http.fetch(f"{other.url}/a"), patient=True)

    assert first_contact([("hang up", None)]) == b"content"
    with pytest.raises(StackbuildError, match="Cannot reach"):
        first_contact([])


def test_offline_sends_nothing(mirror, settings):
    with pytest.raises(StackbuildError) as refusal:
        Client(replace(settings, offline=True)).fetch(mirror.url)
    assert (refusal.value.code, mirror.requests) == ("offline", [])


def test_a_login_serves_its_own_server_and_no_other(mirror, settings):
    with Mirror(login=LOGIN) as private:
        private.files["/a"] = mirror.files["/b"] = b"content"
        private.faults["/b"] = [("redirect", f"{mirror.url}/b")]
        http = Client(settings)
        http.fetch(private.url.replace("//", "//me:secret@") + "/a")
        assert http.fetch(f"{private.url}/b") == b"content"
    assert "Authorization" not in mirror.requests[0].headers


def test_netrc_is_used(settings, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Mirror(login=LOGIN) as private:
        private.files["/a"] = b"content"
        assert Client(settings).fetch(f"{private.url}/a") == b"content"


def test_errors_show_no_password(mirror, settings):
    with dead_address() as dead:
        for url in (dead, mirror.url):
            with pytest.raises(StackbuildError, match=url) as failure:
                Client(settings).fetch(url.replace("//", "//me:secret@") + "/t/secret/a?k=secret")
            assert "secret" not in failure.value.message


@pytest.mark.parametrize("variable", BUNDLES)
def test_a_private_certificate_is_refused_until_named(settings, tmp_path, monkeypatch, variable):
    for name in BUNDLES:
        monkeypatch.delenv(name, raising=False)
    tls, certificate = self_signed(tmp_path)
    with Mirror(tls=tls) as secure:
        secure.files["/a"] = b"content"
        with pytest.raises(StackbuildError, match="is not trusted"):
            Client(settings).fetch(f"{secure.url}/a")
        monkeypatch.setenv(variable, str(tmp_path / "absent.pem"))
        with pytest.raises(StackbuildError, match=variable):
            Client(settings).fetch(f"{secure.url}/a")
        monkeypatch.setenv(variable, str(certificate))
        assert Client(settings).fetch(f"{secure.url}/a") == b"content"


def test_the_proxy_is_used(mirror, settings, monkeypatch):
    monkeypatch.setenv("http_proxy", mirror.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with dead_address() as url:
        mirror.files[f"{url}/a"] = b"relayed"
        assert Client(settings).fetch(f"{url}/a") == b"relayed"
