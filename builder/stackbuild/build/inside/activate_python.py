"""Activates the stack in a Python that started without it, as under editors, `wsl -e` and `env -i`.

In a stack this is the module _stackbuild_env, which stackbuild.pth imports.
"""

# ruff: noqa: PTH123 (importing pathlib would slow every start of Python)
import os
import sys

_READ_AT_START = (b"LD_", b"PYTHON", b"MALLOC_", b"GLIBC_TUNABLES")


def activate() -> None:
    prefix = os.path.realpath(__file__).rpartition("/lib/python")[0]
    if os.environ.get("STACKBUILD_ACTIVE") == prefix:
        return
    import subprocess

    command = ["/bin/bash", "-p", prefix + "/share/stackbuild/variables.sh", "-0"]
    entries = subprocess.check_output(command).split(b"\0")[:-1]
    changed = dict(entry.split(b"=", 1) for entry in entries)
    os.environb.update(changed)
    if any(name.startswith(_READ_AT_START) for name in changed) and _can_start_again():
        with open("/proc/self/cmdline", "rb") as file:
            arguments = file.read().split(b"\0")[1:-1]
        os.execv(sys.executable, [os.fsencode(sys.executable), *arguments])


def _can_start_again() -> bool:
    """Tells whether this process is Python itself, and has run none of the user's code yet."""
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
    is_starting = "importlib" in frame.f_code.co_filename
    return is_starting and os.path.realpath("/proc/self/exe") == os.path.realpath(sys.executable)


if __name__ == "_stackbuild_env":
    activate()
