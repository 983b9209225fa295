"""settings.toml, and the variable that overrides each of its keys."""

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from stackbuild.base import toml
from stackbuild.base.errors import InputError
from stackbuild.base.files import read_text
from stackbuild.base.settings import moved_home

VERSION = 1
KEYS = (
    "pypi-mirror",
    "conda-mirror",
    "debian-mirror",
    "debian-security-mirror",
    "debian-snapshot",
    "debian-keyring",
    "torch-index",
    "registry",
    "proxy",
    "no-proxy",
    "certificates",
    "retry-seconds",
    "build-on-host",
)

_LISTS = (*(key for key in KEYS if key.endswith("-mirror")), "no-proxy")
_PATHS = ("debian-keyring", "certificates")
_UNQUOTED = {"retry-seconds": (int, "a whole number"), "build-on-host": (bool, "true or false")}
_SIZE_LIMIT = 64 << 10


@dataclass(frozen=True)
class Setting:
    value: str
    """As a variable would hold it: a list has spaces between its items."""
    origin: str
    """A variable's name, or a key and its file."""


def settings_path() -> Path:
    if home := moved_home():
        return home / "settings.toml"
    import platformdirs  # Slow to load, and `choose` seldom needs a setting.

    return platformdirs.user_config_path("stackbuild", appauthor=False) / "settings.toml"


def variable_of(key: str) -> str:
    return f"STACKBUILD_{key.upper().replace('-', '_')}"


def named(variable: str) -> str:
    """Both ways to give a setting, for a hint."""
    key = next(key for key in KEYS if variable_of(key) == variable)
    return f"the setting `{key}` ({variable})"


def setting(variable: str) -> Setting | None:
    if value := os.environ.get(variable, "").strip():
        return Setting(value, variable)
    return from_file().get(variable)


def from_file() -> dict[str, Setting]:
    """By the variable that would override each."""
    path = settings_path()
    if not os.path.lexists(path):
        return {}
    try:
        table = toml.loads(read_text(path, limit=_SIZE_LIMIT))
    except (ValueError, RecursionError) as error:
        # The parser's own message may quote a password.
        line = re.search(r"at (line \d+)", str(error))
        raise _bad(
            f"{path} is not valid TOML{f', at {line[1]}' if line else ''}.",
            "Give each key once, and put text in single quotes: certificates = 'C:\\it\\ca.pem'.",
        ) from None
    if (version := table.pop("version", VERSION)) not in (VERSION, str(VERSION)):
        raise _bad(
            f"{path} has version {version!r}, and this stackbuild reads version {VERSION}.",
            "Upgrade stackbuild, or correct the number.",
        )
    texts = {key: _text(key, value, path) for key, value in table.items()}
    return {
        variable_of(key): Setting(text, f"`{key}` in {path}") for key, text in texts.items() if text
    }


def _text(key: str, value: object, path: Path) -> str:
    if key not in KEYS:
        typed = key.lower().replace("_", "-").removeprefix("stackbuild-")
        nearest = difflib.get_close_matches(typed, (*KEYS, "version"), 1, 0.5)
        raise _bad(
            f"{path} has the unknown key {key!r}.",
            f"Did you mean `{nearest[0]}`?" if nearest else f"The keys are {', '.join(KEYS)}.",
        )
    if key in _UNQUOTED and type(value) is _UNQUOTED[key][0]:
        return str(value).lower()
    items = value if isinstance(value, list) and key in _LISTS else [value]
    if not all(isinstance(item, str) for item in items):
        wanted = "text in quotes, or a list of such" if key in _LISTS else "text in quotes"
        wanted = _UNQUOTED[key][1] if key in _UNQUOTED else wanted
        raise _bad(f"`{key}` in {path} is not {wanted}.", "Correct it, or remove the line.")
    text = " ".join(line for item in items for line in str(item).strip().splitlines())
    if re.search(r"[\x00-\x1f]", text):
        raise _bad(
            f"`{key}` in {path} holds a control character.",
            "Between double quotes a backslash starts an escape: use single quotes.",
        )
    if key in _PATHS and text:
        return str(path.parent / os.path.expanduser(text))  # noqa: PTH111
    return text


def _bad(message: str, hint: str) -> InputError:
    return InputError("bad-settings", message, hint)
