"""Which GPU code matters, and what it means for a GPU."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from stackbuild.compat.kernels import Runs, cudnn_allows, runs_on, worst
from stackbuild.compat.tables import table
from stackbuild.verify.audit.fatbin import Targets
from stackbuild.verify.audit.rules import matches, optional_for


@dataclass(frozen=True)
class GpuLibrary:
    path: str
    targets: Targets
    """Everything in the file."""
    part: str | None
    """The framework, `cuDNN` or `cuBLAS`."""


@dataclass(frozen=True)
class Part:
    """GPU code that a stack cannot do without."""

    title: str
    path: str
    targets: Targets


@dataclass(frozen=True)
class Verdict:
    runs: Runs
    limited_by: str | None = None


def part_of(path: str) -> str | None:
    if optional_for(path, "plugins"):
        return None
    groups = table("audit")["kernels"]
    title: str | None = next((g.get("title") for g in groups if matches(path, g["files"])), None)
    return title


def everything(fatbins: Mapping[Targets, int]) -> Targets:
    return reduce(or_, fatbins, Targets())


def deciding_parts(libraries: Mapping[str, Mapping[Targets, int]]) -> list[Part]:
    return [
        Part(title, path, everything(fatbins))
        for path, fatbins in libraries.items()
        if (title := part_of(path))
    ]


def judge(parts: Sequence[Part], cudnn: str | None, capability: str) -> Verdict:
    verdicts = [
        Verdict(runs_on(p.targets.sass, p.targets.ptx, capability), p.path.rpartition("/")[2])
        for p in parts
    ]
    if cudnn and not cudnn_allows(cudnn, capability):
        verdicts.append(Verdict("no", f"cuDNN {cudnn}"))
    runs = worst(verdict.runs for verdict in verdicts)
    limit = next((verdict for verdict in verdicts if verdict.runs == runs != "native"), None)
    return limit or Verdict(runs)


def cudnn_major(paths: Sequence[str]) -> str | None:
    found = (re.search(r"/libcudnn(?:-\w+)?\.so\.(\d+)", f"/{path}") for path in paths)
    return max((match[1] for match in found if match), key=int, default=None)
