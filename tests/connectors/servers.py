"""Servers on loopback for the connectors to talk to: a scripted one, and a real Alertmanager."""

import json
import shutil
import ssl
import subprocess
import threading
import time
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from streamrobust_connectors.kafka.broker import free_port

PATIENCE = 180  # seconds; only a failing test waits this long


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def tool(*names):
    """Find a program under one of its names, or skip the test."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]} on the PATH")


def make_certificate(folder, name, password=None):
    """Return the paths of a self-signed certificate for 127.0.0.1, and of its key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = [tool("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-passout", f"pass:{password}"] if password else ["-nodes"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class Server(ThreadingHTTPServer):
    """Answers each request with the status, JSON and headers that `answer` gives, and keeps those it took."""

    def __init__(self, answer=lambda request: (200, {}), *, port=0, certificate=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.taken = answer, []
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def bodies(self):
        return [json.loads(request.body) for request in self.taken]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, answer, *headers = self.server.answer(self)
        if status == 200:
            self.server.taken.append(self)
        self.send_response(status)
        self.send_header(
            "Content-Length",
            len(body := answer if isinstance(answer, bytes) else json.dumps(answer).encode()),
        )
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", "/elsewhere")
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Alertmanager:
    """A real one, which tells a pager. The `route` is YAML, or else made of `settings` and the defaults."""

    def __init__(self, folder, route=None, **settings):
        self._program, self._folder = tool("alertmanager", "prometheus-alertmanager"), folder
        self.address, self._pager, self._process = f"127.0.0.1:{free_port()}", Server(), None
        self.url = f"alertmanager://{self.address}"
        self._route = route or "route: " + json.dumps(settings | {"receiver": "pager"})

    def __enter__(self):
        receiver = {"name": "pager", "webhook_configs": [{"url": self._pager.__enter__().url}]}
        self._folder.mkdir(exist_ok=True)
        (self._folder / "alertmanager.yml").write_text(f"{self._route}\nreceivers: {json.dumps([receiver])}")
        return self

    def __exit__(self, *_):
        self.stop()
        self._pager.__exit__()

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    def start(self):
        flags = [f"--web.listen-address={self.address}", "--cluster.listen-address=", "--log.level=error"]
        files = ["--config.file=alertmanager.yml", "--storage.path=alertmanager"]
        self._process = subprocess.Popen([self._program, *flags, *files], cwd=self._folder)
        wait_until(lambda: self.firing() is not None)

    def firing(self):
        with suppress(OSError), urllib.request.urlopen(f"http://{self.address}/api/v2/alerts") as answer:
            return json.load(answer)
        return None

    @property
    def notifications(self):
        return self._pager.bodies

    def pages(self, **labels):
        """Return what the pager has been told of the alerts with these labels."""
        alerts = [alert for body in self.notifications for alert in body["alerts"]]
        return [alert for alert in alerts if labels.items() <= alert["labels"].items()]
