"""Ask the package index about a release that is newer than the facts."""

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.compat.frameworks import Release
from stackbuild.compat.spec import ReleaseLookup, Spec


def release_look_up(settings: Settings, reporter: Reporter) -> ReleaseLookup:
    def look_up(spec: Spec) -> Release | None:
        # Imported here, since a known release is answered without the time that these take.
        from stackbuild.compat.newer import release_from_metadata
        from stackbuild.resolve.pypi.published import Publications

        newer = f"{spec.text} is newer than stackbuild's facts"
        reporter.note(f"{newer}: reading its package metadata.")
        try:
            return release_from_metadata(spec, Publications(settings, reporter).find)
        except StackbuildError as failure:
            message = f"{newer}, so it has to be looked up. {failure.message}"
            raise StackbuildError(failure.code, message, failure.hint) from None

    return look_up
