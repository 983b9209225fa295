"""Getting bubblewrap to start on this machine, and laying an image out as its root."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path, PurePosixPath

from stackbuild.errors import StackbuildError

# Without CAP_SYS_ADMIN nothing can remount the image writable and so reach the store's hard links.
_AS_USER = ("--unshare-user", "--cap-drop", "ALL")
# In a user namespace root would lose its way into other users' folders, as under sudo.
_AS_ROOT = ("--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_FOWNER")

_TOP = PurePosixPath("/")
KERNEL_SETTINGS = Path("/proc/sys")
# Each setting that can forbid user namespaces: the value that does, and one that allows them.
_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}


class ForbiddenError(StackbuildError):
    """The sandbox would work but for a setting of the kernel."""


def working_command(bwrap: Path) -> tuple[str, ...]:
    """bwrap with the privilege options under which a trial run succeeds."""
    trial = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", str(bwrap), "--version")
    for privileges in (_AS_ROOT, _AS_USER) if os.getuid() == 0 else (_AS_USER,):
        command = (str(bwrap), *privileges)
        try:
            result = subprocess.run(
                [*command, *trial], env={}, capture_output=True, encoding="utf-8", errors="replace"
            )
        except OSError as error:
            raise StackbuildError(
                "no-sandbox",
                f"Cannot start {bwrap}: {error.strerror}.",
                "It needs glibc, and a STACKBUILD_HOME on a disk that allows programs to run.",
            ) from None
        if result.returncode == 0:
            return command
    raise refusal(result.stderr.strip(), KERNEL_SETTINGS)


def refusal(complaint: str, kernel_settings: Path) -> StackbuildError:
    for name, (forbidding, allowing) in _SWITCHES.items():
        switch = kernel_settings.joinpath(*name.split("."))
        if os.access(switch, os.R_OK) and switch.read_text("ascii").strip() == forbidding:
            return ForbiddenError(
                "no-sandbox",
                f"This system forbids user namespaces ({complaint}).",
                f"Allow them with `sudo sysctl -w {name}={allowing}`. "
                "Put the setting in /etc/sysctl.d to keep it.",
            )
    return StackbuildError(
        "no-sandbox",
        f"bubblewrap does not start ({complaint}).",
        "It needs user namespaces, which containers and WSL1 usually lack. "
        "Run stackbuild on the host or in WSL2, or ask the administrator to allow them.",
    )


def add_mount_points(root: Path, files: Iterable[str]) -> None:
    """Empty files to bind over, so that their folder can be bound whole: each bind takes time."""
    for file in files:
        path = _on_host(root, PurePosixPath(file))
        if not path.parent.is_symlink():
            with suppress(OSError):  # It exists, or the store is read-only.
                path.touch(exist_ok=False)


def image_options(root: Path, targets: Set[PurePosixPath]) -> Iterator[str]:
    """Binds the image, read-only, onto bwrap's tmpfs, leaving room for mounts at `targets`.

    A mount point cannot be made in a read-only folder. So a folder that lacks one is not bound
    whole: it is made afresh, and its entries are bound one by one.
    """
    lacking = {up for target in targets if not _can_cover(root, target) for up in target.parents}

    def options(folder: PurePosixPath) -> Iterator[str]:
        for entry in sorted(_on_host(root, folder).iterdir()):
            inside = folder / entry.name
            if inside in targets:
                continue
            if entry.is_symlink():
                yield from ("--symlink", str(entry.readlink()), str(inside))
            elif entry.is_dir() and (inside in lacking or not any(entry.iterdir())):
                yield from ("--dir", str(inside))
                yield from options(inside)
            else:
                yield from ("--ro-bind", str(entry), str(inside))

    return options(_TOP)


def _on_host(root: Path, path: PurePosixPath) -> Path:
    return root.joinpath(*path.parts[1:])


def _can_cover(root: Path, target: PurePosixPath) -> bool:
    path = _on_host(root, target)
    return path.exists() and not path.is_symlink()
