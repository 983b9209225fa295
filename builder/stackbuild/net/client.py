"""HTTP that gives up quickly on a dead network, and waits for one that has merely dropped."""

import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Setting, Settings, read_setting
from stackbuild.base.workers import current_scope
from stackbuild.net import proxy as link
from stackbuild.net import waiting
from stackbuild.net.failures import (
    BUSY,
    LONGEST_PAUSE,
    TRANSPORT_ERRORS,
    FetchError,
    InterruptedFetchError,
    StatusError,
    TrickleError,
    malformed,
    root_cause,
    unreachable,
)
from stackbuild.net.mirrors import require_trusted
from stackbuild.net.pages import in_memory
from stackbuild.net.session import Session

T = TypeVar("T")

CONNECT_SECONDS = 5.0
SILENCE_SECONDS = 30.0
RETRY_PAUSES = (0.25, 1.0, 3.0)
OUTAGE_PAUSE = 5.0

_RETRY_SECONDS = Setting("300")
_NOTICE_SECONDS = 20


class Client:
    """Safe to share between threads."""

    def __init__(self, settings: Settings, reporter: Reporter | None = None) -> None:
        self.settings = settings
        self._reporter = reporter or Reporter()
        self._local = threading.local()
        self._answered: set[str] = set()
        self._unreachable: dict[str, FetchError] = {}
        self._logins: dict[str, tuple[str, str]] = {}
        self._next_notice = 0.0

    @cached_property
    def _proxy(self) -> link.Proxy:
        return link.load_proxy()

    @property
    def session(self) -> requests.Session:
        """This thread's own: threads that share a trust store queue for their handshakes."""
        if self.settings.offline:
            raise StackbuildError(
                "offline", "This step needs the network.", "Run it again without --offline."
            )
        if not hasattr(self._local, "session"):
            timeouts = (CONNECT_SECONDS, SILENCE_SECONDS)
            self._local.session = Session(self._proxy, link.certificates(), timeouts, self._notice)
        session: requests.Session = self._local.session
        return session

    def fetch(self, url: str) -> bytes:
        return self.read(url, lambda response: in_memory(response).content)

    def read(
        self,
        url: str,
        consume: Callable[[requests.Response], T],
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """What `consume` makes of the response. It starts over if the transfer breaks off."""
        pauses = list(RETRY_PAUSES)
        while True:
            try:
                with self.open(url, headers) as response:
                    return consume(response)
            except InterruptedFetchError as failure:
                if not pauses:
                    raise
                self.pause(pauses.pop(0), failure.message)

    @contextmanager
    def open(
        self, url: str, headers: Mapping[str, str] | None = None
    ) -> Iterator[requests.Response]:
        """A successful response whose body is still to be read."""
        with (
            self.request("GET", url, headers=headers) as response,
            interruptible(url),
            self._giving_up_trickles(_server_of(url)),
        ):
            if not response.ok:
                raise StatusError(url, response.status_code, retry_after(response))
            yield response

    def request(self, method: str, url: str, **options: Any) -> requests.Response:
        """A response of any status, for a request that is safe to repeat."""
        server, parts = _server_of(url), urlsplit(url)
        if parts.username:  # An index's links to its own files leave the login out.
            self._logins[server] = (unquote(parts.username), unquote(parts.password or ""))
        options.setdefault("auth", self._logins.get(server))
        pauses = list(RETRY_PAUSES)
        # A server is given up once, for every file and thread.
        while not (failure := self._unreachable.get(server)):
            try:
                with self._giving_up_trickles(server):
                    response = self.session.request(method, url, stream=True, **options)
            except TRANSPORT_ERRORS as error:
                proxy = self._proxy.address
                failure = unreachable(server, error, proxy.origin if proxy else None)
                failure.wait = 0 if server in self._answered else None
                if not pauses or not self._worth_retrying(server, error, pauses):
                    self._unreachable[server] = failure
                    break
                reason = failure.message if server in self._answered else None
            else:
                self._answered.add(server)
                asked = retry_after(response)
                if response.status_code not in BUSY or not pauses or asked > LONGEST_PAUSE:
                    return response
                pauses[0] = max(pauses[0], asked)
                response.close()
                reason = f"{server} answered HTTP {response.status_code}."
            self.pause(pauses.pop(0), reason)
        raise failure.copy()

    def outwait(self, attempt: Callable[[], T], progress: Callable[[], int]) -> T:
        """Repeats `attempt` through faults that may pass, until `progress` has long stood still."""
        furthest, deadline = -1, 0.0
        while True:
            try:
                return attempt()
            except FetchError as failure:
                if failure.wait is None and not (failure.code == "network" and self._is_cut_off()):
                    raise
                if progress() > furthest:
                    furthest, deadline = progress(), time.monotonic() + int(retry_seconds().value)
                if (left := deadline - time.monotonic()) <= 0:
                    raise
                reason = failure.message.replace("\n  ", " ")
                self.pause(max(failure.wait or 0, OUTAGE_PAUSE), reason, f" for up to {left:.0f} s")
                self._unreachable.clear()

    def pause(self, seconds: float, reason: str | None, how_long: str = "") -> None:
        """Waits before another try, and says why."""
        if reason:
            self._notice(f"{reason} Retrying{how_long}.")
        waiting.sleep(seconds)

    def _notice(self, message: str) -> None:
        """Many threads meet one outage, so few of them tell of it."""
        now = time.monotonic()
        if now >= self._next_notice and not current_scope().is_cancelled:
            self._next_notice = now + _NOTICE_SECONDS
            self._reporter.note(message)

    @contextmanager
    def _giving_up_trickles(self, server: str) -> Iterator[None]:
        """Sends every other file straight to the next mirror, once one has trickled."""
        try:
            yield
        except TrickleError as failure:
            self._unreachable[server] = failure.copy()
            raise

    def _is_cut_off(self) -> bool:
        """Tells a link that has just dropped from a server that it never reaches."""
        for server in (answered := self._answered.copy()):
            with suppress(*TRANSPORT_ERRORS):
                with suppress(FetchError):  # Even a bad answer shows that the link is up.
                    self.session.head(server, timeout=CONNECT_SECONDS).close()
                return False
        return bool(answered)

    def _worth_retrying(self, server: str, error: Exception, pauses: list[float]) -> bool:
        """Patience is for servers that have answered before. Others get one quick second try."""
        if server in self._answered:
            return True
        is_first_try = len(pauses) == len(RETRY_PAUSES)
        return is_first_try and not isinstance(root_cause(error), TimeoutError | ssl.SSLError)


def _server_of(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise malformed("A server", "gave a malformed address") from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def retry_seconds() -> Setting:
    found = read_setting("retry-seconds") or _RETRY_SECONDS
    if not (found.value.isdecimal() and len(found.value) < 10):
        message = f"{found.origin} is not a whole number of seconds."
        raise InputError("bad-settings", message, "Write it like 300.")
    return found


@contextmanager
def interruptible(url: str) -> Iterator[None]:
    """Around the sending or the reading of a body."""
    try:
        yield
    except TRANSPORT_ERRORS:
        raise InterruptedFetchError(url) from None


def retry_after(response: requests.Response) -> float:
    """The seconds for which the server asks to be left alone."""
    try:
        return urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0


def require_trusted_route(response: requests.Response) -> None:
    """A trusted address may redirect to one that is not."""
    for hop in (*response.history, response):
        require_trusted(hop.url)
