"""run and shell: work in a stack."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import is_file
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings, load_settings
from stackbuild.cli.output import json_option, print_json
from stackbuild.cli.terminal import Terminal

if TYPE_CHECKING:
    from stackbuild.runtime.protocol import Request, Runtime
    from stackbuild.store.store import Store

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _read_gpus(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    from stackbuild.runtime.gpus import read_gpus

    return None if text is None else read_gpus(text)


def _gpus_option(default: str | None, meaning: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--gpus",
        metavar="all|none|0,1",
        default=default,
        callback=_read_gpus,
        help=f"The GPUs to pass in, as nvidia-smi numbers them. By default, {meaning}.",
    )


gpus_option = _gpus_option("all", "all")
runtime_option = click.option(
    "--runtime",
    metavar="sandbox|docker|wsl",
    help="Where to run. By default sandbox, or wsl on Windows, and failing that docker.",
)
_volume_option = click.option(
    "-v",
    "--volume",
    "volumes",
    multiple=True,
    metavar="SRC[:DST][:ro]",
    help="Share another folder or file, by default at its own path.",
)
_env_option = click.option(
    "-e",
    "--env",
    "variables",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Set a variable, or pass on your own.",
)


def work_options(command: _Command) -> _Command:
    """Adds the options that `open_work` takes as keywords."""
    with_sharing = _volume_option(_env_option(command))
    return runtime_option(_gpus_option(None, "all for a CUDA stack")(with_sharing))


@dataclass(frozen=True)
class Work:
    runtime: "Runtime"
    request: "Request"


def open_work(
    stack: str,
    command: tuple[str, ...],
    *,
    runtime: str | None,
    gpus: str | None,
    volumes: tuple[str, ...],
    variables: tuple[str, ...],
    is_exact: bool = False,
) -> Work:
    """An open runtime keeps what it needs from `rm`, so the store need not be held."""
    from stackbuild.runtime.protocol import Request
    from stackbuild.runtime.sharing import read_variables, read_volumes
    from stackbuild.store.store import Store

    settings, terminal = load_settings(), Terminal()
    mounts, env = read_volumes(volumes, settings), read_variables(variables)
    opened = open_stack(stack, runtime, Store(settings), settings, terminal, is_exact=is_exact)
    gpus = gpus or ("all" if "NVIDIA_VISIBLE_DEVICES" in opened.image.env else "none")
    return Work(opened, Request(command, Path.cwd(), mounts, env, gpus))


def open_stack(
    stack: str,
    runtime: str | None,
    store: "Store",
    settings: Settings,
    reporter: Reporter,
    *,
    is_exact: bool = False,
) -> "Runtime":
    """For WSL, STACK may also be a distro, or a stack whose image the store lacks."""
    from stackbuild.app.runtimes import candidates, open_runtime
    from stackbuild.app.stacks import built_image, image_name

    uses_wsl = "wsl" in candidates(runtime)
    if not uses_wsl or store.find(name := image_name(stack, store)):
        image = built_image(stack, store, reporter, is_exact=is_exact)
        started = open_runtime(runtime, store, image, settings, reporter)
        if started.image.digest != image.digest:  # Only a distro can differ.
            raise _stale_distro(started, stack)
        return started

    from stackbuild.targets.wsl.runtime import not_installed, open_distro, update_hint

    if opened := open_distro(name, store, settings, reporter):
        _check_distro(opened, stack, store)
        # A distro that is asked for by its own name may be an older build that is kept on purpose.
        if (latest := store.find(opened.image.name)) and latest.digest != opened.image.digest:
            behind = f"The distro {name} does not hold the latest build of {latest.name}."
            reporter.warn(f"{behind} {update_hint(latest.name, name)}")
        return opened
    try:
        built_image(stack, store, reporter)  # A mistyped name gets its suggestions.
    except StackbuildError as error:
        if error.code != "not-built":
            raise
    raise not_installed(stack)


def _check_distro(opened: "Runtime", stack: str, store: "Store") -> None:
    """Raises if a distro, whose image the store lacks, was not made from the recipe as it is."""
    from stackbuild.app.stacks import recipe_behind, recipe_of
    from stackbuild.resolve.current import has_current_wheels, matching_lock

    if not is_file(path := recipe_behind(stack, store)):
        return
    recipe, held = recipe_of(path, store), opened.lock()
    lock = matching_lock(recipe) or held
    # Debian's packages are left out, as apt may have changed those of a distro.
    if (
        recipe.fingerprint() != held.recipe_fingerprint
        or (lock.conda, lock.wheels) != (held.conda, held.wheels)
        or not has_current_wheels(held, recipe, recipe.wheels_folder)
    ):
        raise _stale_distro(opened, stack)


def _stale_distro(opened: "Runtime", stack: str) -> StackbuildError:
    from stackbuild.targets.wsl.runtime import InWsl, update_hint

    assert isinstance(opened, InWsl)
    distro = opened.account.distro
    message = f"The distro {distro} holds another build of {opened.image.name}."
    return StackbuildError("image-stale", message, update_hint(stack, distro))


class _EndsAtCommand(click.Command):
    """Our options end where the user's command starts, with or without `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (param for param in self.params if isinstance(param, click.Option))
        with_value = {name for option in options if not option.is_flag for name in option.opts}
        words, has_stack = enumerate(args), False
        for position, word in words:
            if word == "--":
                break
            if word in with_value:
                next(words, None)
            elif not word.startswith("-"):
                if has_stack:
                    return super().parse_args(ctx, [*args[:position], "--", *args[position:]])
                has_stack = True
        return super().parse_args(ctx, args)


@click.command(cls=_EndsAtCommand)
@click.argument("stack")
@click.argument("command", nargs=-1, required=True, metavar="[--] CMD...")
@work_options
@json_option
def run(stack: str, command: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Run a command in a stack, in the current folder, and exit with its code."""
    work = open_work(stack, command, **options)
    if not as_json:
        return work.runtime.attach(work.request)
    result = work.runtime.capture(work.request, timeout=None)
    print_json({"exit_code": result.exit_code, "stdout": result.stdout, "stderr": result.stderr})
    return result.exit_code or 0


@click.command()
@click.argument("stack")
@work_options
@json_option
def shell(stack: str, as_json: bool, **options: Any) -> int:
    """Open bash in a stack, in the current folder."""
    work = open_work(stack, ("bash",), **options)
    exit_code = work.runtime.attach(work.request)
    if as_json:
        print_json({"exit_code": exit_code})
    return exit_code


COMMANDS = (run, shell)
