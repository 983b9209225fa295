"""Drafts a recipe: reads the project, dates it, chooses the framework, and tries the packages."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial
from pathlib import Path

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.base.versions import join_sorted
from stackbuild.compat.choose import Choice, choose
from stackbuild.compat.gpus import find_gpu
from stackbuild.compat.host import Host
from stackbuild.compat.plan import plan
from stackbuild.compat.torch_index import is_pytorch_index, torch_index
from stackbuild.model.recipe import NO_CUDA, PipRequirement, Recipe
from stackbuild.model.stack import Stack
from stackbuild.net.client import Client
from stackbuild.project.find_links import FindLinks
from stackbuild.project.framework import framework_spec, preferred_choice, without_framework
from stackbuild.project.model import Dependency, Notes, Project, source_error
from stackbuild.project.packages import (
    apt_for,
    clean_up,
    combine_by_name,
    contradicts,
    marker_holds,
    on_linux,
)
from stackbuild.project.period import find_period, not_before_release
from stackbuild.project.reading.folder import read_project
from stackbuild.project.releases import Releases, list_releases
from stackbuild.project.trial import Trial
from stackbuild.recipe.draft import Draft
from stackbuild.recipe.listing import catalogue_recipes
from stackbuild.resolve.newer import release_look_up
from stackbuild.resolve.pypi.uv import Solution
from stackbuild.resolve.solvers import Solvers
from stackbuild.resolve.wheel_builder import WheelBuilder


@dataclass(frozen=True)
class DraftOptions:
    """What the user gave to `new`, which includes a `spec`, a `project` or both."""

    spec: str | None
    project: Path | None
    host: Host
    python: str | None
    as_of: date | None


def draft_recipe(
    options: DraftOptions, settings: Settings, reporter: Reporter, builder: WheelBuilder
) -> Draft:
    project = read_project(options.project) if options.project else Project()
    notes = Notes(left_out=list(project.left_out), warnings=list(project.warnings))
    hashed = [dep for dep in project.deps if dep.hashes]
    project = clean_up(project, notes)
    private_index = _private_index(project)
    client = Client(settings, reporter)
    links = FindLinks(project, client)
    solvers_for = cache(partial(Solvers, client))  # This reads each index page once.
    look_up = release_look_up(settings, reporter)

    deps = on_linux(project.deps)
    spec = framework_spec(deps, on_linux(project.constraints), options.spec, notes)
    pinned = [dep for dep in deps if dep.pin and not links.has(dep.name)]
    pins: dict[Dependency, Releases] = {}
    if pinned:
        with suppress(StackbuildError):  # The trial meets the same failure later, and reports it.
            releases = list_releases(solvers_for(private_index).indexes, (x.name for x in pinned))
            pins = {dep: releases[dep.name] for dep in pinned}
    period = find_period(options.as_of, options.project, project.files, pins, notes)
    period = period and not_before_release(period, spec)
    as_of = period.day if period else None
    choose_with = partial(choose, catalogue=catalogue_recipes(), as_of=as_of, look_up=look_up)
    choice = preferred_choice(choose_with, spec, options.host, options.python, project, pins, notes)
    if choice.runs == "no" or not choice.python:
        raise _nothing_runs(choice, options)
    dated = [f"Unpinned packages are those of {period.day}, {period.why}."] if period else []
    draft = Draft(
        framework=choice.requirement,
        python=choice.python,
        cuda=choice.cuda or NO_CUDA,
        cudnn=choice.cudnn,
        gpus=_gpu_names(options.host) if choice.cuda else (),
        index=_index(choice, project, private_index),
        as_of=as_of,
        files=project.files,
        reasons=(*choice.reasons, *dated),
    )
    if choice.index_folder and not plan(_as_recipe(draft), look_up).index:
        # conda-forge has a build with the same versions, which did not suit this GPU.
        draft = replace(draft, index=f"{torch_index().value}/{choice.index_folder}")
    if options.project:
        stack = plan(_as_recipe(draft), look_up)
        with reporter.stage("trying the requirements"):
            draft = _with_packages(draft, project, stack, solvers_for, builder, links, notes)
        _note_lost_hashes(hashed, draft, notes)
    return replace(
        draft,
        changes=tuple(dict.fromkeys(notes.changes)),
        left_out=tuple(dict.fromkeys(notes.left_out)),
        warnings=tuple(dict.fromkeys(notes.warnings)),
    )


def _gpu_names(host: Host) -> tuple[str, ...]:
    """Returns the GPUs as a recipe names them. If one is unknown, the recipe should serve all."""
    names: list[str | None] = []
    for gpu in host.gpus:
        is_model = re.fullmatch(r"[\w -]+", gpu.name, re.ASCII) and find_gpu(gpu.name) == gpu
        names += [gpu.name] if is_model and gpu.capability else gpu.capabilities
    return tuple(dict.fromkeys(filter(None, names))) if all(names) else ()


def _nothing_runs(choice: Choice, options: DraftOptions) -> StackbuildError:
    hints = list(choice.alternatives)
    if options.project:
        hints.append("To use another release with this project, name it before --from.")
    return StackbuildError(
        "nothing-runs",
        "No recipe was written, as no stack would run. " + " ".join(choice.reasons),
        "\n".join(hints) or "Try another release, or --gpu none.",
    )


def _private_index(project: Project) -> str | None:
    if len(project.indexes) > 1:
        raise source_error(
            f"The project names the indexes {join_sorted(project.indexes)},"
            " and a recipe takes one.",
            "Keep one, and give the packages of the others by their wheels' addresses.",
        )
    return next(iter(project.indexes), None)


def _index(choice: Choice, project: Project, private: str | None) -> str | None:
    """Returns the recipe's `index:`, which leaves out PyTorch's own since that is a setting."""
    if choice.source != "index":
        return private
    if private:
        others = ["Name another release before --from.", *choice.alternatives]
        raise source_error(
            f"The project has the index {private}, {choice.requirement} needs PyTorch's own, and"
            " a recipe takes one.",
            " ".join([*others, "Or give that index's packages by their wheels' addresses."]),
        )
    if choice.index_folder and project.torch_index and not is_pytorch_index(project.torch_index):
        return f"{project.torch_index}/{choice.index_folder}"
    return None


def _note_lost_hashes(hashed: list[Dependency], draft: Draft, notes: Notes) -> None:
    kept = {requirement.name for requirement in draft.pip if requirement.hashes}
    omitted = {entry.what for entry in notes.left_out}
    lost = {x.name for x in hashed if x.name not in kept and not omitted & {x.name, str(x)}}
    if lost:
        notes.warnings.append(
            f"The project's hashes for {join_sorted(lost)} are left out,"
            " as the stack gets other files."
        )


def _as_recipe(draft: Draft) -> Recipe:
    return Recipe(
        name="draft",
        path=Path(),
        framework=draft.framework,
        python=draft.python,
        cuda=draft.cuda,
        cudnn=draft.cudnn,
        as_of=draft.as_of,
        index=draft.index,
    )


def _with_packages(
    draft: Draft,
    project: Project,
    stack: Stack,
    solvers_for: Callable[[str | None], Solvers],
    builder: WheelBuilder,
    links: FindLinks,
    notes: Notes,
) -> Draft:
    constraints = [dep for dep in project.constraints if marker_holds(dep, stack.python)]
    from_source = {source.name for source in project.sources}
    deps = [dep for dep in project.deps if marker_holds(dep, stack.python)]
    for dep in project.deps:
        if all(dep.name != other.name for other in deps):
            notes.omit(dep.name, "its marker is for another system or Python")
    combined = {dep.name: dep for dep in combine_by_name(deps, constraints)}
    for dep in deps:
        if dep.name in from_source:
            notes.omit(dep, "the project gives an address for it too")
        elif contradicts(dep, combined[dep.name]):
            notes.omit(dep, "another line pins a different version")
    deps = [dep for dep in combined.values() if dep.name not in from_source]
    wanted = without_framework(deps, stack, notes)
    others = [dep for dep in wanted if dep.name != stack.distribution]
    linked = links.requirements_for(others, stack.python, notes)
    linked = [file for file in linked if file.name not in from_source]
    pip = [dep for dep in wanted if not links.has(dep.name)]
    conda, solution = project.conda, Solution()
    try:
        with solvers_for(stack.index) as solvers:
            trial = Trial(stack, solvers, builder, notes)
            pip, conda, solution = trial.run(pip, conda, constraints)
    except StackbuildError as failure:
        notes.warnings.append(f"The requirements were not tried. {failure.message}")
        for constraint in constraints:
            if all(constraint.name != dep.name for dep in deps):
                notes.omit(constraint, "a constraint on a package that may not be needed")
    named = [PipRequirement(str(dep), dep.name, hashes=dep.hashes) for dep in pip]
    return replace(
        draft,
        pip=(*sorted(named, key=lambda line: line.text), *project.sources, *linked),
        conda=conda,
        apt=apt_for([*(dep.name for dep in pip), *solution]),
    )
