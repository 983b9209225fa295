"""The `test` command."""

from functools import partial
from pathlib import Path

import click

from stackbuild.cli.checks import checks_json, exit_code, print_checks, reported
from stackbuild.cli.output import json_option, print_json
from stackbuild.cli.terminal import Terminal
from stackbuild.cli.work import gpus_option, open_stack, runtime_option
from stackbuild.settings import load_settings
from stackbuild.verify.check import GpuWishes


@click.command()
@click.argument("stack")
@click.option("--require-gpu", is_flag=True, help="Fail if the GPU checks cannot run.")
@gpus_option
@runtime_option
@click.option(
    "--junit",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Also write the checks as JUnit XML.",
)
@json_option
def test(
    stack: str, require_gpu: bool, gpus: str, runtime: str | None, junit: Path | None, as_json: bool
) -> int:
    """Check a built stack's versions, libraries and arithmetic, on the CPU and the GPU."""
    from stackbuild.image.store import Store
    from stackbuild.runtime.gpus import ALL, NONE
    from stackbuild.verify.audit.report import audit_image, unread
    from stackbuild.verify.smoke import smoke_test

    required = require_gpu or gpus not in (ALL, NONE)  # Who names a GPU means it to be tested.
    with reported(stack, junit) as checks:
        settings, terminal = load_settings(), Terminal()
        store = Store(settings)
        with store.in_use():
            with terminal.stage("runtime"):
                opened = open_stack(stack, runtime, store, settings, terminal)
            image, lock = opened.image, opened.lock()
            audit = partial(audit_image, store, image, terminal)
            if not image.layers:  # A distro, whose image the store lacks.
                audit = partial(unread, lock)
            checks += smoke_test(opened, lock, GpuWishes(gpus, required), audit, terminal)
    if as_json:
        print_json({"name": image.name} | checks_json(checks))
    else:
        print_checks(checks)
    return exit_code(checks)


COMMANDS = (test,)
