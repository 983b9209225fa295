"""jupyter: JupyterLab in a stack."""

import json
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from stackbuild.base.errors import StackbuildError
from stackbuild.cli.output import json_option
from stackbuild.cli.work import open_work, work_options

if TYPE_CHECKING:
    from stackbuild.editors.lab import Server


def runtime_with_ports(command: str, runtime: str | None) -> str | None:
    """Off Linux, Docker keeps a stack's ports to itself. WSL forwards them."""
    if sys.platform == "linux":
        return runtime
    if sys.platform == "win32" and runtime != "docker":
        return runtime or "wsl"
    raise StackbuildError(
        "needs-linux",
        f"`stackbuild {command}` needs Linux or WSL: here, Docker's ports are out of reach.",
        "On Windows, use `--runtime wsl`. Or open the dev container from `stackbuild render`.",
    )


@click.command()
@click.argument("stack")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=8888,
    metavar="N",
    help="The first port to try. By default, 8888.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@work_options
@json_option
def jupyter(stack: str, port: int, no_browser: bool, as_json: bool, **options: Any) -> int:
    """Open JupyterLab on a stack's Python, in the current folder."""
    from stackbuild.editors.kernel import kernel_for
    from stackbuild.editors.lab import lab_for, serve

    options["runtime"] = runtime_with_ports("jupyter", options["runtime"])
    work = open_work(stack, (), **options)
    name, kernel, lab = work.runtime.image.name, kernel_for(work.runtime), lab_for(work.runtime)

    def announce(server: "Server") -> None:
        if as_json:
            text = json.dumps({"name": name, "url": server.url, "port": server.port})
        else:
            text = f"JupyterLab for {name} is at {server.url}  (Ctrl-C stops it)"
        # The Docker runtime holds the terminal in raw mode, where a line feed only moves down.
        click.echo(text + ("\r" if sys.stdout.isatty() else ""))
        if not no_browser:
            _open_browser(server)

    return serve(work.runtime, work.request, lab, kernel, port, announce)


def _open_browser(server: "Server") -> None:
    import subprocess

    if command := _browser_command(server):
        # Apart from us, so that it neither writes to our stdout nor closes on Ctrl-C.
        quiet = subprocess.DEVNULL
        subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)


def _browser_command(server: "Server") -> list[str] | None:
    from stackbuild.targets.wsl.exe import windows_program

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


COMMANDS = (jupyter,)
