"""Choose the wheels on PyPI's next mirror when one falls short. One supplies the whole answer.

Mixing them would let a stranger's project on a public mirror stand in for a private one.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import TypeVar

from stackbuild.errors import StackbuildError
from stackbuild.lock.indexes import Indexes
from stackbuild.lock.model import LockedFile
from stackbuild.net.mirrors import redact
from stackbuild.progress import Reporter

T = TypeVar("T")
Answer = tuple[T, tuple[LockedFile, ...]]
"""It ends with the wheels."""

_SHORTFALLS = (
    *("conflict", "unknown-pip-package", "unknown-version"),
    *("network", "not-found", "no-upload-dates"),
)


def on_any_mirror(
    solve: Callable[[Indexes], Answer[T]], best: Indexes, named: Collection[str], reporter: Reporter
) -> Answer[T]:
    """`named` are the recipe's projects. If no mirror serves, the error is the best one's."""
    try:
        return solve(best)
    except StackbuildError as shortfall:
        for other in best.later() if shortfall.code in _SHORTFALLS else ():
            with suppress(StackbuildError):
                # Before solving too, since that may run a source package's code.
                if not _hold_the_same(best, other, named, reporter):
                    continue
                answer = solve(other)
                brought = {wheel.name for wheel in answer[1] if wheel.source == "pypi"}
                if _hold_the_same(best, other, brought.difference(named), reporter):
                    reason = shortfall.message.partition("\n")[0].rstrip(":.")
                    reporter.warn(
                        f"Locked through {redact(other.pypi)}. On {redact(best.pypi)}: {reason}."
                    )
                    return answer
        raise


def _hold_the_same(
    best: Indexes, other: Indexes, projects: Iterable[str], reporter: Reporter
) -> bool:
    """Whether each of these that `best` has shares a file with its namesake on `other`."""
    for project in sorted(projects):
        own = best.hashes_of(project)
        if own and not (own - {None}) & other.hashes_of(project):
            reporter.warn(
                f"{redact(other.pypi)} is not used, as it has no file of the {project}"
                f" on {redact(best.pypi)}."
            )
            return False
    return True
