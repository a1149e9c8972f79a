"""The dashboard, `/metrics` and `/healthz` over HTTP, from threads that change nothing."""

import ipaddress
import math
import socket
import socketserver
import sys
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from . import assets
from .charts import View
from .dashboard import Dashboard
from .metrics import DashboardCollector
from .views import Views

VIEW_SHARE = 0.04  # At most this share of the time goes into views, however many people are looking.
TIMEOUT_SECONDS = 10.0  # A client has this long to send or take data, and a view to get its turn.
# An open dashboard asks each second, so in this time it learns that the run has ended.
FAREWELL_SECONDS = 1.5
POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:"
JSON, SCRIPT, TEXT = "application/json", "text/javascript; charset=utf-8", "text/plain; charset=utf-8"
_SCRIPT_TAGS = '<script src="_dashboard/plotly.js"></script><script src="_dashboard/app.js"></script>'

Answer = tuple[HTTPStatus, str, bytes]


class Server(socketserver.ThreadingTCPServer):
    """Listens from when it is made, and answers while it is entered. Port 0 picks a free one.

    `key_series` is the most series of single keys that `/metrics` may have.
    """

    allow_reuse_address = sys.platform != "win32"  # where it would let two servers share a port
    daemon_threads = True

    def __init__(self, dashboard: Dashboard, host: str, port: int, key_series: int = 0) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        address, port = self.socket.getsockname()[:2]
        self.url = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
        self.is_private = ipaddress.ip_address(address).is_loopback
        self._dashboard = dashboard
        self._registry = CollectorRegistry()
        self._registry.register(DashboardCollector(dashboard, key_series))
        ProcessCollector(registry=self._registry)
        self._turn, self._next_view = threading.Lock(), 0.0
        self._seen_running = -math.inf  # when a browser was last told that the run goes on

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if (
            self._dashboard.status != "running"
            and time.monotonic() < self._seen_running + 2 * FAREWELL_SECONDS
        ):
            self._next_view = 0.0
            time.sleep(FAREWELL_SECONDS)
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that goes away is no news
            super().handle_error(request, client_address)

    def answer(self, target: str, accept: str) -> Answer:
        path, _, query = target.partition("?")
        match path:
            case "/":
                return HTTPStatus.OK, "text/html; charset=utf-8", assets.html(_SCRIPT_TAGS)
            case "/healthz":
                return HTTPStatus.OK, JSON, msgspec.json.encode({"status": self._dashboard.status})
            case "/metrics":
                encode, kind = choose_encoder(accept)
                return HTTPStatus.OK, kind, encode(self._registry)
            case "/_dashboard/plotly.js":
                return HTTPStatus.OK, SCRIPT, assets.plotly()
            case "/_dashboard/app.js":
                return HTTPStatus.OK, SCRIPT, assets.script().encode()
            case "/_dashboard/view":
                return self._paced_view(dict(parse_qsl(query, keep_blank_values=True)))
        return HTTPStatus.NOT_FOUND, TEXT, b"There is only /, /metrics and /healthz.\n"

    def _paced_view(self, query: dict[str, str]) -> Answer:
        """Make one view at a time, and rest after each: Python's threads take their time from the stream."""
        if not self._turn.acquire(timeout=TIMEOUT_SECONDS):
            return HTTPStatus.SERVICE_UNAVAILABLE, TEXT, b"Too many people are looking.\n"
        try:
            time.sleep(max(0.0, self._next_view - time.monotonic()))
            began = time.thread_time()
            with self._dashboard.lock:
                body = msgspec.json.encode(_view(self._dashboard, query))
            if self._dashboard.status == "running":
                self._seen_running = time.monotonic()
                self._next_view = self._seen_running + (time.thread_time() - began) / VIEW_SHARE
            return HTTPStatus.OK, JSON, body
        finally:
            self._turn.release()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = TIMEOUT_SECONDS

    def do_GET(self) -> None:
        self.wfile.write(self._begin())

    def do_HEAD(self) -> None:
        self._begin()

    def log_message(self, format: str, *args: Any) -> None:
        """Keep standard error for the run."""

    def _begin(self) -> bytes:
        if self.server.is_private and not _is_loopback(self.headers.get("Host", "localhost")):
            # A web site could otherwise read the dashboard, by pointing its own name at this machine.
            status, kind, body = HTTPStatus.FORBIDDEN, TEXT, b"Use the name localhost, or see --host.\n"
        else:
            status, kind, body = self.server.answer(self.path, self.headers.get("Accept", ""))
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        return body


def _view(dashboard: Dashboard, query: dict[str, str]) -> View:
    """Return the overview, with the charts of the chosen incident or key, or else of the top key."""
    recent = query.get("span", "recent" if dashboard.status == "running" else "whole") == "recent"
    views, id = Views(dashboard, recent=recent), query.get("incident")
    record = dashboard.incidents.get(id or "")
    view, focus, zoom = views.overview(query.get("search", "")), record and views.card(record), []
    key = focus["key_id"] if focus else query.get("key", view["keys"][0]["key_id"] if view["keys"] else "")
    with suppress(KeyError, ValueError):
        zoom = [float(query["from"]), float(query["to"])]
    members, detail = views.members(record.group) if record else [], views.detail(key, zoom, id)
    return view | {"focus": focus, "members": members, "detail": detail}


def _is_loopback(netloc: str) -> bool:
    host = ""
    with suppress(ValueError):
        return ipaddress.ip_address(host := urlsplit(f"//{netloc}").hostname or "").is_loopback
    return host == "localhost" or host.endswith(".localhost")
