"""choose: which stack suits a framework and a machine, and why."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from stackbuild.base.settings import load_settings
from stackbuild.cli.output import json_option, print_json
from stackbuild.cli.terminal import Terminal
from stackbuild.doctor.shell import typed

if TYPE_CHECKING:
    from stackbuild.compat.choose import Choice
    from stackbuild.compat.host import Host

Command = TypeVar("Command", bound=Callable[..., Any])

_KEYS = ("framework", "version", "python", "cuda", "cudnn", "runs", "reasons", "alternatives")


def host_options(command: Command) -> Command:
    """Gives the command the parameters `gpu`, `driver`, `python` and `host_file`."""
    options = (
        click.option("--gpu", metavar="NAME", help="A name, a capability such as 8.6, or none."),
        click.option("--driver", metavar="VERSION", help="NVIDIA's driver, such as 456.71."),
        click.option("--python", metavar="VERSION", help="The Python to have, if it can be had."),
        click.option(
            "--host",
            "host_file",
            metavar="FILE",
            type=click.Path(path_type=Path),
            help="Saved output of nvidia-smi. Without this or --gpu, this machine is asked.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def host_from(gpu: str | None, driver: str | None, host_file: Path | None) -> "Host":
    """What is given takes the place of what is saved or detected."""
    from stackbuild.compat.drivers import read_driver
    from stackbuild.compat.gpus import UNNAMED, find_gpu, is_other_makers
    from stackbuild.compat.host import Host

    given, host = None if driver is None else read_driver(driver), Host()
    if host_file or gpu is None:
        from stackbuild.runtime.detect import detect_host, saved_host

        host = saved_host(host_file) if host_file else detect_host()
    if gpu is None:
        if given and not host.gpus:
            return Host((UNNAMED,), given)
        return replace(host, driver=given or host.driver)
    if found := find_gpu(gpu):
        return Host((found,), given or host.driver)
    if is_other_makers(gpu):
        return Host(notes=(f"CUDA runs only on NVIDIA's GPUs, so a stack cannot use the {gpu}.",))
    return Host()


@click.command()
@click.argument("spec", nargs=-1, required=True)
@host_options
@json_option
def choose(
    spec: tuple[str, ...],
    gpu: str | None,
    driver: str | None,
    python: str | None,
    host_file: Path | None,
    as_json: bool,
) -> int:
    """Pick the Python, CUDA and cuDNN for a framework and a GPU, and say why.

    SPEC is a framework as you would type it: tensorflow-gpu==2.8.0, tf 2.7, torch, jax.
    """
    from stackbuild.compat import choose as choosing
    from stackbuild.resolve.pypi.newer import looking_up

    host, look_up = host_from(gpu, driver, host_file), looking_up(load_settings(), Terminal())
    choice = choosing.choose(" ".join(spec), host, python=python, look_up=look_up)
    if as_json:
        print_json({key: getattr(choice, key) for key in (*_KEYS, "source", "catalogue")})
    else:
        _print(choice)
        given = {"--gpu": gpu, "--driver": driver, "--python": python, "--host": host_file}
        options = [word for flag, value in given.items() if value for word in (flag, str(value))]
        if choice.catalogue:
            click.echo(f"\nThe catalogue has this stack:\n  stackbuild build {choice.catalogue}")
        elif choice.runs != "no":
            command = typed(["stackbuild", "new", " ".join(spec), *options, "-o", "stack.yaml"])
            click.echo(f"\nTo write it as a recipe:\n  {command}")
    return 1 if choice.runs == "no" else 0


def _print(choice: "Choice") -> None:
    from stackbuild.compat.frameworks import load_framework

    parts = [f"{load_framework(choice.framework).title} {choice.version}"]
    if choice.python:
        parts.append(f"Python {choice.python}")
        parts += [f"CUDA {choice.cuda}", f"cuDNN {choice.cudnn}"] if choice.cuda else ["CPU"]
    click.secho(", ".join(parts), bold=True)
    colour = {"native": "green", "no": "red"}.get(choice.runs, "yellow")
    click.echo(f"runs: {click.style(choice.runs, fg=colour, bold=True)}")
    for title, sentences in (("Why", choice.reasons), ("Alternatives", choice.alternatives)):
        if sentences:
            click.echo(f"\n{title}:")
        for sentence in sentences:
            click.echo(f"  - {sentence}")


COMMANDS = (choose,)
