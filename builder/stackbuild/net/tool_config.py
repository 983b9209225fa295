"""Reads the mirrors, proxy and certificates that pip, conda and apt are configured to use."""

import configparser
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from stackbuild.base.errors import InputError
from stackbuild.base.files import can_read, read_text
from stackbuild.base.settings import DEFAULT_ORIGIN, Setting

ETC = platformdirs.site_config_path() if sys.platform == "win32" else Path("/etc")
"""The folder of system-wide settings. On Windows it is ProgramData, where conda looks too."""

_CHANNEL = "conda-forge"
_CONFIG_LIMIT = 1 << 20
_DEBIAN_SUITE = re.compile(
    r"(buster|bullseye|bookworm|trixie|forky|duke|sid|(old)*stable|testing|unstable)"
    r"(?P<security>-security|/updates)?"
)
_ONE_LINE_SOURCE = re.compile(
    r"^[ \t]*deb[ \t]+(?:\[(?P<options>[^\]\n]*)\][ \t]*)?"
    r"(?P<uri>[^\s#]+)[ \t]+(?P<suite>[^\s#]+)(?P<components>[^#\n]*)",
    re.MULTILINE,
)


def configured_pip_index(environ: Mapping[str, str], etc: Path) -> str | None:
    """Returns the index in pip's configuration files, ignoring PIP_INDEX_URL."""
    return _pip_option("index-url", environ, etc)


def pip_index(environ: Mapping[str, str], etc: Path) -> tuple[list[str], str]:
    """Returns the index that pip would use, and its origin."""
    if url := environ.get("PIP_INDEX_URL", "").strip():
        return [url], "PIP_INDEX_URL"
    if configured := configured_pip_index(environ, etc):
        return [configured], "pip's `index-url`"
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # It is slow to load.

    return [PYPI_SIMPLE_ENDPOINT], DEFAULT_ORIGIN


def pip_extra_indexes(environ: Mapping[str, str], etc: Path) -> list[str]:
    given = environ.get("PIP_EXTRA_INDEX_URL") or _pip_option("extra-index-url", environ, etc)
    return (given or "").split()


def configured_proxy(environ: Mapping[str, str], etc: Path) -> Setting | None:
    if address := environ.get("PIP_PROXY"):
        return Setting(address, "PIP_PROXY")
    with suppress(InputError):  # A broken file is reported only when a mirror is read from it.
        if address := _pip_option("proxy", environ, etc):
            return Setting(address, "pip's `proxy`")
        for path in _condarc_files(environ, etc):
            servers = _read_condarc(path).get("proxy_servers")
            if isinstance(servers, dict) and (found := servers.get("https") or servers.get("http")):
                return Setting(os.path.expandvars(str(found)), f"`proxy_servers` in {path}")
    return None


def configured_certificates(environ: Mapping[str, str], etc: Path) -> Setting | None:
    with suppress(InputError):
        if bundle := _pip_option("cert", environ, etc):
            return Setting(os.path.expanduser(bundle), "pip's `cert`")  # noqa: PTH111
        for path in _condarc_files(environ, etc):
            # It may also be a boolean or "truststore". Those are ignored: checks always stay on.
            bundle = os.path.expanduser(str(_read_condarc(path).get("ssl_verify")))  # noqa: PTH111
            if os.path.isabs(bundle):  # noqa: PTH117
                return Setting(bundle, f"`ssl_verify` in {path}")
    return None


def _pip_option(name: str, environ: Mapping[str, str], etc: Path) -> str | None:
    config = configparser.RawConfigParser(strict=False)
    config.optionxform = lambda optionstr: optionstr.lower().replace("_", "-")  # type: ignore[method-assign]
    for path in _pip_files(environ, etc):
        try:
            config.read_string(_read_config(path))
        except configparser.Error:
            raise _malformed(path) from None
    everywhere = config.get("global", name, fallback=None)
    return config.get("install", name, fallback=everywhere)


def _pip_files(environ: Mapping[str, str], etc: Path) -> list[Path]:
    """Lists pip's configuration files. A later file overrides an earlier one."""
    named = environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    folders = platformdirs.PlatformDirs("pip", appauthor=False, roaming=True)
    if sys.platform == "win32":
        name, system, user = "pip.ini", [folders.site_config_path], [Path.home() / "pip"]
    else:
        name, system = "pip.conf", [folders.site_config_path, etc]
        user = [Path.home() / ".pip", Path.home() / ".config/pip"]
    user = [] if named and Path(named).is_file() else [*user, folders.user_config_path]
    found = [folder / name for folder in (*system, *user, Path(sys.prefix))]
    return [*found, Path(named)] if named else found


def conda_forge(environ: Mapping[str, str], etc: Path) -> tuple[list[str], str]:
    """Returns the addresses that conda would use for conda-forge, and their origin."""
    configs = [_read_condarc(path) for path in _condarc_files(environ, etc)]
    configs.insert(0, {"channel_alias": environ.get("CONDA_CHANNEL_ALIAS")})
    # The most specific option wins, and then the file that conda ranks highest.
    for options in zip(*map(_channel_options, configs), strict=True):
        if urls := next(filter(None, options), None):
            return [os.path.expandvars(url) for url in urls], "conda's configuration"
    from rattler import Channel  # It is slow to load.

    return [Channel(_CHANNEL).base_url], DEFAULT_ORIGIN


def _condarc_files(environ: Mapping[str, str], etc: Path) -> Iterator[Path]:
    if named := environ.get("CONDARC"):
        yield Path(named)
    home = Path.home()
    folders = [home, home / ".conda", home / ".config/conda", etc / "conda"]
    if prefix := environ.get("CONDA_PREFIX"):
        folders.insert(0, Path(prefix))
    for folder in folders:
        yield from (folder / name for name in (".mambarc", ".condarc", "condarc"))


def _read_condarc(path: Path) -> dict[str, Any]:
    if not (text := _read_config(path)):
        return {}
    import yaml  # It is slow to load, and `choose` does not need it.

    try:
        config = yaml.safe_load(text) or {}
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        raise _malformed(path) from None
    if not isinstance(config, dict):
        raise _malformed(path)
    return config


def _channel_options(config: dict[str, Any]) -> list[list[str]]:
    """Returns the addresses that each option of one file gives, the most specific option first."""
    return [
        _urls(_channel_entry(config.get("mirrored_channels"))),
        [url for url in _urls(config.get("channels")) if url.rstrip("/").endswith(f"/{_CHANNEL}")],
        _channel_below(_channel_entry(config.get("custom_channels"))),
        _channel_below(config.get("channel_alias")),
    ]


def _channel_entry(table: object) -> object:
    return table.get(_CHANNEL) if isinstance(table, dict) else None


def _channel_below(roots: object) -> list[str]:
    return [f"{root.rstrip('/')}/{_CHANNEL}" for root in _urls(roots)]


def _urls(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str) and "://" in item]


def _read_config(path: Path) -> str:
    """Returns a file's text, which is empty if the file is missing or unreadable."""
    return read_text(path, limit=_CONFIG_LIMIT) if can_read(path) else ""


def _malformed(path: Path) -> InputError:
    # The parser's own message quotes the line, which may hold a password.
    return InputError(
        "bad-mirror",
        f"Cannot parse {path}, which may name a package mirror.",
        "Repair the file, or name the mirror in the setting `pypi-mirror` or `conda-mirror`.",
    )


@dataclass(frozen=True)
class _AptSource:
    uri: str
    suite: str
    components: list[str]
    signed_by: str


def apt_archives(etc: Path, *, security: bool) -> Iterator[str]:
    """Yields mirrors of Debian's own archive. Any release counts, as one archive holds them all."""
    parts = sorted((etc / "apt/sources.list.d").glob("*"))
    for path in (etc / "apt/sources.list", *parts):
        for source in _apt_sources(path):
            suite = _DEBIAN_SUITE.fullmatch(source.suite)
            if suite and bool(suite["security"]) == security and _is_official(source, path):
                yield from _web_addresses(source.uri)


def _apt_sources(path: Path) -> Iterator[_AptSource]:
    if path.suffix == ".list":
        for line in _ONE_LINE_SOURCE.finditer(_read_config(path)):
            key = (line["options"] or "").partition("signed-by=")[2]
            yield _AptSource(line["uri"], line["suite"], line["components"].split(), key)
    elif path.suffix == ".sources":
        from debian.deb822 import Deb822

        for stanza in Deb822.iter_paragraphs(_read_config(path).splitlines(), use_apt_pkg=False):
            enabled = stanza.get("Enabled", "").lower() not in ("no", "false")
            if enabled and "deb" in stanza.get("Types", "").split():
                components, key = stanza.get("Components", "").split(), stanza.get("Signed-By", "")
                for uri in stanza.get("URIs", "").split():
                    for suite in stanza.get("Suites", "").split():
                        yield _AptSource(uri, suite, components, key)


def _is_official(source: _AptSource, listed_in: Path) -> bool:
    """Tells Debian's archive from third-party ones, which use the same suite names."""
    if "main" not in source.components:
        return False
    if source.signed_by:
        return "debian-archive-" in source.signed_by
    has_debian_path = source.uri.rstrip("/").endswith(("/debian", "/debian-security"))
    return has_debian_path or listed_in.name in ("sources.list", "debian.sources", "debian.list")


def _web_addresses(uri: str) -> list[str]:
    uris = [uri]
    if uri.startswith("mirror+file:"):  # Debian's cloud images keep their addresses in a list.
        listing = Path(re.sub(r"^mirror\+file:(//)?", "", uri))
        uris = [line.partition("\t")[0].strip() for line in _read_config(listing).splitlines()]
    return [uri for uri in uris if uri.startswith(("http://", "https://"))]
