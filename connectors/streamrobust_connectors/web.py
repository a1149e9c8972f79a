"""What the clients of HTTP share. A login or a header may be a secret, so no message quotes one."""

import base64
import re
import ssl
import urllib.request
from collections.abc import Collection, Mapping
from contextlib import suppress
from http.client import HTTPException
from typing import Any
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


class Broken(ConnectionError):
    """A request that got no whole answer, in words that cannot hold its URL. `cause` is what went wrong."""

    def __init__(self, cause: object) -> None:
        super().__init__(getattr(cause, "strerror", None) or type(cause).__name__)
        self.cause = cause


class Session:
    """Requests with the user's headers and the basic login `USER:PASSWORD`, which by default is the URL's."""

    def __init__(
        self,
        url: SplitResult,
        headers: Mapping[str, str],
        tls: ssl.SSLContext | None,
        login: str | None = None,
    ) -> None:
        self._headers = {"User-Agent": "streamrobust"} | dict(headers)
        if not all(re.fullmatch(r"[\w-]+: [ -~]*", ": ".join(it), re.ASCII) for it in headers.items()):
            raise StreamError("a header is NAME: VALUE, in ASCII and on one line")
        if url.username and not login:
            login = f"{unquote(url.username)}:{unquote(url.password or '')}"
        if login:
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        # This opener gives every status as it is. A redirect would take the login elsewhere.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(
            urllib.request.HTTPSHandler(context=tls) if tls else urllib.request.HTTPHandler()
        )

    def request(self, url: str, data: bytes | None, seconds: float, most_bytes: int) -> tuple[Any, bytes]:
        """Return the response and its body, which is cut off at `most_bytes`. Raises `Broken`."""
        try:
            with self._opener.open(
                urllib.request.Request(url, data, self._headers), timeout=seconds
            ) as response:
                body = response.read(most_bytes)
                if len(body) < most_bytes:
                    body += response.read()  # raises if the connection broke before the end
                return response, body
        except (OSError, HTTPException, UnicodeError) as error:
            raise Broken(error.reason if isinstance(error, URLError) else error) from None
