"""The files of an image that are amended for one run, to suit this user and this network."""

import getpass
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stackbuild.base.errors import StackbuildError
from stackbuild.model import places
from stackbuild.net.proxy import certificates

BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_SYSTEM_BUNDLES = (places.CA_BUNDLE, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


def file_overrides(read: Callable[[str], bytes], uid: int, gid: int, home: str) -> dict[str, bytes]:
    """`read` gives the image's own version of a file, empty if it has none."""
    name = "root" if uid == 0 else _user_name()
    account = f"{name}:x:{uid}:{gid}::{home}:/bin/bash"
    groups = read("/etc/group")
    if not re.search(rb"^[^:]*:[^:]*:%d:" % gid, groups, re.MULTILINE):
        groups = _with_entry(groups, f"{name}:x:{gid}:")
    return {
        "/etc/passwd": _with_entry(read("/etc/passwd"), account),
        "/etc/group": groups,
        places.CA_BUNDLE: b"\n".join([read(places.CA_BUNDLE), *_host_bundles()]),
    }


def _user_name() -> str:
    with suppress(KeyError, OSError):
        if (name := getpass.getuser()) != "root" and re.fullmatch(r"[\w.@-]+", name, re.ASCII):
            return name
    return "user"


def _with_entry(table: bytes, entry: str) -> bytes:
    """`entry` replaces any line of a passwd or group file that has its name or its number."""
    name, _, number, *_ = entry.encode().split(b":")
    rows = (line.split(b":") for line in table.splitlines())
    others = (b":".join(row) for row in rows if row[0] != name and row[2:3] != [number])
    return b"\n".join([entry.encode(), *others, b""])


def _host_bundles() -> list[bytes]:
    paths = [*filter(None, map(os.environ.get, BUNDLE_VARIABLES)), *_SYSTEM_BUNDLES]
    with suppress(StackbuildError):  # A wrong setting is no reason not to run.
        paths += [found.value] if (found := certificates()) else []
    bundles = []
    for path in dict.fromkeys(paths):
        with suppress(OSError):
            bundles.append(Path(path).read_bytes())
    return bundles
