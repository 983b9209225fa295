"""How a stage tells the user what it is doing, without printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Reporter:
    """Hears progress, from any thread. This one drops it; the command line's shows it."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A timed step of a command."""
        yield

    @contextmanager
    def task(self, label: str, total_bytes: int | None) -> Iterator[Advance]:
        """A progress bar. Advancing it is also where a worker thread learns of Ctrl-C."""
        yield lambda byte_count: None
