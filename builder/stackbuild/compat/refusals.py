"""Why a combination cannot be had, and what can. Each takes the options left before the step."""

from collections.abc import Sequence

from stackbuild.base.errors import InputError
from stackbuild.base.versions import join_sorted, major, minor, version_key, versions_match
from stackbuild.compat.cuda import known_toolkit, missing_sonames
from stackbuild.compat.frameworks import Framework
from stackbuild.compat.options import Option
from stackbuild.compat.spec import Spec
from stackbuild.model.recipe import NO_CUDA


def two_cudas(spec: Spec, cuda: str) -> InputError:
    means = "a CPU build" if spec.cuda == NO_CUDA else f"CUDA {spec.cuda}"
    return InputError(
        "incompatible-cuda",
        f"{spec.text} means {means}, but cuda is {cuda}.",
        f"Leave cuda out, or name the framework as plain {spec.framework.name} with its version.",
    )


def no_cuda(framework: Framework, options: Sequence[Option], cuda: str | None) -> InputError:
    subject = _subject(framework, options)
    cudas = [option.cuda for option in options if option.cuda]
    if cuda == NO_CUDA:
        hint = "Leave cuda out: a CUDA build runs on the CPU too."
        return InputError("incompatible-cuda", f"{subject} has no CPU build.", hint)
    if cuda is None or not cudas:
        hint = f"Set cuda to {NO_CUDA}, or ask for another release."
        return InputError("incompatible-cuda", f"{subject} has no CUDA build on offer.", hint)

    message = f"{subject} is not available for CUDA {cuda}."
    build = next(option.build for option in options if option.cuda)
    if build.cuda_from != "itself" and _one_minor(options) and known_toolkit(minor(cuda)):
        if missing := missing_sonames(build, minor(cuda)):
            message = (
                f"{subject} cannot run on CUDA {cuda}, which lacks {', '.join(missing)}: "
                f"it was built for CUDA {build.cuda}."
            )
        elif build.cuda_from == "conda-forge":
            message += " No such toolkit with a suitable cuDNN is known on conda-forge."
        elif version_key(cuda) > version_key(cudas[0]):
            message += f" Its wheels were not out by as-of {options[0].as_of}."
    return InputError(
        "incompatible-cuda",
        f"{message} It can have CUDA {join_sorted(cudas)}.",
        "Set cuda to one of those, or leave it out to have it chosen.",
    )


def no_python(framework: Framework, options: Sequence[Option], python: str) -> InputError:
    pythons = [own for option in options for own in option.pythons]
    hint = "Set python to one of those, or leave it out to have it chosen."
    others = [
        release.version
        for release in framework.releases
        for build in framework.builds_of(release)
        if any(versions_match(python, own) for own in build.pythons(release))
    ]
    if others and not {option.release.version for option in options} & set(others):
        hint += f" Python {python} goes with {framework.title} {others[0]} to {others[-1]}."
    return InputError(
        "incompatible-python",
        f"{_subject(framework, options)}{_on(options)} is not available for Python {python}. "
        f"It can have Python {join_sorted(pythons)}.",
        hint,
    )


def no_cudnn(framework: Framework, options: Sequence[Option], cudnn: str) -> InputError:
    build = options[0].build
    if build.cudnn is None:
        message = f"cudnn is {cudnn}, but a CPU stack has no cuDNN."
        return InputError("incompatible-cudnn", message, "Leave cudnn out.")
    if not _one_minor(options):
        why = ""
    elif build.cuda_from == "itself":
        why = ": it brings its own"
    elif major(cudnn) != major(build.cudnn) or version_key(cudnn) < version_key(build.cudnn):
        why = f": it needs {build.cudnn} or a later {major(build.cudnn)}.x"
    elif build.cuda_from == "wheels":
        why = f": PyPI had none by as-of {options[0].as_of}"
    else:
        why = ": none is known on conda-forge"
    cudnns = [own for option in options for own in option.cudnns]
    return InputError(
        "incompatible-cudnn",
        f"{_subject(framework, options)}{_on(options)} cannot have cuDNN {cudnn}{why}. "
        f"It can have cuDNN {join_sorted(cudnns)}.",
        "Set cudnn to one of those, or leave it out to have it chosen.",
    )


def _subject(framework: Framework, options: Sequence[Option]) -> str:
    newest, oldest = options[0].release.version, options[-1].release.version
    if newest == oldest:
        return f"{framework.title} {newest}"
    if _one_minor(options):
        return f"{framework.title} {minor(newest)}"
    return f"{framework.title} {minor(oldest)} to {minor(newest)}"


def _on(options: Sequence[Option]) -> str:
    cuda, *others = {option.cuda for option in options}
    return "" if others else f" on CUDA {cuda}" if cuda else " on the CPU"


def _one_minor(options: Sequence[Option]) -> bool:
    return minor(options[0].release.version) == minor(options[-1].release.version)
