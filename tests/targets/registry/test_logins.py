import json
import os
from dataclasses import replace

import pytest

from support.registry import (
    PASSWORD,
    REFRESH_TOKEN,
    USER,
    Answer,
    Proxy,
    Server,
    basic,
    docker_config,
)
from support.tools import posix_only


@pytest.fixture
def ci(machine, stack, registry):
    made = machine(registry.env)
    stack(made.store, 1000)
    return made


def test_a_wrong_password_and_none_are_told_apart(ci, registry, token_registry, lab, tmp_path):
    for host in (registry.host, token_registry.host):
        wrong = docker_config(tmp_path, {"auths": {host: {"auth": basic(password="hunter2")}}})
        for command in (("push", "tiny"), ("pull",)):
            refused = ci(*command, f"{host}/{lab}", **wrong)
            assert (refused.code, refused.error) == (1, "access-denied")
            assert f"refused the login from {tmp_path / 'config.json'}" in refused.message
            assert "hunter2" not in refused.message + refused.stderr
        assert "needs a login" in ci("pull", f"{host}/{lab}", **docker_config(tmp_path, {})).message


def test_the_variables_serve_the_configured_registry_alone(ci, registry, lab, tmp_path):
    env = docker_config(tmp_path, {})
    env |= {"STACKBUILD_REGISTRY_USER": USER, "STACKBUILD_REGISTRY_PASSWORD": PASSWORD}
    assert ci("push", "tiny", **env, STACKBUILD_REGISTRY=f"{registry.host}/{lab}").code == 0
    other = ci("pull", f"{registry.host}/{lab}/tiny", **env, STACKBUILD_REGISTRY="localhost:1/lab")
    assert "needs a login" in other.message


@posix_only
def test_a_credential_helper_is_asked(ci, registry, lab, tmp_path):
    helper = tmp_path / "docker-credential-test"
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper.write_text(f"#!/bin/sh\n[ \"$(cat)\" = {registry.host} ] && printf %s '{answer}'\n")
    helper.chmod(0o755)
    env = docker_config(tmp_path, {"credHelpers": {registry.host: "test"}})
    env["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    assert ci("push", "tiny", f"{registry.host}/{lab}", **env).code == 0


def test_config_files_as_they_are_found(ci, registry, lab, tmp_path):
    def push(content):
        (tmp_path / "config.json").write_bytes(content)
        return ci("push", "tiny", f"{registry.host}/{lab}", DOCKER_CONFIG=str(tmp_path))

    document = {"auths": {f"https://{registry.host}/v2/": {"auth": basic()}}, "psFormat": "x"}
    assert push(json.dumps(document, indent=1).replace("\n", "\r\n").encode("utf-8-sig")).code == 0
    left_behind = push(json.dumps(document | {"credsStore": "uninstalled"}).encode())
    assert left_behind.code == 0
    assert "docker-credential-uninstalled" in left_behind.stderr
    for broken in (b"{", b"[]", b'{"auths": {"a": {"auth": "!"}}}', b'{"auths": 1}'):
        assert push(broken).error == "bad-credentials"


def test_an_unknown_authority_is_no_reason_to_drop_tls(machine, registry, lab):
    refused = machine({"DOCKER_CONFIG": registry.env["DOCKER_CONFIG"]})
    assert "SSL_CERT_FILE" in refused("pull", f"{registry.host}/{lab}").message


def test_plain_http_beyond_loopback_needs_the_flag(ci, open_registry, lab, monkeypatch):
    monkeypatch.setattr("stackbuild.targets.registry.connection.is_loopback", lambda host: False)
    ref = f"{open_registry.host}/{lab}"
    assert "--plain-http" in ci("push", "tiny", ref).message
    assert ci("push", "tiny", ref, "--plain-http").code == ci("pull", ref, "--plain-http").code == 0


@pytest.mark.parametrize("asked_for", ["token", "manifest"])
def test_nothing_is_led_away_from_tls(machine, proxy, lab, monkeypatch, asked_for):
    # The other server is on loopback too, under a name that is taken to be elsewhere.
    monkeypatch.setattr("stackbuild.targets.registry.connection.is_loopback", "127.0.0.1".__eq__)
    with Server() as other:
        url = f"http://{other.host}/".replace("127.0.0.1", "localhost")
        answers = {
            "token": Answer(401, {"WWW-Authenticate": f'Bearer realm="{url}"'}),
            "manifest": Answer(307, {"Location": url}),
        }
        proxy.fail("GET", "/manifests/", lambda request: answers[asked_for])
        assert machine()("pull", f"{proxy.host}/{lab}").error == "insecure-registry"
    assert not other.requests


def test_a_refresh_token_pushes_and_anyone_pulls(
    ci, machine, token_registry, tokens, lab, tmp_path
):
    ref = f"{token_registry.host}/public/{lab}"
    logins = {token_registry.host: {"identitytoken": REFRESH_TOKEN}}
    assert ci("push", "tiny", ref, **docker_config(tmp_path, {"auths": logins})).code == 0
    assert machine()("pull", ref).code == 0
    assert [request.method for request in tokens.requests] == ["POST", "GET"]
    assert ci("push", "tiny", f"{ref}/more", **docker_config(tmp_path, {})).error == "access-denied"


def test_a_token_that_dies_during_a_transfer_is_replaced(
    machine, stack, token_registry, tokens, lab
):
    ci = machine(token_registry.env)
    image = stack(ci.store, 200_000)
    tokens.expired = 1
    assert ci("push", "tiny", f"{token_registry.host}/public/{lab}").code == 0

    with Proxy(token_registry) as proxy:
        layer = image.layers[0].digest
        proxy.fail("GET", layer, lambda r: replace(proxy.forward(r), cut_at=100_000), 1)
        proxy.fail("GET", layer, lambda r: proxy.forward(replace(r, headers={})), 1)
        tokens.requests.clear()
        assert machine()("pull", f"{proxy.host}/public/{lab}").json["digest"] == image.digest
    assert len(tokens.requests) == 2
    assert proxy.asked("GET", layer)[-1].headers["Range"] == "bytes=100000-"


def test_a_token_is_not_used_past_its_stated_life(ci, token_registry, tokens, lab):
    tokens.life = 1e-9
    assert ci("push", "tiny", f"{token_registry.host}/{lab}", **token_registry.env).code == 0
    assert len(tokens.requests) > 3


def test_credentials_stay_behind_at_a_redirect(
    machine, stack, token_registry, tokens, lab, tmp_path
):
    with Proxy(token_registry) as proxy, Server() as storage:
        elsewhere = f"http://{storage.host}".replace("127.0.0.1", "localhost")
        env = docker_config(tmp_path, {"auths": {proxy.host: {"auth": basic()}}})
        ci, ref = machine(env), f"{proxy.host}/{lab}"
        image = stack(ci.store, 1000)

        def send_elsewhere(request):
            answer = proxy.forward(request)
            location = elsewhere + answer.headers.get("Location", request.path)
            status = 307 if request.method == "GET" else answer.status
            return Answer(status, {"Location": location})

        def serve(request):
            login = {"Authorization": proxy.requests[-1].headers["Authorization"]}
            return proxy.forward(replace(request, headers=request.headers | login))

        storage.answer = serve
        proxy.fail("POST", "/uploads/", send_elsewhere)
        proxy.fail("GET", "/blobs/", send_elsewhere)
        assert ci("push", "tiny", ref).code == 0
        assert machine(env)("pull", ref).json["digest"] == image.digest

        challenge = {"WWW-Authenticate": f'Bearer realm="{elsewhere}/token"'}
        storage.answer = lambda request: Answer(401, challenge)
        assert machine(env)("pull", ref).error == "registry-failed"
    assert {request.method for request in storage.requests} == {"GET", "PUT"}
    assert not any("Authorization" in request.headers for request in storage.requests)
    assert not storage.asked("GET", "/token")
