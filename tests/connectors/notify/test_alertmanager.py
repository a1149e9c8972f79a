"""What Alertmanager is sent and when. `kafka/test_default_waits.py` goes the whole way at its own pace."""

import json
import math
import time
from datetime import datetime
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from streamrobust_connectors.notify import Notifier, receivers
from streamrobust_connectors.notify.pages import Page, Receipt, first_notice

from ..servers import Alertmanager, wait_until
from .support import HOUR, Scripted, record

EVERYTHING = {"source": "plant", "history": math.inf}


@pytest.fixture
def alertmanager(tmp_path, monkeypatch):
    monkeypatch.setattr(receivers, "MIN_FIRING_SECONDS", 3.0)
    monkeypatch.setattr(receivers, "CLOCK_SKEW_SECONDS", 0.5)
    with Alertmanager(tmp_path, group_by=["..."], group_wait="1s", group_interval="1s") as alertmanager:
        yield alertmanager


def statuses(alertmanager):
    return [alert["status"] for alert in alertmanager.pages()]


@pytest.mark.slow
def test_odd_text_in_an_incident_that_came_and_went_while_it_was_down_still_pages(alertmanager):
    text = '{{ .Labels }} "é" <b>\n'
    odd = {
        "labels": {"Host name": text, "severity": "high", "9 é": "x", "@key": "k"},
        "tags": {"zone": "east"},
    }
    odd |= {"start": 2**62, "end": 2**62, "id": "i", "group": "i"}
    with Notifier(alertmanager.url, dashboard_url="https://page/é 100%?a b", **EVERYTHING) as sender:
        Scripted(sender).gives(record(1, "open", text, **odd), record(2, "closed", text, **odd))
        wait_until(lambda: sender.deliveries[0].failures)
        alertmanager.start()
        wait_until(lambda: sender.deliveries[0].sent)
    wait_until(lambda: statuses(alertmanager) == ["firing", "resolved"])  # The run has ended by now.
    alert = alertmanager.pages()[0]
    own = {"alertname": "streamrobust", "source": "plant", "incident": "i", "kind": "outlier"}
    given = {"Host_name": text, "key_severity": "high", "key_9": "x", "key": "k", "zone": "east"}
    assert alert["labels"] == own | given | {"severity": "critical"}
    assert alert["annotations"]["summary"].startswith(text)
    assert alert["generatorURL"].startswith("https://page/%C3%A9%20100%25?a%20b#incident=i&key=")


@pytest.mark.slow
def test_a_saved_page_stays_firing_between_scheduled_runs(alertmanager):
    alertmanager.start()
    disk = []
    with Notifier(alertmanager.url, dashboard_url="https://page", **EVERYTHING) as sender:
        Scripted(sender, disk=disk).gives(record(1, "open"))
    (alert,) = alertmanager.firing()
    assert datetime.fromisoformat(alert["endsAt"]).timestamp() > time.time() + 25 * HOUR
    assert alert["annotations"]["start"] == "2026-03-01T08:00:00Z"
    time.sleep(receivers.MIN_FIRING_SECONDS)
    with Notifier(alertmanager.url, **EVERYTHING) as sender:
        Scripted(sender, disk=disk, still_open=[record(1, "ongoing")]).gives(record(2, "closed"))
    wait_until(lambda: statuses(alertmanager) == ["firing", "resolved"])


def test_a_fault_that_ends_in_a_later_batch_of_a_scheduled_run_is_sent_with_its_end(webhook):
    with Notifier(f"alertmanager://127.0.0.1:{webhook.server_port}", **EVERYTHING) as sender:
        run = Scripted(sender, disk=[], endless=False).gives(record(1, "open"), lag=None)
        sender.drain()
        run.gives(record(2, "closed"))
    ((alert,),) = [json.loads(request.body) for request in webhook.taken if request.body]
    lasts = datetime.fromisoformat(alert["endsAt"]) - datetime.fromisoformat(alert["startsAt"])
    assert lasts.total_seconds() == pytest.approx(315)


@pytest.mark.parametrize(
    ("status", "last", "started", "clock", "expected"),
    [
        ("resolved", None, 0, 1000, ("firing", 1000, 1000)),
        ("firing", ("firing", 1000, 1000), 0, 1029, None),
        ("firing", ("firing", 1000, 9000), 5000, 9030, ("firing", 1000, 9030)),
        ("resolved", ("firing", 1000, 1300), 0, 1314, None),
        ("resolved", ("firing", 1000, 1300), 0, 1315, ("resolved", 1315, 1315)),
        ("resolved", ("firing", 1000, 1300), 1310, 1315, ("firing", 1315, 1315)),
        ("resolved", ("firing", 1000, 1000), 5000, 9000, ("resolved", 9000, 9000)),
        ("resolved", ("resolved", 1000, 1000), 0, 1030, None),
        ("resolved", ("resolved", 1000, 1000), 1020, 1030, ("resolved", 1030, 1030)),
        ("resolved", ("resolved", 1000, 1000), None, 1030, ("resolved", 1000, 1030)),
        ("resolved", ("resolved", 1000, 1300), None, 1330, None),
    ],
)
def test_each_status_is_kept_up_until_it_has_had_time_to_be_passed_on(status, last, started, clock, expected):
    receiver = receivers.Alertmanager(urlsplit("alertmanager://127.0.0.1"), {})
    receiver._started = started
    page = Page(replace(first_notice(record(1, "open"), "plant", None), status=status), {}, 0.0)
    assert receiver.next_receipt(page, last and Receipt(*last), clock) == (expected and Receipt(*expected))


def test_repeats_stop_when_the_lease_runs_out(webhook, monkeypatch):
    def alerts():
        return sum(bool(request.body) for request in webhook.taken)

    monkeypatch.setattr(receivers, "REPEAT_SECONDS", 0.01)
    with Notifier(f"alertmanager://127.0.0.1:{webhook.server_port}", **EVERYTHING) as sender:
        run = Scripted(sender).gives(record(1, "open"))
        wait_until(lambda: alerts() > 1)
        run.follower.dispatch(lease=0)
        sender.drain()
        before = alerts()
        time.sleep(1.5)
        assert alerts() == before
