"""conda-forge's package lists, fetched again only when the mirror says that they changed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import zstandard
from rattler import Channel, SparseRepoData

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import scratch_path
from stackbuild.base.folders import CacheFolders
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import describe_setting
from stackbuild.net.cached_list import CachedList
from stackbuild.net.client import Client
from stackbuild.net.failures import (
    SIGN_IN,
    FetchError,
    StatusError,
    every_mirror_failed,
    of_one_mirror,
)
from stackbuild.net.mirrors import Mirrors, require_trusted
from stackbuild.net.pages import LARGEST_LIST, check_length

_SUBDIRS = ("linux-64", "noarch")


class PackageLists:
    """Each mirror's that answers, best first. None is fetched before it is needed."""

    def __init__(self, unopened: Iterator[list[SparseRepoData]]) -> None:
        self._unopened = unopened
        self._opened = [next(unopened)]

    def __iter__(self) -> Iterator[list[SparseRepoData]]:
        yield from self._opened
        for lists in self._unopened:
            self._opened.append(lists)
            yield lists


@contextmanager
def open_repodata(client: Client, mirrors: Mirrors, reporter: Reporter) -> Iterator[PackageLists]:
    with ExitStack() as cleanup:
        yield PackageLists(_of_each(mirrors.conda, client, reporter, cleanup))


def _of_each(
    mirrors: Sequence[str], client: Client, reporter: Reporter, cleanup: ExitStack
) -> Iterator[list[SparseRepoData]]:
    failures: dict[str, FetchError] = {}

    def turns() -> Iterator[tuple[str, bool]]:
        """A mirror is waited for only when no other serves."""
        yield from ((mirror, len(mirrors) == 1) for mirror in mirrors)
        for mirror, failure in list(failures.items()):
            if len(failures) == len(mirrors) > 1 and failure.wait is not None:
                yield mirror, True

    for mirror, patient in turns():
        try:
            require_trusted(mirror)
            lists = [
                _open(client, mirror, subdir, reporter, cleanup, patient) for subdir in _SUBDIRS
            ]
        except StackbuildError as failure:
            failures[mirror] = of_one_mirror(failure)
        else:
            failures.pop(mirror, None)
            yield lists
    if len(failures) == len(mirrors):
        hint = f"Name a full mirror in {describe_setting('conda-mirror')}."
        raise every_mirror_failed("conda-forge's package list", [*failures.values()], hint)


def _open(
    client: Client, mirror: str, subdir: str, reporter: Reporter, cleanup: ExitStack, patient: bool
) -> SparseRepoData:
    url = f"{mirror}/{subdir}/repodata.json"
    folder, label = (
        CacheFolders(client.settings.cache).repodata,
        f"conda-forge {subdir} package list",
    )
    packed, plain = (CachedList(client, folder, address) for address in (f"{url}.zst", url))

    def read() -> SparseRepoData:
        try:
            packed.refresh(label, reporter, patient=patient)
        except StatusError:
            path = plain.refresh(label, reporter, patient=patient)
        else:
            # The solver maps this copy into memory, so each run has its own.
            path = cleanup.enter_context(scratch_path(folder))
            with packed.path.open("rb") as source, path.open("wb") as target:
                for chunk in zstandard.ZstdDecompressor().read_to_iter(source):
                    target.write(chunk)
                    check_length(target.tell(), LARGEST_LIST, url)
        return cleanup.enter_context(SparseRepoData(Channel("conda-forge"), subdir, path))

    while True:
        was_cached = packed.is_cached() or plain.is_cached()
        try:
            return read()
        except (OSError, zstandard.ZstdError) as error:
            # Kept, a damaged copy or a sign-in page would pass for current from now on.
            packed.forget()
            plain.forget()
            if not was_cached:
                raise FetchError(
                    "bad-index",
                    f"Cannot read {redact(url)} as a package list: {error}.",
                    f"Check the mirror's address and the free space on this disk. {SIGN_IN}",
                ) from None
