"""Asks the package index about a framework release that is newer than stackbuild's facts."""

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.compat.frameworks import Release
from stackbuild.compat.spec import ReleaseLookup, Spec


def release_look_up(settings: Settings, reporter: Reporter) -> ReleaseLookup:
    def look_up(spec: Spec) -> Release | None:
        # Imported late, since `choose` needs none of these for a known release.
        from stackbuild.compat.newer import release_from_metadata
        from stackbuild.net.client import Client
        from stackbuild.resolve.pypi.published import PublishedReleases
        from stackbuild.resolve.solvers import Solvers

        newer = f"{spec.text} is newer than stackbuild's facts"
        reporter.note(f"{newer}: reading its package metadata.")
        try:
            published = PublishedReleases(Solvers(Client(settings, reporter)))
            return release_from_metadata(spec, published.find)
        except StackbuildError as failure:
            message = f"{newer}, so it has to be looked up. {failure.message}"
            raise StackbuildError(failure.code, message, failure.hint) from None

    return look_up
