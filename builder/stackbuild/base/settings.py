"""Where stackbuild keeps things on this machine, and where it finds its own data."""

import os
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Settings:
    home: Path
    """The store: images, and what users keep in their stacks."""
    cache: Path
    """Whatever can be downloaded again."""
    offline: bool = False


def moved_home() -> Path | None:
    moved = os.environ.get("STACKBUILD_HOME")
    return Path(moved).expanduser().resolve() if moved else None


def load_settings(*, offline: bool = False) -> Settings:
    if home := moved_home():
        return Settings(home, home / "cache", offline)
    import platformdirs  # Slow to load, and `list` needs only `bundled`.

    folders = platformdirs.PlatformDirs("stackbuild", appauthor=False)
    return Settings(folders.user_data_path, folders.user_cache_path, offline)


def bundled(folder: str) -> Path:
    """Returns a data folder, which is inside the package in a wheel and at a checkout's root."""
    packaged = _PACKAGE / folder
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / folder
