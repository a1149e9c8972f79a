"""Prometheus's HTTP API. A login or a header may be a secret, so no message quotes one."""

import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, urlencode

from .. import web
from ..formats.metrics.prometheus import Matrix, matrix, parse_answers
from ..protocol import StreamError

SCHEMES = {"prometheus": "http", "prometheus+https": "https"}
REQUEST_SECONDS = 150  # Prometheus itself gives a query two minutes
MAX_ANSWER_BYTES = 64 << 20  # about two million points; a larger span is asked for again in halves

# Thanos and VictoriaMetrics give partial answers by default, and the latter moves times to suit its cache.
_WHOLE_ANSWERS = {"partial_response": "false", "deny_partial_response": "1", "nocache": "1"}
_TOO_LARGE = (413, 422)  # 422 is also what a query gets that cannot be evaluated over any span
_TRY_LATER = (408, 425, 429)


class TooLarge(Exception):
    """A shorter span may be answered."""


class Server:
    """A Prometheus, Mimir, Thanos or VictoriaMetrics.

    Parameters
    ----------
    url
        `prometheus://HOST:PORT`, or `prometheus+https://` for TLS. It may have `USER:PASSWORD@` and a path.
    login
        `USER:PASSWORD`, in place of one in the URL.
    headers
        Sent with each request, such as `Authorization` or `X-Scope-OrgID`.
    ca
        The certificates to trust, as PEM. By default those of the system.
    certificate
        The client's own certificate and its key, in one PEM file.
    """

    def __init__(
        self,
        url: str,
        *,
        login: str | None = None,
        headers: Mapping[str, str] | None = None,
        ca: str | Path | None = None,
        certificate: str | Path | None = None,
    ) -> None:
        advice = "a Prometheus is prometheus://HOST:PORT or prometheus+https://HOST:PORT"
        parts = web.checked_url(url, SCHEMES, advice)
        if parts.query or parts.fragment:
            raise StreamError(advice)
        scheme = SCHEMES[parts.scheme]
        host = parts.netloc.rpartition("@")[2] + ("" if parts.port or scheme == "https" else ":9090")
        prefix = re.sub(r"(/api/v1(/query(_range)?)?)?/*$", "", parts.path)
        self.name = f"{parts.scheme}://{host}{prefix}"
        self._url = f"{scheme}://{host}{quote(prefix, safe='/:%')}/api/v1/query_range"
        tls = _tls(ca, certificate) if scheme == "https" else None
        self._session = web.Session(parts, headers or {}, tls, login)
        if scheme == "http" and (ca or certificate):
            raise StreamError("certificates are for prometheus+https://")
        self._has_answered = False

    def __str__(self) -> str:
        return self.name

    def query_range(self, query: str, first: int, last: int, step: int) -> Matrix:
        """Evaluate a query at each step from `first` to `last`, all in milliseconds.

        Raises ConnectionError if it is worth asking again, which includes a partial answer, ValueError with
        the server's reason if the query is bad, `TooLarge`, and StreamError if no query would be answered.
        """
        seconds = {
            name: f"{it / 1000:.3f}" for name, it in {"start": first, "end": last, "step": step}.items()
        }
        body = self._post({"query": query} | seconds | _WHOLE_ANSWERS)
        try:
            (answer,) = parse_answers(body)
        except (ValueError, RecursionError):
            raise self._stranger("its answer is not that of a query") from None
        self._has_answered = True
        if doubt := answer.doubt():
            raise ConnectionError(f"its answer is partial: {doubt:.200}")
        return matrix([answer])

    def _post(self, form: Mapping[str, str]) -> bytes:
        data = urlencode(form).encode()
        try:
            response, body = self._session.request(self._url, data, REQUEST_SECONDS, MAX_ANSWER_BYTES + 1)
        except web.Broken as error:
            cause = error.cause
            if isinstance(cause, ssl.SSLCertVerificationError):
                advice = f"{cause.verify_message}: check --prometheus-ca"
                raise StreamError(f"the certificate of {self} is not trusted: {advice}") from None
            if isinstance(cause, ssl.SSLError) and not self._has_answered and "EOF" not in str(cause):
                raise StreamError(f"TLS with {self} failed: {cause.reason}") from None
            raise
        if len(body) > MAX_ANSWER_BYTES:
            raise TooLarge(f"one step of it takes more than {MAX_ANSWER_BYTES:,} bytes")
        if response.status != 200:
            raise self._refusal(response.status, body)
        return body

    def _refusal(self, status: int, body: bytes) -> Exception:
        try:
            reason = parse_answers(body)[0].error
        except (ValueError, IndexError, RecursionError):
            reason = ""
        said = " ".join((reason or body[:200].decode(errors="replace")).split())[:400]
        if status in (401, 403):
            advice = "check --prometheus-login or --prometheus-header"
            return StreamError(f"{self} refused the login, with the status {status}: {advice}")
        if status >= 500 or status in _TRY_LATER:
            return ConnectionError(f"status {status}" + f", {said}" * bool(reason))
        if status in _TOO_LARGE:
            return TooLarge(said)
        return ValueError(said) if reason else self._stranger(f"it answered {status} {said}".strip())

    def _stranger(self, cause: str) -> Exception:
        """A proxy may answer anything while the server behind it restarts."""
        if self._has_answered:
            return ConnectionError(cause)
        return StreamError(f"{self} is no Prometheus, or needs another path or scheme: {cause}")


def _tls(ca: str | Path | None, certificate: str | Path | None) -> ssl.SSLContext:
    path = ca
    try:
        context = ssl.create_default_context(cafile=ca)
        if path := certificate:
            context.load_cert_chain(certificate, password="")
    except OSError as error:
        cause = "it is not PEM, or lacks a plain key" if isinstance(error, ssl.SSLError) else error.strerror
        raise StreamError(f"cannot use {path}: {cause}") from None
    return context
