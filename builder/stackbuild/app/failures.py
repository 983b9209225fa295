"""Adds the likeliest cause to the error of a build step or a source package."""

from collections.abc import Iterator
from contextlib import contextmanager

from stackbuild.base.errors import StackbuildError

_WITH_OUTPUT = ("docker-build-failed", "step-failed", "needs-compiler")


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except StackbuildError as error:
        if error.code in _WITH_OUTPUT:
            from stackbuild.doctor.diagnosis.stacks import explain_in_stack  # Slow to load.

            for found in explain_in_stack(error.message)[:1]:
                explanation = f"{found.cause}: {found.summary}\n{found.fix}\n"
                error.hint = explanation + error.hint.removeprefix(explanation)
        raise
