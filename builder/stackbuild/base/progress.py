"""Lets any stage report its progress without printing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


def track_progress(chunks: Iterable[bytes], advance: Advance) -> Iterator[bytes]:
    for chunk in chunks:
        advance(len(chunk))
        yield chunk


class Reporter:
    """Receives progress from any thread and discards it. The command line's subclass shows it."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    def confirm(self, question: str) -> bool:
        """Asks the user a yes-or-no question. With nobody to ask, the answer is no."""
        return False

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Marks a timed step of a command."""
        yield

    @contextmanager
    def task(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        """Shows a long job's progress. Advancing it raises if the thread has been cancelled."""
        # Thread pools are slow to import, and `choose` needs none.
        from stackbuild.base.workers import stop_if_cancelled

        with self.bar(label, total_bytes) as advance_bar:

            def advance(byte_count: int) -> None:
                stop_if_cancelled()
                advance_bar(byte_count)

            advance(0)  # A job that was still queued must not start.
            yield advance

    @contextmanager
    def status(self, label: str) -> Iterator[Callable[[str], None]]:
        """Shows a long job whose progress is not in bytes. It yields a setter for that text."""
        yield lambda text: None

    @contextmanager
    def bar(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        yield lambda byte_count: None
