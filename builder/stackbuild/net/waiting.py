"""Waiting for a server in a way that Ctrl-C can end, whichever thread waits."""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress

import requests

from stackbuild.progress import Reporter

_POLL_SECONDS = 0.1


def sleep(seconds: float, reporter: Reporter) -> None:
    end = time.monotonic() + seconds
    while not reporter.cancelled:
        if (left := end - time.monotonic()) <= 0:
            return
        time.sleep(min(left, _POLL_SECONDS))
    raise CancelledError


def response_to(send: Callable[[], requests.Response], reporter: Reporter) -> requests.Response:
    """Nothing can break into a name lookup or a handshake, so a thread is left behind in it."""
    if reporter.cancelled:
        raise CancelledError
    outcome: Future[requests.Response] = Future()
    threading.Thread(target=_attend, args=(send, [outcome], reporter), daemon=True).start()
    while not wait([outcome], _POLL_SECONDS).done:
        if reporter.cancelled:
            raise CancelledError
    return outcome.result()


def _attend(
    send: Callable[[], requests.Response],
    outcome: list[Future[requests.Response]],
    reporter: Reporter,
) -> None:
    """Stays while the body is read, to wake its reader. It must not keep the response alive."""
    try:
        response = send()
    except BaseException as error:
        outcome.pop().set_exception(error)
        return
    body = weakref.ref(response.raw)
    outcome.pop().set_result(response)
    del response
    while not reporter.cancelled and not getattr(body(), "closed", True):
        time.sleep(_POLL_SECONDS)
    if reporter.cancelled and (raw := body()):
        with suppress(OSError, RuntimeError, ValueError):  # It has ended by itself.
            raw.shutdown()
