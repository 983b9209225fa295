"""The `test` command."""

from functools import partial
from pathlib import Path

import click

from stackbuild.base.settings import load_settings
from stackbuild.cli.checks import checks_json, exit_code, print_checks, reported
from stackbuild.cli.output import json_option, print_json
from stackbuild.cli.terminal import Terminal
from stackbuild.cli.work import gpus_option, open_stack, runtime_option
from stackbuild.model.check import Check, GpuWishes


@click.command()
@click.argument("stack", required=False)
@click.option(
    "--python",
    metavar="PATH",
    type=click.Path(path_type=Path),
    help="An interpreter or an environment's folder to test, in place of STACK.",
)
@click.option(
    "--framework",
    "frameworks",
    metavar="NAME",
    multiple=True,
    help="With --python, test only this framework. May be repeated.",
)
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
    stack: str | None,
    python: Path | None,
    frameworks: tuple[str, ...],
    require_gpu: bool,
    gpus: str,
    runtime: str | None,
    junit: Path | None,
    as_json: bool,
) -> int:
    """Check versions, libraries and arithmetic, on the CPU and the GPU.

    It tests a built STACK, or with --python each framework of any Python environment.
    """
    from stackbuild.runtime.gpus import ALL, NONE

    if (stack is None) == (python is None):
        raise click.UsageError("Give either STACK or --python PATH.")
    if python and runtime:
        raise click.UsageError("--python runs on this machine, so it takes no --runtime.")
    if frameworks and not python:
        raise click.UsageError("--framework needs --python, as a stack has only one.")
    # Who names a GPU means it to be tested.
    wishes = GpuWishes(gpus, required=require_gpu or gpus not in (ALL, NONE))
    name = str(python or stack)
    with reported(name, junit) as checks:
        if python:
            from stackbuild.doctor.environment.smoke import smoke_test_environment

            checks += smoke_test_environment(python, frameworks, wishes, Terminal())
        else:
            name, found = _test_stack(name, runtime, wishes)
            checks += found
    if as_json:
        print_json({"name": name} | checks_json(checks, in_stack=not python))
    else:
        print_checks(checks, in_stack=not python)
        if python and exit_code(checks):
            from stackbuild.doctor.shell import typed

            click.echo(f"`stackbuild doctor --python {typed([name])}` looks for the cause.")
    return exit_code(checks)


def _test_stack(stack: str, runtime: str | None, wishes: GpuWishes) -> tuple[str, list[Check]]:
    """Returns the name of the stack's image, and its checks."""
    from stackbuild.rootfs.roots import mend_root
    from stackbuild.store.store import Store
    from stackbuild.verify.audit.report import audit_image, unread
    from stackbuild.verify.smoke import smoke_test

    settings, terminal = load_settings(), Terminal()
    store = Store(settings)
    with store.in_use():
        with terminal.stage("runtime"):
            opened = open_stack(stack, runtime, store, settings, terminal)
        image, lock = opened.image, opened.lock()
        mend_root(store, image, terminal)
        audit = partial(audit_image, store, image, terminal)
        if not image.layers:  # A distro, whose image the store lacks.
            audit = partial(unread, lock)
        return image.name, smoke_test(opened, lock, wishes, audit, terminal)


COMMANDS = (test,)
