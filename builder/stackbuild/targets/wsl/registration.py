"""Adding a distro to WSL, whole or not at all, and taking one away."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.versions import version_key
from stackbuild.targets.wsl.exe import START_SECONDS, Wsl
from stackbuild.targets.wsl.failures import WSL_FOR_FILES, known
from stackbuild.targets.wsl.installed import find
from stackbuild.targets.wsl.locations import Location

# WSL refused before it made anything, so whatever has the name or the folder is somebody else's.
_REFUSALS = ("distro-exists", "distro-busy", "location-taken")
_NOT_AN_ARCHIVE = b"stackbuild checks that WSL 2 starts.\n" * 32


@dataclass(frozen=True)
class Registrar:
    wsl: Wsl
    release: tuple[int, ...]
    reporter: Reporter

    def check_free(self, name: str, location: Location) -> None:
        if other := find(self.wsl, name):
            error = known("distro-exists", name=other.name)
            error.hint = (
                "Give another --name. If it holds a stack, `stackbuild wsl update` changes that "
                "and keeps your files."
            )
            raise error
        location.check_empty()

    def rehearse(self, location: Location) -> None:
        """Import what is no archive. To find that out, WSL must make a disk there and boot.

        Nothing else tells by a code, and before a download, whether virtualisation works.
        """
        name = f"stackbuild-check-{uuid.uuid4().hex[:8]}"
        try:
            self._import(name, location, [_NOT_AN_ARCHIVE], START_SECONDS)
        except StackbuildError as error:
            # Releases differ in what they call a bad archive, so only a known cause refuses.
            if error.code not in ("import-failed", "wsl-failed"):
                raise
        else:
            unregister(self.wsl, name)

    def register(self, name: str, location: Location, chunks: Iterable[bytes]) -> None:
        """Streaming is safe: the archive is one gzip member, so WSL notices if it ends early."""
        self._import(name, location, chunks, None)

    def _import(
        self, name: str, location: Location, chunks: Iterable[bytes], seconds: float | None
    ) -> None:
        folder = str(location.windows)
        if self.release >= version_key(WSL_FOR_FILES):  # Only this way does the first-run step run.
            verb = ["--install", "--from-file", "-", "--name", name, "--location", folder]
            verb.append("--no-launch")
        else:
            verb = ["--import", name, folder, "-"]
        argv = [self.wsl.program, *verb, "--version", "2"]  # The user's default may be WSL 1.
        location.check_empty()
        with location.made():
            try:
                self.wsl.check(self.wsl.feed(argv, chunks, seconds), name)
            except BaseException as error:
                if not (isinstance(error, StackbuildError) and error.code in _REFUSALS):
                    self._take_back(name, location)
                raise

    def _take_back(self, name: str, location: Location) -> None:
        """WSL undoes a failed import itself, unless it was cut short too."""
        if not location.has_disk():  # The folder was empty, so a disk there is this import's.
            return
        try:
            unregister(self.wsl, name)
        except StackbuildError as error:
            if error.code != "no-distro":
                self.reporter.warn(
                    f"The unfinished {name} could not be removed: {error.message} "
                    f"If it stays in `wsl --list`, run `wsl --unregister {name}`."
                )


def unregister(wsl: Wsl, name: str) -> None:
    """This deletes the distro's disk, and asks nobody."""
    wsl.check(wsl.ask("--unregister", name, seconds=START_SECONDS), name)
