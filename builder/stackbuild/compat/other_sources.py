"""What to build instead when PyTorch's own wheel index cannot be reached."""

from collections.abc import Iterator

from stackbuild.base.settings import describe_setting
from stackbuild.base.versions import join_sorted, version_key
from stackbuild.compat.alternatives import by_distance
from stackbuild.compat.frameworks import Framework, load_framework
from stackbuild.compat.gpus import UNNAMED, Gpu, generations
from stackbuild.compat.host import Host
from stackbuild.compat.options import options_of
from stackbuild.compat.ranking import Candidate, ranked
from stackbuild.compat.selection import Selection
from stackbuild.compat.spec import parse_spec
from stackbuild.compat.verdict import facts_verdict
from stackbuild.compat.wording import described
from stackbuild.model.recipe import NO_CUDA, Recipe
from stackbuild.model.stack import Stack


def other_sources_hint(recipe: Recipe, stack: Stack) -> str:
    """Returns a hint with the nearest builds on PyPI or conda-forge, and how to get them."""
    if recipe.index:
        lines = ["Check the network, or name a mirror of that index in the recipe's `index:`."]
    else:
        lines = [f"Check the network, or name a mirror in {describe_setting('torch-index')}."]
    if not any("+" in requirement for requirement in stack.pip):
        return f"{lines[0]}\nThe framework does not come from there, so try without `index:`."
    found = list(_elsewhere(load_framework(stack.framework), stack))
    in_time = (
        x.chosen for x in found if not recipe.as_of or x.chosen.option.release.day <= recipe.as_of
    )
    if nearest := next(in_time, None):
        lines.append(f"Or use {described(nearest)}: {_edits(recipe, nearest)}.")
    if entry := next((x.catalogue for x in found if x.catalogue), None):
        lines.append(f"Or use the catalogue's nearest stack: `stackbuild build {entry}`.")
    return "\n".join(lines)


def _elsewhere(framework: Framework, stack: Stack) -> Iterator[Candidate]:
    """Yields the builds that need no index and serve the stack's newest GPU, nearest first."""
    spec = parse_spec(framework.name)
    host = Host((_newest_gpu(framework, stack),)) if stack.cuda else Host()
    start = [r for r in framework.releases if version_key(r.version) <= version_key(stack.version)][
        -1
    ]
    for releases in by_distance(start, framework.releases):
        options = [o for o in options_of(framework, releases) if o.build.source != "index"]
        like = [option for option in options if bool(option.cuda) == bool(stack.cuda)]
        # A CUDA build also runs on the CPU.
        usable = like if stack.cuda else like or options
        for python in (stack.python, None):  # With None, it is the Python of a catalogue entry.
            yield from (x for x in ranked(spec, usable, host, python) if x.runs != "no")


def _newest_gpu(framework: Framework, stack: Stack) -> Gpu:
    """Returns the newest GPU that the index's build serves, often the reason for choosing it."""
    releases = [release for release in framework.releases if release.version == stack.version]
    for option in options_of(framework, releases):
        if (option.build.source, option.cuda) == ("index", stack.cuda):
            chosen = Selection(framework, option, stack.python, stack.cudnn, stack.index)
            for generation in generations()[::-1]:
                if facts_verdict(chosen, generation.capability) == "native":
                    return Gpu(generation.name, generation.capability)
    return UNNAMED


def _edits(recipe: Recipe, chosen: Selection) -> str:
    """Returns the changes that make the recipe select `chosen`."""
    framework, option = chosen.framework, chosen.option
    edits = [
        f"in the recipe, set `framework: {framework.name}=={option.release.version}`,"
        f" `python: {chosen.python}` and `cuda: {option.cuda or NO_CUDA}`"
    ]
    if keys := [f"`{key}:`" for key in ("cudnn", "index") if getattr(recipe, key)]:
        edits.append(f"remove {join_sorted(keys)}")
    companions = {x.name for x in recipe.pip if x.name and x.name in framework.companions}
    # conda-forge has torchvision for each of its builds, and the others only for some.
    lacking = companions - {"torchvision"} if option.build.source == "conda-forge" else set()
    if companions - lacking:
        edits.append(f"list {join_sorted(companions - lacking)} without a version")
    if lacking:
        edits.append(f"remove {join_sorted(lacking)}")
    return "; ".join(edits)
