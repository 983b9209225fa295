"""What pip inside the stack is held to, so that a later install cannot break the framework."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from packaging.version import Version

from stackbuild.model.stack import Stack


def pip_constraints(stack: Stack, installed: Mapping[str, Version]) -> tuple[str, ...]:
    constraints = set(stack.known_breaks)
    # A rival that is installed is our stand-in, whose version no index has.
    exact = (stack.distribution, *stack.pinned, *stack.rivals)
    for name, version in installed.items():
        if any(fnmatchcase(name, pattern) for pattern in exact):
            constraints.add(f"{name}=={version}")
        elif name in stack.fragile:
            constraints.add(f"{name}=={version.major}.{version.minor}.*")
    constraints.update(f"{rival}<0" for rival in stack.rivals if rival not in installed)
    return tuple(sorted(constraints))
