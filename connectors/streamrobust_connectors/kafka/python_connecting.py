"""How kafka-python takes settings under librdkafka's names, logs in, and finds a broker."""

import base64
import json
import logging
import re
import ssl
import time
import urllib.request
from collections.abc import Mapping
from concurrent.futures import as_completed
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from ..protocol import StreamError
from ..waiting import in_background
from .client import CONNECT_SECONDS, close_quietly
from .errors import RetriableError, bad_credentials, unreachable

TOKEN_LIFE_SHARE = 0.8  # a token is renewed with this much of its life gone, as in Kafka's own clients

_RENAMED = {
    "fetch.wait.max.ms": "fetch_max_wait_ms",
    "sasl.password": "sasl_plain_password",
    "sasl.username": "sasl_plain_username",
    "socket.receive.buffer.bytes": "receive_buffer_bytes",
    "socket.send.buffer.bytes": "send_buffer_bytes",
}
_ARGUMENTS = KafkaConsumer.DEFAULT_CONFIG.keys() | KafkaProducer.DEFAULT_CONFIG.keys()
# It has other arguments with the names of Java's settings, which take objects.
_PLAIN = re.compile(r".*\.(ms|bytes|mechanism|username|password|service\.name)|client\..*|security\.protocol")
_CONFLUENT_ONLY = ("ssl.certificate.pem", "ssl.key.pem", "ssl.keystore.location")
_WORDS = {"true": True, "false": False, "none": None}


def arguments(settings: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the arguments, and the names of the settings that kafka-python has no use for."""
    unused = dict(settings)
    found: dict[str, Any] = {"fetch_max_bytes": 16 << 20, "linger_ms": 50}  # Every send ends in a flush.
    if settings.get("security.protocol", "").endswith("SSL"):
        found["ssl_context"] = _tls_context(unused)
    if settings.get("sasl.mechanism") == "OAUTHBEARER":
        found["sasl_oauth_token_provider"] = _ClientCredentials(unused)
    for name, value in list(unused.items()):
        argument = _RENAMED.get(name, name.replace(".", "_"))
        is_word = name in ("check.crcs", "compression.type")
        # 0 and −1 are librdkafka's ways to ask for the default.
        if argument in _ARGUMENTS and (is_word or _PLAIN.fullmatch(name)) and value not in (0, -1):
            found[argument] = _WORDS.get(value, value) if is_word else value
            del unused[name]
    fixed = {"metrics_enabled": False, "allow_auto_create_topics": False}
    return found | fixed | {"bootstrap_timeout_ms": CONNECT_SECONDS * 1000}, list(unused)


def open_client(kind: Any, shared: Mapping[str, Any], **own: Any) -> Any:
    """Make a client, with those of the `shared` arguments that its kind takes."""
    client = kind.__new__(kind)
    try:
        client.__init__(**{name: it for name, it in shared.items() if name in kind.DEFAULT_CONFIG} | own)
    except errors.KafkaError:
        if hasattr(client, "_client"):  # the library leaves its thread and sockets behind
            close_quietly(client._client.close)
        raise
    return client


def bootstrap(servers: str, shared: Mapping[str, Any]) -> tuple[str, KafkaAdminClient]:
    """Return the first server to answer. The library would pick one, and may spend all its time on it."""
    if logs_in := "sasl_mechanism" in shared:  # their debug lines quote every request, the login too
        for name in ("kafka.net.connection", "kafka.protocol.parser"):
            logging.getLogger(name).setLevel(logging.INFO)
    connect = partial(open_client, KafkaAdminClient, shared)
    with _Failures() as causes:
        attempts = {in_background(partial(connect, bootstrap_servers=it)): it for it in servers.split(",")}
        first = next((it for it in as_completed(attempts) if not it.exception()), next(iter(attempts)))
    for other in attempts.keys() - {first}:
        other.add_done_callback(lambda done: close_quietly(lambda: done.result().close()))
    try:
        return attempts[first], first.result()
    except (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError):
        raise bad_credentials(servers) from None
    except errors.KafkaError:
        if any("Sasl" in cause for cause in causes):
            raise bad_credentials(servers) from None
        # The library drops the broker's refusal if the connection ends in the same read.
        if logs_in and "socket disconnected" in causes:
            raise bad_credentials(servers, RetriableError) from None
        raise unreachable(servers, next(iter(causes), "")) from None


class _Failures(logging.Handler):
    """While entered, keeps the reasons why connections failed, which the library only logs."""

    def __enter__(self) -> list[str]:
        self._causes: list[str] = []
        logging.getLogger("kafka.net.manager").addHandler(self)
        return self._causes

    def __exit__(self, *_: object) -> None:
        logging.getLogger("kafka.net.manager").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to") and isinstance(record.args, tuple):
            self._causes.append(str(record.args[1]).replace("KafkaConnectionError: ", ""))


def _tls_context(settings: dict[str, Any]) -> ssl.SSLContext:
    """Build the context from the settings that it takes out of `settings`."""
    if name := next((name for name in _CONFLUENT_ONLY if name in settings), None):
        raise StreamError(
            f"kafka-python cannot use {name}: give PEM files in ssl.certificate.location and "
            "ssl.key.location, or use --kafka-client confluent"
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    verify = settings.pop("enable.ssl.certificate.verification", "true") == "true"
    context.check_hostname = settings.pop("ssl.endpoint.identification.algorithm", "") != "none" and verify
    context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
    try:
        if (authority := settings.pop("ssl.ca.location", "probe")) != "probe":
            context.load_verify_locations(**{"capath" if Path(authority).is_dir() else "cafile": authority})
        elif "ssl.ca.pem" in settings:
            context.load_verify_locations(cadata=settings.pop("ssl.ca.pem"))
        else:
            context.load_default_certs()
        if "ssl.crl.location" in settings:
            context.load_verify_locations(settings.pop("ssl.crl.location"))
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if "ssl.cipher.suites" in settings:
            context.set_ciphers(settings.pop("ssl.cipher.suites").replace(",", ":"))
        if certificate := settings.pop("ssl.certificate.location", None):
            key, password = settings.pop("ssl.key.location", None), settings.pop("ssl.key.password", "")
            context.load_cert_chain(certificate, key, password)
    except OSError as error:
        raise StreamError(
            f"cannot load the TLS certificates ({error.strerror}): "
            "check that ssl.*.location are PEM files, and ssl.key.password"
        ) from None
    return context


class _ClientCredentials(AbstractTokenProvider):
    """Tokens by OAuth's client credentials grant (RFC 6749, section 4.4), which librdkafka has built in."""

    def __init__(self, settings: dict[str, Any]) -> None:
        def take(name: str) -> str:
            return settings.pop(f"sasl.oauthbearer.{name}", "")

        url, client, secret, scope = map(take, ("token.endpoint.url", "client.id", "client.secret", "scope"))
        if not (url.startswith(("http://", "https://")) and client and secret):
            raise StreamError(
                "OAUTHBEARER needs the Kafka settings sasl.oauthbearer.token.endpoint.url, "
                "sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret"
            )
        take("method")
        form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._request = urllib.request.Request(url, urlencode(form).encode())
        login = base64.b64encode(f"{client}:{secret}".encode()).decode()
        self._request.add_unredirected_header("Authorization", f"Basic {login}")
        pairs = (pair.strip().partition("=") for pair in take("extensions").split(",") if pair)
        self._extensions = {name: value for name, _, value in pairs}
        self._renew()  # here, where its error is not swallowed by the library

    def token(self) -> str:
        if time.monotonic() > self._renew_at:
            self._renew()
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _renew(self) -> None:
        try:
            with urllib.request.urlopen(self._request, timeout=CONNECT_SECONDS) as response:
                answer = json.load(response)
            self._token = str(answer["access_token"])
            self._renew_at = time.monotonic() + TOKEN_LIFE_SHARE * float(answer.get("expires_in", 0))
        except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
            refused = isinstance(error, HTTPError) and error.code in (400, 401, 403)
            raise (StreamError if refused else RetriableError)(
                f"cannot get an OAUTHBEARER token ({error}): check the sasl.oauthbearer settings"
            ) from None
