"""NVIDIA's drivers: their numbers, and which one a toolkit or a GPU needs."""

import re
from dataclasses import dataclass
from functools import cache

from stackbuild.base.errors import InputError
from stackbuild.base.versions import in_ranges, major, version_key
from stackbuild.compat.tables import table

_NUMBER = re.compile(r"[rv]?(\d{3}(?:\.\d{1,3}){0,2})", re.ASCII)
# Windows' Device Manager shows 536.23 as 31.0.15.3623.
_DEVICE_MANAGER = re.compile(r"\d\d\.\d\d?\.1(\d)\.(\d{1,4})", re.ASCII)


@dataclass(frozen=True)
class Driver:
    version: str
    windows: bool
    """It serves WSL2 as well."""

    def meets(self, floor: "Floor") -> bool:
        """A number that is given in part, such as 525, stands for the whole branch."""
        own = version_key(self.version)
        return own >= version_key(floor.on(self))[: len(own)]


@dataclass(frozen=True)
class Floor:
    """The oldest driver that will do."""

    linux: str
    windows: str

    def on(self, driver: Driver) -> str:
        return self.windows if driver.windows else self.linux

    def raised_to(self, other: "Floor") -> "Floor":
        return Floor(
            max(self.linux, other.linux, key=version_key),
            max(self.windows, other.windows, key=version_key),
        )


def read_driver(text: str, *, windows: bool | None = None) -> Driver:
    """Where the system is not known, the number tells it."""
    text = text.strip().lower()
    if found := _DEVICE_MANAGER.fullmatch(text):
        digits = found[1] + found[2].zfill(4)
        return Driver(f"{digits[:3]}.{digits[3:]}", windows=True)
    if not (found := _NUMBER.fullmatch(text)):
        raise InputError(
            "bad-driver",
            f"{text[:40]!r} is not the version of an NVIDIA driver.",
            "Give what nvidia-smi shows as Driver Version, such as 456.71 or 535.129.03. "
            "Its CUDA Version is something else.",
        )
    version = found[1]
    return Driver(version, _is_for_windows(version) if windows is None else windows)


def required_driver_cuda(cuda: str, *, jit: bool = False) -> str:
    """Returns the lowest "CUDA Version" that a driver must report in order to run this toolkit.

    From CUDA 11 on, the first driver of a major version runs all its toolkits (minor-version
    compatibility), unless it has to compile their PTX (`jit`).
    """
    first, second = (*version_key(cuda), 0)[:2]  # JAX names only the major version.
    return f"{first}.{0 if first >= 11 and not jit else second}"


def driver_runs_cuda(driver_cuda: str, cuda: str, *, jit: bool = False) -> bool:
    """Tells whether a driver that reports "CUDA Version" `driver_cuda` runs this toolkit.

    With forward compatibility, what a driver reports can be newer than its number suggests.
    """
    return version_key(driver_cuda) >= version_key(required_driver_cuda(cuda, jit=jit))


@cache
def toolkit_floor(cuda: str) -> Floor | None:
    """From this driver on, the toolkit's PTX can be compiled too."""
    pair = table("drivers")["toolkit"].get(cuda)
    return Floor(*pair) if pair else None


@cache
def native_floor(cuda: str) -> Floor | None:
    """Lower than the toolkit's own from CUDA 11 on, through minor-version compatibility."""
    pair = table("drivers")["major"].get(major(cuda))
    floors = filter(None, (toolkit_floor(cuda), Floor(*pair) if pair else None))
    return min(floors, key=lambda floor: version_key(floor.linux), default=None)


def newest_toolkit(driver: Driver) -> str | None:
    """What nvidia-smi would show as its CUDA Version, as far as the facts go."""
    toolkits = table("drivers")["toolkit"].items()
    return next((c for c, pair in reversed(toolkits) if driver.meets(Floor(*pair))), None)


@cache
def gpu_floor(capability: str) -> Floor | None:
    rows = table("drivers")["first"].items()
    return next(
        (Floor(first, first) for spans, first in rows if in_ranges(capability, spans)), None
    )


@cache
def last_branch(capability: str) -> str | None:
    """For a GPU that NVIDIA's drivers no longer support."""
    rows = table("drivers")["last"].items()
    return next((last for spans, last in rows if in_ranges(capability, spans)), None)


def has_dropped(driver: Driver, capability: str | None) -> bool:
    if not (last := capability and last_branch(capability)):
        return False
    following = next(b for b in table("drivers")["linux_branches"] if b > int(last))
    return bool(version_key(driver.version)[0] >= following)


def wsl2_floor(cuda: str | None = None) -> Floor:
    """The first driver that serves WSL 2 at all, or with that CUDA."""
    first = Floor("0", table("drivers")["wsl2"]["driver"])
    return first.raised_to(native_floor(cuda) or first) if cuda else first


def wsl2_serves(capability: str) -> bool:
    return version_key(capability) >= version_key(table("drivers")["wsl2"]["capability"])


def _is_for_windows(version: str) -> bool:
    facts, parts = table("drivers"), version_key(version)
    is_off_branch = len(parts) < 3 and parts[0] not in facts["linux_branches"]
    # A branch after the last one here may be either system's, and meets every floor anyway.
    return version in facts["windows_in_branch"] or (
        is_off_branch and parts[0] < facts["linux_branches"][-1] + 5
    )
