"""Where things are inside a distro, beyond what `image.places` has."""

from stackbuild.model.places import PREFIX, SYSTEM_COMMANDS

USER = "stack"
UID = 1000
HOME = f"/home/{USER}"

OURS = "/usr/share/stackbuild"
MARKER = f"{OURS}/distro.json"
TEST_COMMAND = f"{SYSTEM_COMMANDS}/stackbuild-test"
COMPILE_COMMAND = f"{OURS}/compile"
INVENTORY = f"{PREFIX}/share/stackbuild/inventory"
"""The prefix's files as they were shipped, by which an update tells them from the user's."""
LINK_INVENTORY = f"{INVENTORY}-links"
"""The same for the prefix's links and folders."""
OUTSIDE_INVENTORY = f"{OURS}/inventory"
"""The same for the files and links outside the prefix that an update replaces."""

FIRST_RUN = "/usr/libexec/wsl/first-run"
ICON = "/usr/share/wsl/stackbuild.ico"
DRIVER = "/usr/lib/wsl/lib"
"""Where WSL mounts the Windows driver."""
