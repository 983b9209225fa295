"""Fetching a Debian suite's package list, by a chain of hashes from TLS or a signature."""

import lzma
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from pathlib import Path

import requests
from debian.deb822 import Release

from stackbuild.base.files import move_into_place, scratch_path, sha256_of
from stackbuild.base.folders import CacheFolders
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import describe_setting
from stackbuild.model.lock import LockedFile
from stackbuild.net.client import Client
from stackbuild.net.failures import SIGN_IN, FetchError, StatusError, every_mirror_failed
from stackbuild.net.mirrors import Archive, Mirrors
from stackbuild.net.pages import LARGEST_PAGE, check_length, in_memory
from stackbuild.net.transfer import Transfer

RELEASE = "bookworm"

_SUITES = {"debian": RELEASE, "debian-security": f"{RELEASE}-security"}
_FOLDER = "main/binary-amd64"
_SYSTEM_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


@dataclass(frozen=True)
class Suite:
    archive: Archive
    signed: datetime
    packages: bytes
    """The Packages file."""


@dataclass(frozen=True)
class _Release:
    signed: datetime
    expires: datetime | None
    listing: LockedFile
    by_hash: bool


def fetch_suite(archive: Archive, client: Client, mirrors: Mirrors, reporter: Reporter) -> Suite:
    """A mirror is waited for only when no other serves."""
    with scratch_path(CacheFolders(client.settings.cache).debian) as draft:
        return client.outwait(
            lambda: _from_any_mirror(archive, client, mirrors, reporter, draft),
            lambda: draft.stat().st_size if draft.exists() else 0,
        )


def _from_any_mirror(
    archive: Archive, client: Client, mirrors: Mirrors, reporter: Reporter, draft: Path
) -> Suite:
    now = datetime.now(timezone.utc)
    chosen = mirrors.setting("debian-keyring")
    keyring = Path(chosen.value if chosen else _SYSTEM_KEYRING)
    failures = []
    for root in mirrors.debian_list_roots(archive, now):
        for address in _with_https(f"{root}/dists/{_SUITES[archive]}"):
            try:
                release = _parse(_trusted_release(client, address, keyring), archive, address)
                packages = _packages(client, address, release, reporter, draft)
            except FetchError as failure:
                failures.append(failure)
                if failure.code == "unverified-archive":
                    continue
                break
            if release.expires and release.expires < now:
                reporter.warn(
                    f"{redact(address)} expired on {release.expires:%Y-%m-%d},"
                    " so this lock may lack newer fixes."
                )
            return Suite(archive, release.signed, packages)
    hint = f"Name a mirror that has it in {describe_setting(archive + '-mirror')}."
    if archive == "debian":
        raise every_mirror_failed(f"the package list of Debian {RELEASE}", failures, hint)
    error = every_mirror_failed(f"Debian's security updates ({_SUITES[archive]})", failures, hint)
    without = "To do without the updates, run `stackbuild lock --no-security` on the recipe."
    error.hint = "\n".join(dict.fromkeys([error.hint, hint, without]))
    raise error


def _with_https(address: str) -> Iterator[str]:
    yield address
    scheme, _, rest = address.partition("://")
    if scheme.lower() == "http":
        yield f"https://{rest}"


def _trusted_release(client: Client, address: str, keyring: Path) -> bytes:
    def body_and_route(response: requests.Response) -> tuple[bytes, list[str]]:
        return in_memory(response).content, [hop.url for hop in (*response.history, response)]

    document, route = client.read(f"{address}/InRelease", body_and_route)
    if all(url.startswith("https://") for url in route):
        return document
    return _signed_text(document, keyring, address)


def _signed_text(document: bytes, keyring: Path, address: str) -> bytes:
    """Only what the signature covers: anyone can add text around it."""
    gpgv = shutil.which("gpgv")
    if not gpgv:
        raise _unverified(address, "gpgv is not installed")
    if not keyring.is_file():
        raise _unverified(address, f"there is no keyring at {keyring}")
    result = subprocess.run(
        [gpgv, "--status-fd", "2", "--keyring", str(keyring.resolve()), "--output", "-", "-"],
        input=document,
        capture_output=True,
        check=False,
    )
    # The exit status is no guide: Debian signs with several keys, and one unknown key fails it.
    lines = result.stderr.splitlines()
    statuses = [line.split()[1] for line in lines if line.startswith(b"[GNUPG:] ")]
    if b"GOODSIG" not in statuses or b"BADSIG" in statuses or statuses.count(b"PLAINTEXT") != 1:
        raise _unverified(address, f"it has no good signature by a key in {keyring}")
    return result.stdout


def _unverified(address: str, reason: str) -> FetchError:
    return FetchError(
        "unverified-archive",
        f"{redact(address)} came over plain HTTP, and {reason}.",
        f"Name an https:// mirror in {describe_setting('debian-mirror')}, or install gpgv and"
        f" debian-archive-keyring (STACKBUILD_DEBIAN_KEYRING names another keyring).",
    )


def _parse(text: bytes, archive: Archive, address: str) -> _Release:
    path = f"{_FOLDER}/Packages.xz"
    with suppress(KeyError, TypeError, ValueError):
        fields = Release(text)
        entry = {entry["name"]: entry for entry in fields["SHA256"]}[path]
        # A signature holds for any suite, so a mirror could pass off an older one.
        if fields["Codename"] == _SUITES[archive] and entry["sha256"].isalnum():
            return _Release(
                parsedate_to_datetime(fields["Date"]),
                parsedate_to_datetime(fields["Valid-Until"]) if "Valid-Until" in fields else None,
                LockedFile(archive, "Packages", "", path, int(entry["size"]), entry["sha256"]),
                fields.get("Acquire-By-Hash") == "yes",
            )
    raise FetchError(
        "bad-archive",
        f"{redact(address)} is not Debian's {_SUITES[archive]} suite with amd64 packages.",
        f"Name a Debian mirror in {describe_setting(archive + '-mirror')}. {SIGN_IN}",
    )


def _packages(
    client: Client, address: str, release: _Release, reporter: Reporter, draft: Path
) -> bytes:
    listing = release.listing
    cached = CacheFolders(client.settings.cache).debian / listing.sha256
    if not cached.is_file() or sha256_of(cached) != listing.sha256:
        label = f"Debian {_SUITES[listing.source]} package list"
        with reporter.task(label, listing.size) as advance:
            _download(Transfer(client, listing, draft, advance, client.pause), address, release)
        move_into_place(draft, cached)
    with lzma.open(cached) as packages:
        text = packages.read(LARGEST_PAGE + 1)
    check_length(len(text), LARGEST_PAGE, f"{address}/{listing.path}")
    return text


def _download(transfer: Transfer, address: str, release: _Release) -> None:
    """By hash where that is offered, as it stays right while the mirror updates."""
    if release.by_hash:
        with suppress(StatusError):
            transfer.complete_from(f"{address}/{_FOLDER}/by-hash/SHA256/{release.listing.sha256}")
            return
    transfer.complete_from(f"{address}/{release.listing.path}")
