"""What the clients of HTTP share. A login or a header may be a secret, so no message quotes one."""

import base64
import re
import ssl
import urllib.request
from collections.abc import Collection, Mapping
from contextlib import suppress
from urllib.error import URLError
from urllib.parse import SplitResult, unquote, urlsplit

from .protocol import StreamError


def checked_url(url: str, schemes: Collection[str], advice: str) -> SplitResult:
    """Split an address, or refuse it with the `advice`."""
    with suppress(ValueError):  # The port may be no number.
        parts = urlsplit(url.strip())
        has_host = re.fullmatch(r"[\w.:-]+", parts.hostname or "", re.ASCII)
        if parts.scheme in schemes and has_host and parts.port != 0:
            return parts
    raise StreamError(advice)


def request_headers(url: SplitResult, given: Mapping[str, str], login: str | None = None) -> dict[str, str]:
    """Check the user's headers, and add the basic login `USER:PASSWORD`, which by default is the URL's."""
    headers = {"User-Agent": "streamrobust"} | dict(given)
    if not all(re.fullmatch(r"[\w-]+: [ -~]*", ": ".join(it), re.ASCII) for it in headers.items()):
        raise StreamError("a header is NAME: VALUE, in ASCII and on one line")
    if url.username and not login:
        login = f"{unquote(url.username)}:{unquote(url.password or '')}"
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return headers


def opener(context: ssl.SSLContext | None) -> urllib.request.OpenerDirector:
    """Return an opener that gives every status as it is. A redirect would take the login elsewhere."""
    director = urllib.request.OpenerDirector()
    director.add_handler(urllib.request.ProxyHandler())
    director.add_handler(
        urllib.request.HTTPSHandler(context=context) if context else urllib.request.HTTPHandler()
    )
    return director


def cause_of(error: Exception) -> object:
    """Return what made a request fail, without the library's wrapping."""
    return error.reason if isinstance(error, URLError) else error


def broken(cause: object) -> ConnectionError:
    """Describe a failed request in words that cannot hold its URL."""
    return ConnectionError(getattr(cause, "strerror", None) or type(cause).__name__)
