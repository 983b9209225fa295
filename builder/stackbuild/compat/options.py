"""Every way in which a release can be installed."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta

from stackbuild.compat.cuda import cuda_choices, cudnn_choices
from stackbuild.compat.frameworks import Build, Framework, Release

# Long enough for a release's siblings (keras, torchvision) to be out.
_PERIOD = timedelta(days=30)


@dataclass(frozen=True)
class Option:
    """A build of a release, on one CUDA that it works with. Python and cuDNN are still open."""

    release: Release
    build: Build
    cuda: str | None
    as_of: date

    @property
    def pythons(self) -> tuple[str, ...]:
        return self.build.pythons(self.release)

    @property
    def cudnns(self) -> list[str]:
        """Best first; empty for the CPU."""
        return cudnn_choices(self.build, self.cuda, self.as_of) if self.cuda else []


def options_of(
    framework: Framework, releases: Iterable[Release], as_of: date | None = None
) -> list[Option]:
    """In the order of the releases, and within one release best first."""
    options: list[Option] = []
    for release in releases:
        day = as_of or release.day + _PERIOD
        for build in framework.builds_of(release):
            if build.cuda is None:
                options.append(Option(release, build, None, day))
            else:
                on_each = (Option(release, build, cuda, day) for cuda in cuda_choices(build, day))
                options.extend(option for option in on_each if option.cudnns)
    return options
