"""audit, and what `build` shows of one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stackbuild.base.errors import InputError
from stackbuild.base.files import is_file
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import load_settings
from stackbuild.cli.output import json_option, print_json, print_table
from stackbuild.cli.terminal import Terminal
from stackbuild.model.check import Check

if TYPE_CHECKING:
    from stackbuild.compat.gpus import Gpu
    from stackbuild.verify.audit.loader import Absent
    from stackbuild.verify.audit.report import Audit

_MOST_ASKERS = 3
_CPU_BUILD = "This is a CPU build, which uses no GPU."
_SENTENCES = {
    "native": "{gpu} runs it natively.",
    "jit": "{gpu} runs it after a slow first start: the driver must compile the PTX of {limit}.",
    "no": "{gpu} cannot run it, because of {limit}. `stackbuild choose` finds a build that fits.",
    "unknown": "Whether {gpu} runs it is unknown: there is no readable GPU code to judge by.",
}


@click.command()
@click.argument("target", metavar="STACK|PATH")
@click.option(
    "--gpu",
    "gpu_name",
    metavar="NAME",
    help="A name, a capability such as 8.6, or none. By default, this machine's GPU.",
)
@json_option
def audit(target: str, gpu_name: str | None, as_json: bool) -> int:
    """Read the binaries: which libraries are missing, and which GPUs run them.

    PATH is a wheel, a folder such as an environment, or one library. Nothing is run.
    """
    from stackbuild.compat.gpus import find_gpu

    gpu = None if gpu_name is None else find_gpu(gpu_name)
    found = _audit(target, Terminal())
    if gpu_name is None:
        gpu = _own_gpu(found)
    if as_json:
        print_json(_document(found, gpu))
    else:
        _print_audit(found, gpu)
    return int(bool(found.missing) or found.verdict(gpu).runs == "no")


def warn_of_own_gpu(found: "Audit", reporter: Reporter) -> None:
    """People build for other machines, so a GPU that cannot run the stack fails nothing."""
    gpu = _own_gpu(found)
    if gpu and found.verdict(gpu).runs in ("jit", "no"):
        reporter.warn(f"This machine's {_on_gpu(found, gpu)}")


def audit_check(found: "Audit") -> Check:
    lines = [f"{each.name} is missing: {_askers(each)}" for each in found.missing]
    lines = lines or [f"{found.read} binaries find every library that they need"]
    lines += (f"{path} could not be read: {why}" for path, why in found.unreadable.items())
    lines += _served(found)
    return Check("audit", "failed" if found.missing else "passed", "\n".join(lines))


def _audit(target: str, reporter: Reporter) -> "Audit":
    from stackbuild.app.stacks import built_image
    from stackbuild.store.store import Store
    from stackbuild.verify.audit.report import audit_image, audit_path

    store = Store(load_settings())
    if not target.lower().endswith((".yaml", ".yml")) and not store.find(target):
        if is_file(target) or os.path.isdir(target):  # noqa: PTH112
            return audit_path(Path(target), reporter)
        if Path(target).name != target or target.lower().endswith((".whl", ".so")):
            raise InputError(
                "no-such-path", f"{target!r} is not a file or a folder.", "Check the path."
            )
    with store.in_use():
        return audit_image(store, built_image(target, store, reporter), reporter)


def _own_gpu(found: "Audit") -> "Gpu | None":
    """Of several, the one that is served worst. A CPU build is held to none."""
    from stackbuild.compat.kernels import BEST_FIRST
    from stackbuild.runtime.detect import detect_host

    gpus = () if found.cpu_only else detect_host().gpus
    return max(gpus, key=lambda gpu: BEST_FIRST.index(found.verdict(gpu).runs), default=None)


def _print_audit(found: "Audit", gpu: "Gpu | None") -> None:
    if not (found.read or found.unreadable):
        click.echo("It holds no Linux libraries, and the audit reads no others.")
        return
    deciding = [(each, each.deciding) for each in found.libraries if each.deciding]
    if deciding and not found.cpu_only:
        _print_spaced(
            ("library", "part of", "SASS", "PTX"),
            [
                (
                    Path(each.path).name,
                    each.part,
                    *(" ".join(_sorted(a)) for a in (code.sass, code.ptx)),
                )
                for each, code in deciding
            ],
        )
        _print_spaced(
            ("generation", "capability", "such as", "runs", "limited by"),
            [
                (g.name, g.capability, g.example, v.runs, v.limited_by)
                for g, v in found.generations()
            ],
        )
    for path, why in found.unreadable.items():
        click.echo(f"{click.style('unreadable', fg='yellow')}  {path}: {why}")
    for each in found.optional:
        click.echo(f"optional    {each.name}, for {each.optional_for}: {_askers(each)}")
    for each in found.missing:
        click.echo(f"{click.style('missing', fg='red')}     {each.name}: {_askers(each)}")
    click.echo(f"Binaries read: {found.read}. Libraries missing: {len(found.missing) or 'none'}.")
    if found.missing and not found.is_image:
        click.echo("Other wheels or the system may supply them: neither was searched.")
    if found.cpu_only:
        click.echo(_CPU_BUILD + (f" It does not serve {gpu.name}." if gpu else ""))
    else:
        click.echo(_on_gpu(found, gpu) if gpu else "There is no GPU to judge: name one with --gpu.")


def _print_spaced(header: Sequence[str], rows: Sequence[Sequence[str | None]]) -> None:
    print_table(header, rows)
    click.echo()


def _on_gpu(found: "Audit", gpu: "Gpu") -> str:
    if gpu.capability is None:
        return f"The capability of {gpu.name} is unknown: give it as a number, as in --gpu 8.6."
    verdict = found.verdict(gpu)
    return _SENTENCES[verdict.runs].format(gpu=gpu.name, limit=verdict.limited_by)


def _served(found: "Audit") -> Iterator[str]:
    """The table of generations, in a line for each kind of support."""
    if found.cpu_only:
        yield "a CPU stack"
        return
    for runs, rows in groupby(found.generations(), key=lambda row: row[1].runs):
        first, *others = (f"{each.name} ({each.capability})" for each, _ in rows)
        if runs in ("native", "jit"):
            how = "natively" if runs == "native" else "after a slow first start"
            yield f"runs {how} on {' to '.join([first, *others[-1:]])}"


def _askers(library: "Absent") -> str:
    named, others = library.asked_by[:_MOST_ASKERS], library.asked_by[_MOST_ASKERS:]
    return f"asked for by {', '.join(named)}" + (f" and {len(others)} more" if others else "")


def _document(found: "Audit", gpu: "Gpu | None") -> dict[str, object]:
    verdict = found.verdict(gpu)
    return {
        "missing": [library.name for library in found.missing],
        "optional": {library.name: library.optional_for for library in found.optional},
        "asked_by": {each.name: each.asked_by for each in (*found.missing, *found.optional)},
        "unreadable": found.unreadable,
        "cpu_only": found.cpu_only,
        "gpu": {"name": gpu.name, "capability": gpu.capability} if gpu else None,
        "runs": verdict.runs,
        "limited_by": verdict.limited_by,
        "generations": [vars(each) | vars(verdict) for each, verdict in found.generations()],
        "libraries": [
            {
                "path": library.path,
                "sass": _sorted(library.targets.sass),
                "ptx": _sorted(library.targets.ptx),
                "part": library.part,
                "decides": library.deciding is not None,
            }
            for library in found.libraries
        ],
    }


def _sorted(architectures: Iterable[str]) -> list[str]:
    return sorted(architectures, key=lambda name: (int(name.rstrip("af")), name))


COMMANDS = (audit,)
