"""Reading a registry's short answers, and putting its refusals into words."""

import json
from urllib.parse import urlsplit

import requests

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import CHUNK
from stackbuild.base.masking import redact
from stackbuild.model.manifest import DOCUMENT_LIMIT
from stackbuild.net.client import interruptible, retry_after
from stackbuild.net.failures import BUSY

_LONGEST_REASON = 200


def body_of(response: requests.Response) -> bytes:
    body = b""
    with interruptible(response.url):
        for chunk in response.iter_content(CHUNK):
            body += chunk
            if len(body) > DOCUMENT_LIMIT:
                raise StackbuildError(
                    "bad-image",
                    f"{redact(response.url)} is over the limit of {DOCUMENT_LIMIT >> 20} MiB.",
                    "Check that this is the image you meant.",
                )
    return body


def refusal(response: requests.Response, what: str) -> StackbuildError:
    status, host = response.status_code, urlsplit(response.url).netloc.rpartition("@")[2]
    message = f"{host} answered HTTP {status} for {what}{_reason(response)}."
    if status == 429:
        when = f"in {wait:.0f} s" if (wait := retry_after(response)) else "later"
        hint = f"Try again {when}. Registries allow more to those who log in."
        return StackbuildError("rate-limited", message, hint)
    if status in BUSY:
        return StackbuildError("network", message, "Try again later. Finished layers are kept.")
    if status == 413:
        hint = "The registry, or a proxy before it, limits a layer's size. Ask its keeper."
    else:
        hint = "Check the reference. If it is right, tell the registry's keeper."
    return StackbuildError("registry-failed", message, hint)


def _reason(response: requests.Response) -> str:
    try:
        text = json.loads(body_of(response))["errors"][0]["message"]
        return ": " + redact("".join(filter(str.isprintable, text)))[:_LONGEST_REASON].rstrip(".")
    except (StackbuildError, ValueError, LookupError, TypeError, RecursionError):
        return ""
