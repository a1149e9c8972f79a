"""Receivers that are slow, down or particular, and settings that are wrong."""

import logging
import threading
import time
import zlib
from email.utils import formatdate

import pytest

from streamrobust_connectors import StreamError
from streamrobust_connectors.kafka.broker import free_port
from streamrobust_connectors.notify import Notifier, outbox, receivers

from ..servers import Server, make_certificate, wait_until
from .support import Scripted, fault, paged, record, told

pytestmark = pytest.mark.usefixtures("clock")


def test_a_receiver_that_hangs_holds_up_neither_the_run_nor_another_receiver(webhook):
    let_go = threading.Event()
    with (
        Server(lambda request: let_go.wait() and (200, {})) as slow,
        Notifier([slow.url, webhook.url], source="plant") as sender,
    ):
        run = Scripted(sender)
        for number in range(20):
            run.gives(record(number, "open", str(number)))
        wait_until(lambda: len(webhook.taken) == 20)
        assert not slow.taken
        let_go.set()
    assert slow.bodies == webhook.bodies


@pytest.mark.parametrize("status", [None, 302, 401, 429, 503])
def test_an_outage_loses_nothing_and_no_secret_is_logged_or_saved(status, caplog):
    caplog.set_level(logging.DEBUG)
    port, disk = free_port(), []
    url = f"http://ada:hunter2@127.0.0.1:{port}/hunter2?key=hunter2"
    with Notifier(url, source="plant", headers={"X-Key": "hunter2"}) as sender:
        (counts,) = sender.deliveries
        Scripted(sender, disk=disk).gives(*fault(1, "a"))
        if status is None:
            wait_until(lambda: counts.failures > 2)
        with Server(lambda request: (status if counts.failures < 3 else 200, {}), port=port) as server:
            wait_until(lambda: counts.sent == 2)
    assert told(server) == ["a firing", "a resolved"]
    assert (counts.waiting, counts.dropped) == (0, 0)
    assert (server.taken[0].path, server.taken[0].headers["X-Key"]) == ("/hunter2?key=hunter2", "hunter2")
    assert server.taken[0].headers["Authorization"] == "Basic YWRhOmh1bnRlcjI="
    assert caplog.text.count(f"cannot notify http://127.0.0.1:{port} (") == 1
    assert "hunter2" not in caplog.text + str(list(map(zlib.decompress, disk)))


@pytest.mark.parametrize("spell", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_waited_out_even_at_the_end_of_a_run(spell, monkeypatch):
    def answer(request):
        times.append(time.monotonic())
        return (429, {}, ("Retry-After", spell())) if len(times) == 1 else (200, {})

    times = []
    monkeypatch.setattr(outbox, "DRAIN_FAILING_SECONDS", 0)
    with Server(answer) as server, Notifier(server.url, source="plant") as sender:
        Scripted(sender).gives(record(1, "open"))
    assert told(server) == ["a firing"]
    assert times[1] - times[0] > 0.9


@pytest.mark.parametrize("status", [400, 500])
def test_a_notice_that_is_refused_blocks_no_other_and_is_kept(status, monkeypatch):
    def answer(request):
        return status if is_particular and b'"x"' in request.body else 200, {}

    monkeypatch.setattr(outbox, "REJECTED_SECONDS", 0.1)
    is_particular = True
    with Server(answer) as server, Notifier(server.url, source="plant") as sender:
        Scripted(sender).gives(record(1, "open", "x"), record(2, "open"))
        wait_until(lambda: paged(server) == "a")
        is_particular = False
        wait_until(lambda: paged(server) == "ax")


def test_slack_gets_only_text_in_which_a_key_calls_nobody(webhook, monkeypatch):
    monkeypatch.setattr(receivers, "SLACK_HOSTS", ["127.0.0.1"])
    with Notifier(webhook.url, source="plant") as sender:
        Scripted(sender).gives(record(1, "open", "<!channel> & co"))
    assert webhook.bodies == [
        {"text": "Critical: &lt;!channel&gt; &amp; co: outlier (heat is 95, expected 60.25)"}
    ]


def test_a_header_goes_only_to_the_host_that_it_names(webhook):
    urls = [f"{webhook.url}/one", f"http://localhost:{webhook.server_port}/other"]
    with pytest.raises(StreamError, match=r"put one of 127\.0\.0\.1, localhost and a space"):
        Notifier(urls, source="plant", headers={"X-Key": "k"})
    with Notifier(urls, source="plant", headers={"localhost X-Key": "k"}) as sender:
        Scripted(sender).gives(record(1, "open"))
    assert {it.path: it.headers["X-Key"] for it in webhook.taken} == {"/one": None, "/other": "k"}


def test_tls_is_verified_and_what_was_never_delivered_is_reported(tmp_path, monkeypatch, caplog):
    def notify():
        with Notifier(f"alertmanager+{server.url}/prefix/", source="plant") as sender:
            Scripted(sender).gives(record(1, "open"))

    monkeypatch.setattr(outbox, "DRAIN_FAILING_SECONDS", 0)
    certificate = make_certificate(tmp_path, "receiver")
    with Server(certificate=certificate) as server:
        notify()
        assert "certificate verify failed" in caplog.text
        assert "has not taken 1 notifications, which are lost without --state" in caplog.text
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        notify()
    assert [request.path for request in server.taken if request.body] == ["/prefix/api/v2/alerts"]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        *(
            ({"urls": url}, "alertmanager://HOST:PORT")
            for url in ("hunter2", "ftp://127.0.0.1/hunter2", "http://127.0.0.1:hunter2", "https://")
        ),
        *(
            ({"dashboard_url": url}, "--page-url takes")
            for url in ("page:8050", "https://my page/", "https://ada:hunter2@page/", "https://page/#key")
        ),
        ({"headers": {"X-Key": "hunter2\nHost: other"}}, "on one line"),
    ],
)
def test_a_bad_setting_is_refused_and_not_quoted(settings, advice):
    with pytest.raises(StreamError, match=advice) as caught:
        Notifier(**{"urls": "http://127.0.0.1", "source": "plant"} | settings)
    assert "hunter2" not in str(caught.value)
