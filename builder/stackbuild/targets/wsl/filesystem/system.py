"""Writes the configuration and scripts that turn an image into a distro."""

import shlex
from collections.abc import Iterator, Mapping

from stackbuild.model import places as stack
from stackbuild.model.image import Image
from stackbuild.model.lock import Lock
from stackbuild.rootfs.scan import LayerEntry
from stackbuild.targets.wsl import places
from stackbuild.targets.wsl.filesystem.accounts import account_files
from stackbuild.targets.wsl.filesystem.entries import file, link, script, text_of
from stackbuild.verify.probe_data import standalone_files

_DISTRIBUTION_CONF = f"""\
[oobe]
command = {places.FIRST_RUN}
defaultUid = {places.UID}
defaultName = {{name}}

[shortcut]
icon = {places.ICON}
"""
# Microsoft's validator warns about this key, but without it `--import` and `wsl -e` use root.
_WSL_CONF = f"""\
[user]
default = {places.USER}
"""
_SAVE_PATH = """\
# Debian resets PATH below. /etc/profile.d/stackbuild.sh restores WSL's, for `code` and nvidia-smi.
_wsl_path=$PATH

"""


def initial_files(present: Mapping[str, LayerEntry], name: str) -> Iterator[LayerEntry]:
    """Yields the files that no update replaces. `present` has the image's entries by path."""
    yield from account_files(present)
    yield file("/etc/wsl.conf", _WSL_CONF)
    yield file("/etc/wsl-distribution.conf", _DISTRIBUTION_CONF.format(name=name))
    yield file("/etc/profile", _SAVE_PATH + text_of(present.get("/etc/profile")))
    defaults = [
        file("/etc/fstab", "# <device> <folder> <type> <options> <dump> <pass>\n"),
        file("/etc/default/locale", "LANG=C.UTF-8\n"),  # WSL passes this to `wsl -e` too.
    ]
    yield from (entry for entry in defaults if entry.path not in present)
    yield script(places.FIRST_RUN, "first-run.sh")
    yield file(places.ICON, (places.SCRIPTS / "stackbuild.ico").read_bytes())


def updatable_files(image: Image, lock: Lock) -> Iterator[LayerEntry]:
    """Yields the files that depend on the stack, which every update replaces."""
    yield file("/etc/profile.d/stackbuild.sh", _profile(image, lock))
    yield script(places.TEST_COMMAND, "smoke.py")
    yield script(places.COMPILE_COMMAND, "compile.sh")
    for name, text in standalone_files(lock).items():
        yield file(f"{places.SUPPORT_FOLDER}/{name}", text)
    if lock.cuda:
        # cuDNN 8 opens the driver by this name. Windows supplies it as a copy and not a link,
        # so ldconfig leaves it out of its cache.
        yield link(f"{stack.SYSTEM_LIBRARIES}/libcuda.so", f"{places.DRIVER}/libcuda.so.1")


def _profile(image: Image, lock: Lock) -> str:
    # The rest of the image's variables are for container engines.
    wanted = {"XLA_FLAGS", *lock.env}
    variables = {name: value for name, value in image.env.items() if name in wanted}
    path = shlex.quote(variables.pop("PATH", f"{stack.PREFIX}/bin"))
    lines = [
        "# An update of the stack replaces this file.",
        f'export PATH="$HOME/.local/bin":{path}:"${{_wsl_path:-$PATH}}"',
        "# stackbuild_activate.sh runs next, and completes these variables.",
        "unset _wsl_path STACKBUILD_ACTIVE",
        *(f"export {shlex.quote(f'{name}={value}')}" for name, value in sorted(variables.items())),
    ]
    return "".join(f"{line}\n" for line in lines)
