"""The ways in which an address fails, in words that a user can act on."""

import re
import ssl

import requests
import urllib3

from stackbuild.base.errors import StackbuildError
from stackbuild.base.masking import redact
from stackbuild.base.settings import describe_setting
from stackbuild.net.proxy import CHECK_NETWORK, NAME_AUTHORITY

BUSY = {408, 429, 500, 502, 503, 504}
LONGEST_PAUSE = 60.0
"""A server that asks for a longer one is not waited for."""
TRANSPORT_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)
SIGN_IN = "If this network has a sign-in page, open it in a browser first."

_ASKS_FOR_SIGN_IN = re.compile(r"<form|<script|http-equiv|(sign|log)[ -]?[io]n", re.IGNORECASE)


class FetchError(StackbuildError):
    """One address failed. Another mirror may still do."""

    wait: float | None = None
    """If the fault may pass, the least number of seconds to leave it."""

    def copy(self) -> "FetchError":
        """For another thread, whose handler may amend it."""
        twin = FetchError(self.code, self.message, self.hint)
        twin.wait = self.wait
        return twin


class InterruptedFetchError(FetchError):
    """The server began to answer and then stopped, so asking it again may help."""

    wait = 0

    def __init__(self, url: str) -> None:
        super().__init__("network", f"The transfer of {redact(url)} broke off.", CHECK_NETWORK)


class TrickleError(FetchError):
    """The server sends too little ever to finish, so it is not asked again."""

    def __init__(self, fact: str) -> None:
        super().__init__(
            "network", fact, f"Try again later, or use another mirror.\n{CHECK_NETWORK}"
        )


class StatusError(FetchError):
    def __init__(self, url: str, status: int, asked: float = 0) -> None:
        if status == 407:
            code, hint = "access-denied", f"Give the proxy's login in {describe_setting('proxy')}."
        elif status in (401, 403):
            code, hint = "access-denied", "Check your credentials, in the address or in ~/.netrc."
        elif status == 511:
            code, hint = "access-denied", SIGN_IN
        elif status in (404, 410):
            code, hint = "not-found", "Check the mirror's address."
        else:
            code, hint = "network", "Try again later, or use another mirror."
        super().__init__(code, f"{redact(url)} answered HTTP {status}.", hint)
        self.status = status
        self.wait = asked if status in BUSY and asked <= LONGEST_PAUSE else None


def of_one_mirror(error: StackbuildError) -> FetchError:
    """Raises `error` again unless the next mirror may do better."""
    if error.code == "insecure-mirror":
        return FetchError(error.code, error.message, error.hint)
    if not isinstance(error, FetchError):
        raise error
    return error


def every_mirror_failed(what: str, failures: list[FetchError], hint: str) -> FetchError:
    """One error for them all. It leads with the best mirror's, unless that just lacks the file."""
    lines = "".join(f"\n  {line}" for line in dict.fromkeys(f.message for f in failures))
    code = failures[0].code if failures else "not-found"
    if code != "not-found":
        hint = failures[0].hint
    error = FetchError(code, f"Cannot get {what}.{lines}", hint)
    error.wait = min((f.wait for f in failures if f.wait is not None), default=None)
    return error


def is_sign_in_page(text: str, project: str) -> bool:
    """For what came in place of a project's page, which would at least name the project."""
    name = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", project)))
    return not re.search(rf"{name}-\d", text, re.I) and bool(_ASKS_FOR_SIGN_IN.search(text))


def not_an_index(page: str) -> FetchError:
    hint = f"Check the index's address. {SIGN_IN}"
    return FetchError("bad-index", f"{redact(page)} is not an index page.", hint)


def malformed(url: str, fault: str) -> FetchError:
    """The malformed text itself is left out, as `redact` cannot find a password in it."""
    hint = f"Use another mirror, or contact the server's administrator. {SIGN_IN}"
    return FetchError("network", f"{redact(url)} {fault}.", hint)


def root_cause(error: BaseException) -> BaseException:
    """The system's own error, from under the layers that requests and urllib3 wrap it in."""
    while isinstance(error, TRANSPORT_ERRORS) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


def unreachable(server: str, error: Exception, proxy_origin: str | None) -> FetchError:
    """The library's own text is long, and quotes paths with tokens."""
    cause = root_cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        reason = cause.verify_message.rstrip(".")
        message = f"The certificate of {server} is not trusted: {reason}."
        return FetchError("network", message, NAME_AUTHORITY)
    if isinstance(cause, TimeoutError):
        reason = "it did not answer in time"
    elif isinstance(cause, ConnectionResetError):
        reason = "the connection was closed"
    elif refusal := re.match(r"Tunnel connection failed: (\d+)", str(cause)):
        reason = f"the proxy answered HTTP {refusal[1]}"
    else:
        reason = getattr(cause, "strerror", None) or type(cause).__name__
    route = ""
    if isinstance(error, requests.exceptions.ProxyError):
        route = f" through the proxy{f' from {proxy_origin}' if proxy_origin else ''}"
    return FetchError("network", f"Cannot reach {server}{route}: {reason}.", CHECK_NETWORK)
