"""Gets conda-forge's package lists, downloading them only when they have changed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import zstandard
from rattler import Channel, SparseRepoData

from stackbuild.base.files import scratch_path
from stackbuild.base.folders import CacheFolders
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import describe_setting
from stackbuild.net.cached_list import LARGEST_LIST, CachedList
from stackbuild.net.client import Client, check_length
from stackbuild.net.errors import SIGN_IN, FetchError, StatusError
from stackbuild.net.mirrors import Mirrors, require_trusted, try_mirrors

_SUBDIRS = ("linux-64", "noarch")


class PackageLists:
    """The lists of each working mirror, best first. Later mirrors are read only when needed."""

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
        yield PackageLists(_open_each(mirrors.conda, client, reporter, cleanup))


def _open_each(
    mirrors: Sequence[str], client: Client, reporter: Reporter, cleanup: ExitStack
) -> Iterator[list[SparseRepoData]]:
    """Yields each working mirror's lists. It waits for a mirror only if no other works."""

    def attempt(mirror: str, patient: bool) -> list[SparseRepoData]:
        require_trusted(mirror)
        return [_open(client, mirror, subdir, reporter, cleanup, patient) for subdir in _SUBDIRS]

    what = "conda-forge's package list"
    hint = f"Name a full mirror in {describe_setting('conda-mirror')}."
    try:
        yield from try_mirrors(mirrors, partial(attempt, patient=len(mirrors) == 1), what, hint)
    except FetchError as error:
        if len(mirrors) == 1 or error.wait is None:
            raise
        yield from try_mirrors(mirrors, partial(attempt, patient=True), what, hint)


def _open(
    client: Client, mirror: str, subdir: str, reporter: Reporter, cleanup: ExitStack, patient: bool
) -> SparseRepoData:
    url = f"{mirror}/{subdir}/repodata.json"
    folder = CacheFolders(client.settings.cache).repodata
    label = f"conda-forge {subdir} package list"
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
            # Otherwise a damaged copy or a sign-in page would count as up to date from now on.
            packed.invalidate()
            plain.invalidate()
            if not was_cached:
                raise FetchError(
                    "bad-index",
                    f"Cannot read {redact(url)} as a package list: {error}.",
                    f"Check the mirror's address and the free space on this disk. {SIGN_IN}",
                ) from None
