"""What is sent, and when."""

from types import SimpleNamespace

import pytest

from streamrobust_connectors import StreamError
from streamrobust_connectors.notify import Notifier, notifier, outbox

from ..servers import wait_until
from .support import Scripted, record, told


def test_an_incident_fires_changes_severity_and_resolves_under_one_identity(webhook):
    with Notifier(webhook.url, source="plant", link=lambda key, partition: f"https://page/#{key}") as sender:
        run = Scripted(sender)
        run.gives(record(5, "open"))
        run.gives(record(6, "ongoing", severity="critical"), record(9, "closed", severity="critical"))
        run.gives(record(12, "open", 2))
    first, worse, last, other = webhook.bodies
    assert first == {
        "id": first["id"],
        "status": "firing",
        "severity": "warning",
        "kind": "outlier",
        "source": "plant",
        "labels": {"host": "a"},
        "summary": "a: outlier (heat is 95, expected 60.25)",
        "fields": [{"field": "heat", "value": 95.0, "expected": 60.25, "share": 1.0}],
        "start": "2026-03-01T08:00:00Z",
        "end": None,
        "url": "https://page/#a",
    }
    assert worse == first | {"severity": "critical"}
    assert last == worse | {"status": "resolved", "end": "2026-03-01T08:01:00Z"}
    assert other["id"] != first["id"]


def test_history_pages_only_for_what_is_still_open(webhook):
    with Notifier(webhook.url, source="plant") as sender:
        run = Scripted(sender, reached=0)
        run.gives(record(1, "open"), record(2, "open", key="b"), lag=500)
        run.gives(
            record(3, "ongoing", severity="critical"), record(4, "closed", severity="critical"), lag=None
        )
        run.gives(record(5, "open", key="c"), record(6, "closed", key="c"), lag=0)
        run.gives(record(7, "open", key="d"), record(8, "closed", key="d"), lag=3)
    assert told(webhook) == [
        ("b", "firing", "warning"),
        ("d", "firing", "warning"),
        ("d", "resolved", "warning"),
    ]


def test_a_restart_resolves_what_may_have_fired_and_fires_what_is_open_again(webhook):
    with Notifier(webhook.url, source="plant") as sender:
        Scripted(sender).gives(record(1, "open"), record(2, "open", key="b"), record(50, "open", key="c"))
    with Notifier(webhook.url, source="plant") as sender:
        run = Scripted(sender, reached=100, still_open=[record(9, "ongoing", key=key) for key in "ab"])
        run.gives(record(50, "open", key="c"), record(120, "closed"), record(130, "closed", key="c"), lag=9)
        run.gives(record(140, "open", key="d"), record(150, "closed", key="d"))
    assert [it[:2] for it in told(webhook)[3:]] == [("a", "resolved"), ("c", "resolved"), ("b", "firing")]
    assert len({it["id"] for it in webhook.bodies}) == 3


def test_a_run_that_cannot_keep_up_pages_late_but_a_pause_is_no_sign_of_that(webhook, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(notifier, "time", clock)
    with Notifier(webhook.url, source="plant") as sender:
        run, now = Scripted(sender, reached=0), 0
        run.gives(record(1, "open"), lag=100)
        for now in range(600, 660, 5):
            run.gives(lag=now)
        assert sender.deliveries == [outbox.Deliveries()]
        now = 665
        run.gives(lag=now)
    assert told(webhook) == [("a", "firing", "warning")]


def test_open_incidents_are_repeated_until_they_close_or_are_released(webhook, monkeypatch):
    monkeypatch.setattr(outbox, "REPEAT_SECONDS", 0.01)
    with Notifier(webhook.url, source="plant") as sender:
        kept, moved = Scripted(sender), Scripted(sender)
        kept.gives(record(1, "open"), record(2, "open", key="b"))
        moved.gives(record(1, "open", key="c"))
        wait_until(lambda: len(webhook.taken) > 9)
        moved.follower.release()
        kept.gives(record(3, "closed"))
        wait_until(lambda: ("a", "resolved", "warning") in told(webhook)[:-4])
    keys = [key for key, *_ in told(webhook)]
    assert min(map(keys.count, "abc")) > 1
    assert set(keys[told(webhook).index(("a", "resolved", "warning")) + 1 :]) == {"b"}


def test_only_a_monitor_can_be_followed(webhook):
    with Notifier(webhook.url, source="plant") as sender, pytest.raises(StreamError, match="only a monitor"):
        sender.follow(object())
