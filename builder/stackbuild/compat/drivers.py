"""Parses NVIDIA driver versions, and says which driver a toolkit or a GPU needs."""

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
    """A Windows driver is also the one that WSL2 uses."""

    def meets(self, floor: "Floor") -> bool:
        """Tells whether the driver is new enough. A short number such as 525 means the branch."""
        own = version_key(self.version)
        return own >= version_key(floor.on(self))[: len(own)]


@dataclass(frozen=True)
class Floor:
    """The minimum driver version on each system."""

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
    """Parses a driver version. If `windows` is None, the system is guessed from the number."""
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
    """Returns the driver that came with the toolkit, which is the first to compile its PTX."""
    pair = table("drivers")["toolkit"].get(cuda)
    return Floor(*pair) if pair else None


@cache
def native_floor(cuda: str) -> Floor | None:
    """Returns the minimum driver that runs the toolkit without JIT."""
    pair = table("drivers")["major"].get(major(cuda))
    floors = filter(None, (toolkit_floor(cuda), Floor(*pair) if pair else None))
    return min(floors, key=lambda floor: version_key(floor.linux), default=None)


def newest_toolkit(driver: Driver) -> str | None:
    """Returns the "CUDA Version" that nvidia-smi would show, according to the facts."""
    toolkits = table("drivers")["toolkit"].items()
    return next((c for c, pair in reversed(toolkits) if driver.meets(Floor(*pair))), None)


@cache
def gpu_floor(capability: str) -> Floor | None:
    """Returns the first driver that supports a GPU."""
    rows = table("drivers")["first"].items()
    return next(
        (Floor(first, first) for spans, first in rows if in_ranges(capability, spans)), None
    )


@cache
def last_branch(capability: str) -> str | None:
    """Returns the last driver branch for a GPU that NVIDIA no longer supports."""
    rows = table("drivers")["last"].items()
    return next((last for spans, last in rows if in_ranges(capability, spans)), None)


def has_dropped(driver: Driver, capability: str | None) -> bool:
    """Tells whether the driver is too new to support a GPU."""
    if not (last := capability and last_branch(capability)):
        return False
    following = next(b for b in table("drivers")["linux_branches"] if b > int(last))
    return bool(version_key(driver.version)[0] >= following)


def wsl2_floor(cuda: str | None = None) -> Floor:
    """Returns the minimum driver for WSL2, and for that CUDA if one is given."""
    first = Floor("0", table("drivers")["wsl2"]["driver"])
    return first.raised_to(native_floor(cuda) or first) if cuda else first


def wsl2_supports(capability: str) -> bool:
    return version_key(capability) >= version_key(table("drivers")["wsl2"]["capability"])


def _is_for_windows(version: str) -> bool:
    facts, parts = table("drivers"), version_key(version)
    is_off_branch = len(parts) < 3 and parts[0] not in facts["linux_branches"]
    # A branch after the last one here may be either system's, and meets every floor anyway.
    return version in facts["windows_in_branch"] or (
        is_off_branch and parts[0] < facts["linux_branches"][-1] + 5
    )
