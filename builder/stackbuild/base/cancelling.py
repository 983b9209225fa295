"""Tells a worker thread that its pool has been cancelled. Other threads are not affected."""

import threading
from dataclasses import dataclass

_thread = threading.local()


@dataclass
class Scope:
    """The jobs of one pool. A pool that a job starts is cancelled along with that job."""

    parent: "Scope | None" = None
    _cancelled: bool = False

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled or bool(self.parent and self.parent.is_cancelled)

    def cancel(self) -> None:
        self._cancelled = True

    def adopt_thread(self) -> None:
        _thread.scope = self


def current_scope() -> Scope:
    """Returns the calling thread's scope. A thread outside any pool is never cancelled."""
    return getattr(_thread, "scope", None) or Scope()


def stop_if_cancelled() -> None:
    if current_scope().is_cancelled:
        from concurrent.futures import CancelledError  # It brings logging in.

        raise CancelledError
