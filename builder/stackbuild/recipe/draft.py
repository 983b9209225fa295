"""A recipe that is still to be written, with the reasons that go into its comments."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from stackbuild.model.recipe import PipRequirement


@dataclass(frozen=True)
class LeftOut:
    what: str
    why: str


@dataclass(frozen=True)
class Draft:
    framework: str
    python: str
    cuda: str
    """A version, or `NO_CUDA`."""
    cudnn: str | None = None
    index: str | None = None
    as_of: date | None = None
    pip: tuple[PipRequirement, ...] = ()
    conda: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    """The project's files that it was made from."""
    reasons: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    """Where it departs from those files, and why."""
    left_out: tuple[LeftOut, ...] = ()
    warnings: tuple[str, ...] = ()

    def omissions(self) -> list[str]:
        """A sentence for each reason, since an export has dozens of packages with the same one."""
        by_reason: dict[str, list[str]] = {}
        for entry in self.left_out:
            by_reason.setdefault(entry.why, []).append(entry.what)
        return [f"{', '.join(names)}: {why}." for why, names in by_reason.items()]
