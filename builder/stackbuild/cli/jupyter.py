"""jupyter: JupyterLab in a stack."""

import json
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from stackbuild.cli.output import json_option
from stackbuild.cli.terminal import Terminal
from stackbuild.cli.work import open_work, work_options
from stackbuild.errors import StackbuildError
from stackbuild.settings import load_settings

if TYPE_CHECKING:
    from stackbuild.editors.lab import Server


def require_shared_loopback(command: str) -> None:
    if sys.platform != "linux":
        raise StackbuildError(
            "needs-linux",
            f"`stackbuild {command}` needs Linux: here, a stack's ports are out of reach.",
            "Run stackbuild inside WSL2, or open the dev container from `stackbuild render`.",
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
    from stackbuild.editors.lab import lab_folder, serve

    require_shared_loopback("jupyter")
    settings, terminal = load_settings(), Terminal()
    work = open_work(stack, (), **options)
    name = work.image.name
    kernel = kernel_for(work.store, work.image, work.runtime, settings, terminal)
    lab = lab_folder(settings, terminal)

    def announce(server: "Server") -> None:
        if as_json:
            text = json.dumps({"name": name, "url": server.url, "port": server.port})
        else:
            text = f"JupyterLab for {name} is at {server.url}  (Ctrl-C stops it)"
        # The Docker runtime holds the terminal in raw mode, where a line feed only moves down.
        click.echo(text + ("\r" if sys.stdout.isatty() else ""))
        if not no_browser:
            _open_browser(server)

    return serve(name, work.runtime, work.request, lab, kernel, port, announce)


def _open_browser(server: "Server") -> None:
    import subprocess

    # Without a desktop, a text browser would take the terminal over.
    if any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        # Apart from us, so that it neither writes to our stdout nor closes on Ctrl-C.
        command = [sys.executable, "-I", "-m", "webbrowser", "-t", server.page.as_uri()]
        quiet = subprocess.DEVNULL
        subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)


COMMANDS = (jupyter,)
