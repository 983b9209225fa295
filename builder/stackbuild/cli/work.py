"""run: work in a stack."""

from pathlib import Path

import click

from stackbuild.cli.output import json_option, print_json
from stackbuild.cli.terminal import Terminal
from stackbuild.settings import load_settings

runtime_option = click.option(
    "--runtime",
    metavar="sandbox|docker",
    help="Where to run. By default, the first of the two that works.",
)


@click.command()
@click.argument("stack")
@click.argument("command", nargs=-1, required=True, metavar="-- CMD...")
@runtime_option
@json_option
def run(stack: str, command: tuple[str, ...], runtime: str | None, as_json: bool) -> int:
    """Run a command in a stack, in the current folder, and exit with its code."""
    from stackbuild.cli.stacks import built_image
    from stackbuild.image.store import Store
    from stackbuild.runtime.protocol import Request
    from stackbuild.runtime.select import open_runtime

    settings, terminal = load_settings(), Terminal()
    store = Store(settings)
    with store.in_use():
        image = built_image(stack, store, terminal)
        opened = open_runtime(runtime, store, image, settings, terminal)
        request = Request(command, Path.cwd())
        if not as_json:
            return opened.attach(request)
        result = opened.capture(request, timeout=None)
    print_json({"exit_code": result.exit_code, "stdout": result.stdout, "stderr": result.stderr})
    return result.exit_code or 0


COMMANDS = (run,)
