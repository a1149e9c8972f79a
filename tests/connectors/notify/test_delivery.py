"""Receivers that are slow, down or particular."""

import logging
import threading

import pytest

from streamrobust_connectors import StreamError
from streamrobust_connectors.kafka.broker import free_port
from streamrobust_connectors.notify import Notifier, outbox

from ..servers import Server, make_certificate, wait_until
from .support import Scripted, record, told


def test_a_receiver_that_hangs_holds_up_neither_the_run_nor_another_receiver(webhook):
    let_go = threading.Event()
    with (
        Server(lambda request: let_go.wait() and (200, {})) as slow,
        Notifier([slow.url, webhook.url], source="plant") as sender,
    ):
        run = Scripted(sender)
        for number in range(20):
            run.gives(record(number, "open", number))
        wait_until(lambda: len(webhook.taken) == 20)
        assert not slow.taken
        let_go.set()
    assert slow.bodies[-20:] == webhook.bodies


@pytest.mark.parametrize("status", [None, 302, 401, 429, 503])
def test_an_outage_loses_nothing_and_is_logged_without_secrets(status, caplog):
    caplog.set_level(logging.DEBUG)
    port = free_port()
    with Notifier(f"http://ada:hunter2@127.0.0.1:{port}/hunter2?key=hunter2", source="plant") as sender:
        (counts,) = sender.deliveries
        Scripted(sender).gives(record(1, "open"), record(2, "closed"))
        if status is None:
            wait_until(lambda: counts.failures > 2)
        with Server(lambda request: (status if counts.failures < 3 else 200, {}), port=port) as server:
            wait_until(lambda: not counts.waiting)
    assert told(server) == [("a", "firing", "warning"), ("a", "resolved", "warning")]
    assert (counts.sent, counts.dropped) == (2, 0)
    assert server.taken[0].path == "/hunter2?key=hunter2"
    assert server.taken[0].headers["Authorization"] == "Basic YWRhOmh1bnRlcjI="
    assert caplog.text.count(f"cannot notify http://127.0.0.1:{port} (") == 1
    assert "hunter2" not in caplog.text


def test_beyond_the_bound_the_oldest_are_dropped_and_counted(monkeypatch, caplog, webhook):
    monkeypatch.setattr(outbox, "MAX_WAITING", 5)
    with Notifier(webhook.url, source="plant") as sender:
        Scripted(sender).gives(*(record(number, "open", key=key) for number, key in enumerate("abcdefgh")))
    assert [key for key, *_ in told(webhook)] == list("defgh")
    assert sender.deliveries == [outbox.Deliveries(sent=5, dropped=3)]
    assert "dropping the oldest" in caplog.text


def test_a_notice_that_is_rejected_blocks_no_other(caplog):
    with (
        Server(lambda request: (400 if b'"bad"' in request.body else 200, {})) as server,
        Notifier(server.url, source="plant") as sender,
    ):
        Scripted(sender).gives(record(1, "open", key="bad"), record(2, "open"))
    assert told(server) == [("a", "firing", "warning")]
    assert sender.deliveries == [outbox.Deliveries(sent=1, dropped=1, failures=1)]
    assert "rejected the notification of bad: outlier" in caplog.text


def test_tls_is_verified_and_what_was_never_delivered_is_reported(tmp_path, monkeypatch, caplog):
    def notify():
        with Notifier(f"alertmanager+{server.url}/prefix/", source="plant") as sender:
            Scripted(sender).gives(record(1, "open"))

    monkeypatch.setattr(outbox, "CLOSE_FAILING_SECONDS", 0)
    certificate = make_certificate(tmp_path, "receiver")
    with Server(certificate=certificate) as server:
        notify()
        assert "certificate verify failed" in caplog.text
        assert "never got: 1" in caplog.text
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        notify()
    assert [request.path for request in server.taken] == ["/prefix/api/v2/alerts"]


@pytest.mark.parametrize(
    "url", ["hunter2", "ftp://127.0.0.1/hunter2", "http://127.0.0.1:hunter2", "https://"]
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(StreamError, match="alertmanager://HOST:PORT") as caught:
        Notifier(url, source="plant")
    assert "hunter2" not in str(caught.value)
