"""Worker threads: they stop together, and leave no memory behind."""

import ctypes
import gc
import os
import platform
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import TypeVar

from stackbuild.base.cancelling import Scope, current_scope, stop_if_cancelled

CORES = min(os.cpu_count() or 1, 6)
"""Capped, since each busy thread holds buffers and memory should not grow with the machine."""

POLL_SECONDS = 0.1

_M_ARENA_MAX = -8

T = TypeVar("T")
R = TypeVar("R")

_shared = ThreadPoolExecutor(CORES)


@contextmanager
def stopping_together(threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose jobs all stop when the block ends in an error, or in Ctrl-C."""
    scope = Scope(current_scope())
    pool = ThreadPoolExecutor(max(threads, 1), initializer=scope.adopt_thread)
    try:
        yield pool
    except BaseException:
        scope.cancel()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def run_all(jobs: Sequence[Callable[[], T]], threads: int) -> list[T]:
    """The jobs' results, in order. The first failure, or Ctrl-C, stops the rest at once."""
    with stopping_together(threads) as pool:
        futures = [pool.submit(job) for job in jobs]
        pending = set(futures)
        while pending:
            # With a timeout, as Windows delivers no Ctrl-C during an endless wait.
            done, pending = wait(pending, timeout=0.5, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
        return [future.result() for future in futures]


def result_of(future: Future[T]) -> T:
    """Waits for work that runs outside the caller's pool, unless that pool is cancelled."""
    while not future.done():
        stop_if_cancelled()
        with suppress(Exception):  # The time is up, or `result` below raises it again.
            future.result(POLL_SECONDS)
    return future.result()


def in_order(work: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """`map` on every core, a few items ahead. All callers share one thread for each core."""
    ahead: deque[Future[R]] = deque()
    try:
        for item in items:
            ahead.append(_shared.submit(work, item))
            if len(ahead) > CORES + 1:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        for future in ahead:
            future.cancel()


def share_one_heap() -> None:
    """glibc gives each thread a heap and never shrinks it, which holds 100 MB after a build."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
