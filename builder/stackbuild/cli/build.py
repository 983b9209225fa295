"""The `build` command."""

import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stackbuild.base.errors import StackbuildError
from stackbuild.base.platforms import HOST_RUNS_STACKS
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings, load_settings
from stackbuild.base.units import in_bytes
from stackbuild.cli.audit import audit_check, warn_of_own_gpu
from stackbuild.cli.building import build_image
from stackbuild.cli.checks import checks_json, exit_code, explaining_steps, print_checks
from stackbuild.cli.fetch import from_option
from stackbuild.cli.output import json_option, print_json
from stackbuild.cli.terminal import Terminal
from stackbuild.model.check import Check, GpuWishes

if TYPE_CHECKING:
    from stackbuild.app.stacks import Locked
    from stackbuild.model.image import Image
    from stackbuild.store.store import Store

_UNTESTED = "smoke test"
"""The skipped check that stands for the whole smoke test where no runtime works."""


def _labels(context: click.Context, option: click.Option, texts: Sequence[str]) -> dict[str, str]:
    from stackbuild.build.labels import OURS

    labels = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (equals and re.fullmatch(r"\w[\w./-]*", key, re.ASCII) and value.isprintable()):
            raise click.BadParameter("write KEY=VALUE on one line, as org.example.team=vision.")
        if key.lower().startswith(OURS):
            raise click.BadParameter(f"labels that start with {OURS} come from the lock.")
        labels[key] = value
    return labels


@click.command()
@click.argument("stack")
@click.option(
    "--with",
    "builder",
    type=click.Choice(["docker"], case_sensitive=False),
    help="Build the rendered Dockerfile in the Docker engine, as `run:` steps need.",
)
@click.option("--no-test", is_flag=True, help="Leave out the audit and the smoke test.")
@click.option("--offline", is_flag=True, help="Use only files that are already downloaded.")
@from_option
@click.option(
    "--label",
    "labels",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_labels,
    help="Add a label to the image. May be repeated.",
)
@json_option
def build(
    stack: str,
    builder: str | None,
    no_test: bool,
    offline: bool,
    brought: Sequence[Path],
    labels: dict[str, str],
    as_json: bool,
) -> int:
    """Lock a stack if needed, build its image, and audit and smoke-test it."""
    from stackbuild.app.stacks import locked_stack
    from stackbuild.rootfs.roots import mend_root
    from stackbuild.store.store import Store

    if builder and (offline or brought):
        option = "be --offline" if offline else "use --from"
        raise click.UsageError(f"--with docker downloads in the engine, so it cannot {option}.")
    settings, terminal = load_settings(offline=offline), Terminal()
    locked = locked_stack(stack, settings, terminal)
    store = Store(settings)
    with store.in_use(), explaining_steps():
        if not (no_test or builder):
            _check_runtime(locked, brought, store, settings, terminal)
        image = build_image(locked, builder, labels, store, settings, terminal, brought)
        mend_root(store, image, terminal)
        checks = [] if no_test else _check_build(image, builder, store, settings, terminal)
    tested = bool(checks) and not any(check.name == _UNTESTED for check in checks)
    if as_json:
        built = {"name": image.name, "digest": image.digest, "size": image.size}
        print_json(built | {"layout": str(store.layout), "tested": tested} | checks_json(checks))
    else:
        if checks:
            print_checks(checks)
        verdict = "" if tested or no_test else ", but it was NOT tested"
        if exit_code(checks):
            verdict = ", but it FAILED its test"
        click.echo(f"Built {image.name} ({in_bytes(image.size)}, {image.digest[:19]}){verdict}.")
    return exit_code(checks)


def _check_runtime(
    locked: "Locked",
    brought: Sequence[Path],
    store: "Store",
    settings: Settings,
    reporter: Reporter,
) -> None:
    """Says before the download that the stack could not run here.

    Where a few commands would make it run, the build stops for them. Any other machine with no
    runtime, such as a Mac or a container, can only be building to export or push, and goes on.
    """
    from stackbuild.app.runtimes import BlockedError, candidates, require_runtime
    from stackbuild.app.stacks import downloads_for
    from stackbuild.build.bubblewrap import sandbox_folder

    if "wsl" in candidates(None):  # `wsl install` comes next, and tests the stack.
        return
    downloads = downloads_for(locked, brought, settings, reporter)  # bubblewrap may be brought.
    needs_mirror = not (locked.image or all(map(downloads.has, locked.lock.packages)))
    if HOST_RUNS_STACKS and needs_mirror and not settings.offline:
        # A mirror that is down ends the build here, so that it is not waited for twice.
        sandbox_folder(store, locked.lock, settings, reporter)
    try:
        require_runtime(store, locked.lock, settings, reporter)
    except BlockedError as error:
        error.hint += "\nThen build again. To build only for `export` or `push`, add --no-test."
        raise
    except StackbuildError as error:
        if error.code != "no-runtime":
            raise
        reporter.warn(f"{error.message}\n{error.hint}\nThe stack will be built, but not tested.")


def _check_build(
    image: "Image", runtime: str | None, store: "Store", settings: Settings, reporter: Reporter
) -> list[Check]:
    from stackbuild.app.runtimes import candidates, open_runtime
    from stackbuild.verify.audit.report import audit_image
    from stackbuild.verify.probes import driver
    from stackbuild.verify.smoke import smoke_test

    if "wsl" in candidates(runtime):
        runtime = "wsl"  # Not Docker Desktop, which would be given gigabytes unasked.
    audit = cache(partial(audit_image, store, image, reporter))
    try:
        with reporter.stage("runtime"):
            opened = open_runtime(runtime, store, image, settings, reporter)
        if opened.image.digest != image.digest:
            hint = f"`stackbuild wsl update {image.name}` installs this one, and tests it."
            raise StackbuildError("no-runtime", "The distro holds an earlier build.", hint)
    except StackbuildError as error:
        if error.code != "no-runtime":
            raise
        checks = [Check(_UNTESTED, "skipped", f"{error.message}\n{error.hint}")]
    else:
        gpu = GpuWishes(for_this_machine=False)
        checks = smoke_test(opened, opened.lock(), gpu, audit, reporter)
    # After the smoke test, whose unpacked root is the quicker to read.
    with reporter.stage("audit"):
        found = audit()
    # If the driver answered, the smoke test has judged the GPU and given any warning.
    if not any(check.name == driver.CHECK and check.status == "passed" for check in checks):
        warn_of_own_gpu(found, reporter)
    return [audit_check(found), *checks]


COMMANDS = (build,)
