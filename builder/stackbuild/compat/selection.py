"""Narrow the options down to the one that a recipe means."""

from dataclasses import dataclass

from stackbuild.base.settings import read_setting
from stackbuild.base.versions import in_ranges, versions_match
from stackbuild.compat import refusals
from stackbuild.compat.frameworks import Build, Framework, find_framework
from stackbuild.compat.options import Option, options_of
from stackbuild.compat.pythons import default_python
from stackbuild.compat.releases import LookUp, matching_releases, up_to_date
from stackbuild.compat.spec import Spec, parse_spec
from stackbuild.compat.torch_index import torch_index
from stackbuild.model.recipe import NO_CUDA, Recipe


@dataclass(frozen=True)
class Selection:
    framework: Framework
    option: Option
    python: str
    cudnn: str | None
    index: str | None
    """The extra wheel index: the recipe's, or the framework's own for a build from there."""


def select(recipe: Recipe, look_up: LookUp | None = None) -> Selection:
    spec = up_to_date(parse_spec(recipe.framework), look_up)
    cuda = cuda_asked(spec, recipe.cuda)
    every = options_of(spec.framework, matching_releases(spec, recipe.as_of), recipe.as_of)

    on_cuda = [option for option in every if has_cuda(option, cuda)]
    if not on_cuda:
        raise refusals.no_cuda(spec.framework, every, cuda)
    options = on_cuda
    if python := recipe.python:
        options = [o for o in on_cuda if any(versions_match(python, own) for own in o.pythons)]
        if not options:
            raise refusals.no_python(spec.framework, on_cuda, python)
    if cudnn := recipe.cudnn:
        on_python, options = (
            options,
            [o for o in options if any(versions_match(cudnn, c) for c in o.cudnns)],
        )
        if not options:
            raise refusals.no_cudnn(spec.framework, on_python, cudnn)

    option = _best(options, spec, recipe, cuda)
    pythons = [own for own in option.pythons if not python or versions_match(python, own)]
    return Selection(
        framework=spec.framework,
        option=option,
        python=default_python(pythons, option.release.day),
        cudnn=next((own for own in option.cudnns if not cudnn or versions_match(cudnn, own)), None),
        index=recipe.index or own_index(option.build),
    )


def cuda_asked(spec: Spec, cuda: str | None) -> str | None:
    if spec.cuda and cuda and not versions_match(spec.cuda, cuda):
        raise refusals.two_cudas(spec, cuda)
    return max(cuda or "", spec.cuda or "", key=len) or None


def has_cuda(option: Option, cuda: str | None) -> bool:
    if option.cuda is None:
        return cuda == NO_CUDA
    return cuda is None or versions_match(cuda, option.cuda)


def _best(options: list[Option], spec: Spec, recipe: Recipe, cuda: str | None) -> Option:
    def rank(option: Option) -> tuple[bool, bool, bool]:
        build = option.build
        from_index = build.source == "index"
        # A recipe's index may be there for other packages, so only a tag says that it is meant.
        meant = spec.tagged or (recipe.index or "").rstrip("/").endswith(f"/{build.tag}")
        built_for_another = bool(cuda and build.cuda and not versions_match(cuda, build.cuda))
        # The public index is the last resort, which keeps the source of a recipe that needs none.
        is_last = is_on_public_index(build) and not recipe.index
        return is_last, built_for_another, is_last or not (from_index and meant)

    return min(options, key=rank)


def is_on_public_index(build: Build) -> bool:
    """Tells whether the build is from the framework's own index, and `torch-index` is not set."""
    return build.source == "index" and not read_setting("torch-index")


def own_index(build: Build) -> str | None:
    """Returns the address of the folder that has the build, if it is from the framework's index."""
    if build.source != "index":
        return None
    root = torch_index().value.rstrip("/")
    return root if root.endswith(f"/{build.tag}") else f"{root}/{build.folder or build.tag}"


def index_of_wheel(name: str, version: str) -> str | None:
    """Returns where the framework's own index keeps a locked wheel, such as torch 1.9.1+cu111."""
    public, _, tag = version.partition("+")
    if not (tag and (framework := find_framework(name))):
        return None
    builds = (b for b in framework.builds if b.source == "index" and b.tag == tag)
    known = next((build for build in builds if in_ranges(public, build.releases)), None)
    # A release that is newer than the facts is in the folder that its tag names.
    return own_index(known or Build(public, "index", name, "its tag", folder=tag))
