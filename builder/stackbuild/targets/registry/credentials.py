"""Finds the user's login for a registry, in two variables or wherever `docker login` keeps it."""

import json
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from stackbuild.base.errors import InputError
from stackbuild.base.files import read_text
from stackbuild.base.progress import Reporter
from stackbuild.targets.registry.reference import REGISTRY_VARIABLE, configured_registry

USER_VARIABLE = "STACKBUILD_REGISTRY_USER"
PASSWORD_VARIABLE = "STACKBUILD_REGISTRY_PASSWORD"

_CONFIG_LIMIT = 1 << 20


@dataclass(frozen=True)
class Login:
    origin: str
    """Where the login was found, for messages."""
    user: str | None
    """None if the secret is an OAuth refresh token."""
    secret: str = field(repr=False)


def find_login(host: str, reporter: Reporter) -> Login | None:
    return _from_variables(host) or _from_docker(host, reporter)


def login_hint(host: str) -> str:
    return (
        f"Log in with `docker login {host}`. Without Docker, set {USER_VARIABLE} and "
        f"{PASSWORD_VARIABLE}, and name this registry in {REGISTRY_VARIABLE}."
    )


def _from_variables(host: str) -> Login | None:
    """Returns the login in the variables, but only for the configured registry."""
    user, password = (os.environ.get(v, "").strip() for v in (USER_VARIABLE, PASSWORD_VARIABLE))
    if user and password and (configured_registry() or "").partition("/")[0].lower() == host:
        return Login(f"{USER_VARIABLE} and {PASSWORD_VARIABLE}", user, password)
    return None


def _from_docker(host: str, reporter: Reporter) -> Login | None:
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
    if not path.exists():
        return None
    from docker import auth, errors

    try:
        document = json.loads(read_text(path, limit=_CONFIG_LIMIT).strip() or "{}")
        sections = {key: document.get(key) for key in ("auths", "credsStore", "credHelpers")}
        config = auth.load_config(config_dict=sections)
        helper = config.get_credential_store(host)
    except (ValueError, AttributeError, TypeError, RecursionError, errors.DockerException):
        # The parser's own message may quote a password.
        hint = f"Repair or delete it, and run `docker login {host}` again."
        raise InputError("bad-credentials", f"Cannot parse {path}.", hint) from None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A missing helper also raises, which is handled below.
            found = config.resolve_authconfig(host)
    except (ValueError, KeyError, TypeError, RecursionError, errors.DockerException):
        # Docker Desktop leaves its helper's name behind, and a public image needs no login.
        reporter.warn(f"docker-credential-{helper}, which {path} names, is missing or failed.")
        found = auth.AuthConfig({"auths": config.auths}).resolve_authconfig(host)
    entry = {key.lower(): value for key, value in (found or {}).items()}
    if entry.get("identitytoken"):
        return Login(str(path), None, entry["identitytoken"])
    if entry.get("username"):
        return Login(str(path), entry["username"], entry["password"])
    return None
