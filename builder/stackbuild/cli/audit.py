"""audit, and what `build` shows of one."""

import os
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stackbuild.cli.output import json_option, print_json, print_table
from stackbuild.cli.terminal import Terminal
from stackbuild.errors import InputError
from stackbuild.progress import Reporter
from stackbuild.settings import load_settings
from stackbuild.verify.check import Check

if TYPE_CHECKING:
    from stackbuild.compat.gpus import Gpu
    from stackbuild.verify.audit.loader import Absent
    from stackbuild.verify.audit.report import Audit


@click.command()
@click.argument("target", metavar="STACK|PATH")
@click.option("--gpu", "gpu_name", metavar="NAME", help="A name, a capability or none.")
@json_option
def audit(target: str, gpu_name: str | None, as_json: bool) -> int:
    """Read the binaries of a stack, wheel, folder or library: what is missing, which GPUs run it."""
    from stackbuild.compat.gpus import find_gpu

    gpu = find_gpu(gpu_name) if gpu_name is not None else None
    found = _audit(target, Terminal())
    runs = found.verdict(gpu and gpu.capability).runs
    print_json(_document(found, gpu))
    return int(bool(found.missing) or runs == "no")


def _audit(target: str, reporter: Reporter) -> "Audit":
    from stackbuild.cli.stacks import built_image
    from stackbuild.image.store import Store
    from stackbuild.verify.audit.report import audit_image, audit_path

    store = Store(load_settings())
    if os.path.exists(target) and not target.lower().endswith((".yaml", ".yml")):
        return audit_path(Path(target), reporter)
    with store.in_use():
        return audit_image(store, built_image(target, store, reporter), reporter)


def _document(found: "Audit", gpu: "Gpu | None") -> dict[str, object]:
    verdict = found.verdict(gpu.capability if gpu else None)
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
                "sass": _in_order(library.targets.sass),
                "ptx": _in_order(library.targets.ptx),
                "part": library.part,
            }
            for library in found.libraries
        ],
    }


def _in_order(architectures: Iterable[str]) -> list[str]:
    return sorted(architectures, key=lambda name: (int(name.rstrip("af")), name))


COMMANDS = (audit,)
