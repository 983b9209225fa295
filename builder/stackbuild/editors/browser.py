"""Opens JupyterLab in the user's browser."""

import os
import subprocess
import sys

from stackbuild.editors.lab import Server
from stackbuild.targets.wsl.exe import windows_program


def open_browser(server: Server) -> None:
    """Opens the server's page, unless this machine has no desktop."""
    if command := _browser_command(server):
        # In its own session, the browser neither writes to our stdout nor closes on Ctrl-C.
        quiet = subprocess.DEVNULL
        subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)


def _browser_command(server: Server) -> list[str] | None:
    default = [sys.executable, "-I", "-m", "webbrowser", "-t"]
    # Windows gets the address itself: it cannot open a distro's file:// address, and may give
    # an .html file to an editor.
    if sys.platform == "win32" or "WSL_DISTRO_NAME" in os.environ:
        opener = None if os.environ.get("BROWSER") else windows_program("rundll32.exe")
        return [*([opener, "url.dll,FileProtocolHandler"] if opener else default), server.url]
    # Without a desktop, a text browser would take the terminal over.
    if any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        return [*default, server.page.as_uri()]
    return None
