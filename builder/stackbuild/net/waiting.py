"""Waiting for a server in a way that Ctrl-C can end, whichever thread waits."""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

import requests

from stackbuild.base.workers import (
    POLL_SECONDS,
    CancelScope,
    current_scope,
    stop_if_cancelled,
    wait_for,
)


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    stop_if_cancelled()
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, POLL_SECONDS))
        stop_if_cancelled()


def response_to(send: Callable[[], requests.Response]) -> requests.Response:
    """Nothing can break into a name lookup or a handshake, so a thread is left behind in it."""
    stop_if_cancelled()
    outcome: Future[requests.Response] = Future()
    threading.Thread(target=_attend, args=(send, [outcome], current_scope()), daemon=True).start()
    return wait_for(outcome)


def _attend(
    send: Callable[[], requests.Response],
    outcome: list[Future[requests.Response]],
    scope: CancelScope,
) -> None:
    """Stays while the body is read, to wake its reader. It must not keep the response alive."""
    scope.adopt_thread()  # An upload's body is read on this thread.
    try:
        response = send()
    except BaseException as error:
        outcome.pop().set_exception(error)
        return
    body = weakref.ref(response.raw)
    outcome.pop().set_result(response)
    del response
    while not scope.is_cancelled and not getattr(body(), "closed", True):
        time.sleep(POLL_SECONDS)
    if scope.is_cancelled and (raw := body()):
        with suppress(OSError, RuntimeError, ValueError):  # It has ended by itself.
            raw.shutdown()
