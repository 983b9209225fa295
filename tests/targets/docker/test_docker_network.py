"""What `build --with docker` hands to the engine. A real build through a proxy takes minutes."""

import pytest

from stackbuild.net.mirrors import Mirrors
from stackbuild.net.proxy import Proxy, trusted_authorities
from stackbuild.targets.docker.build import network_arguments
from stackbuild.targets.docker.dockerfile import render
from support.locks import lock_of
from support.mirror import self_signed
from support.packages import wheel


def test_pip_gets_the_first_mirror_and_apt_a_proxy_that_it_reads(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr("stackbuild.net.proxy.system_proxies", lambda: {"all": "http://p:1"})
    listed = "http://me:secret@b.example.org:81/s https://a.example.org/s"
    mirrors = Mirrors(mirror.env | {"STACKBUILD_PYPI_MIRROR": listed})
    lock = lock_of(mirror, wheel("six"))
    arguments = network_arguments(lock, mirrors, None, Proxy(None, None))

    assert "a.example.org" not in str(arguments)
    assert arguments["HTTP_INDEX_HOSTS"] == "b.example.org:81"
    proxies = {name for name, value in arguments.items() if value == "http://p:1"}
    assert proxies == {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"}
    render(lock, tmp_path, mirrors=mirrors, index=None, wheels_folder=tmp_path)
    dockerfile = (tmp_path / "Dockerfile").read_text(encoding="utf-8")
    assert [name for name in arguments.keys() - proxies if f"ARG {name}" not in dockerfile] == []


@pytest.mark.parametrize("as_folder", [False, True])
def test_the_named_certificates_go_along_and_no_key_does(tmp_path, monkeypatch, as_folder):
    _, path = self_signed(tmp_path)
    certificate = path.read_bytes()
    path.write_bytes(certificate + b"-----BEGIN PRIVATE KEY-----\nAA\n-----END PRIVATE KEY-----\n")
    monkeypatch.setenv("STACKBUILD_CERTIFICATES", str(tmp_path if as_folder else path))
    assert certificate in trusted_authorities()
    assert b"PRIVATE" not in trusted_authorities()
