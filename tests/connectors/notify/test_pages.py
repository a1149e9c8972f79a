"""One page for each group, through restarts."""

import pytest

from streamrobust_connectors import StreamError
from streamrobust_connectors.kafka.broker import free_port
from streamrobust_connectors.notify import Notifier, follower, outbox

from ..servers import Server
from .support import DAY, HOUR, START, Scripted, fault, paged, record, told

pytestmark = pytest.mark.usefixtures("clock")


def test_a_page_fires_and_resolves_under_one_identity(webhook):
    with Notifier(webhook.url, source="plant", dashboard_url="https://page") as sender:
        run = Scripted(sender).gives(record(4, "open", severity="warning"))
        run.gives(record(5, "ongoing", tags={"zone": "east"}, partition=2))
        sender.drain()
        run.gives(record(9, "closed", kind="stuck"))
    first, last = webhook.bodies
    summary, link = "a: outlier (heat is 95, expected 60.25)", "https://page/#incident=a&amp;key=2%3Aa"
    assert first == {
        "id": "a",
        "status": "firing",
        "severity": "critical",
        "kind": "outlier",
        "source": "plant",
        "labels": {"host": "a", "zone": "east"},
        "summary": summary,
        "fields": [{"field": "heat", "value": 95.0, "expected": 60.25, "share": 1.0}],
        "members": 1,
        "shared": {},
        "keys": ["a"],
        "start": "2026-03-01T08:00:00Z",
        "end": None,
        "url": "https://page/#incident=a&key=2%3Aa",
        "text": f"Critical: {summary}\n<{link}|Open the incident>",
    }
    ended = {"status": "resolved", "end": "2026-03-01T08:01:00Z"}
    assert last == first | ended | {"text": first["text"].replace("Critical", "Resolved")}


def test_an_outage_is_one_page_that_lasts_until_its_last_member_closes(webhook):
    def member(number, status):
        more = {
            "group": "h0",
            "members": 60 if status == "closed" else number + 1,
            "shared": {"zone": "east"},
        }
        return record(number, status, f"h{number}", **more)

    with Notifier(webhook.url, source="plant") as sender:
        run = Scripted(sender).gives(*(member(number, "open") for number in range(60)))
        run.gives(*(member(number, "closed") for number in range(59)))
        sender.drain()
        assert told(webhook) == ["h0 firing"]
        run.gives(member(59, "closed"))
    assert told(webhook) == ["h0 firing", "h0 resolved"]
    first = webhook.bodies[0]
    assert first["summary"] == "h0: outlier (heat is 95, expected 60.25), among 60 keys with zone=east"
    assert (first["members"], first["keys"]) == (60, [f"h{number}" for number in range(20)])
    assert first["text"].endswith("h18, h19 and 40 more")


def test_warnings_are_sent_only_on_request_and_end_as_they_turn_critical(webhook):
    with Notifier(webhook.url, source="plant", warnings=True) as sender:
        Scripted(sender).gives(record(1, "open", severity="warning")).gives(record(2, "ongoing", group="b"))
    assert sorted((it["id"], it["severity"], it["status"]) for it in webhook.bodies) == [
        ("a", "warning", "firing"),
        ("a", "warning", "resolved"),
        ("b", "critical", "firing"),
    ]


def test_flapping_pages_once_but_a_fault_that_is_back_for_good_pages_again(webhook, clock):
    with Notifier(webhook.url, source="plant") as sender:
        run = Scripted(sender)
        for turn in range(12):
            run.gives(record(turn, "closed" if turn % 2 else "open", id=str(turn // 2), group="a"))
            clock.now += 20 * 60
        run.gives(record(20, "open", id="last", group="a"))
        sender.drain()
        assert told(webhook) == ["a firing", "a resolved"]
        clock.now += 30 * 60
        run.gives()
    assert told(webhook) == ["a firing", "a resolved", "a firing"]


@pytest.mark.parametrize(
    "more", [{"members": 2}, {"end": (START + 2 * HOUR) * 10**6}], ids=["wider", "longer"]
)
def test_a_group_that_comes_back_much_worse_is_no_flap_even_within_one_batch(webhook, more):
    with Notifier(webhook.url, source="plant") as sender:
        run = Scripted(sender).gives(*fault(1, "a"))
        sender.drain()
        for _ in range(2):  # The second is a replay.
            run.gives(record(5, "closed", "b", at=START + 600, group="a", **more))
            sender.drain()
    assert told(webhook) == ["a firing", "a resolved"] * 2


def test_what_a_dead_receiver_never_took_is_sent_by_the_next_run_even_to_another(
    webhook, monkeypatch, caplog
):
    monkeypatch.setattr(outbox, "DRAIN_FAILING_SECONDS", 0)
    disk = []
    with Notifier(f"http://127.0.0.1:{free_port()}", source="plant") as sender:
        Scripted(sender, disk=disk).gives(*fault(1, "a"))
    assert "has not taken 1 notifications, which the next run sends" in caplog.text
    for _ in range(2):
        with Notifier(webhook.url, source="plant") as sender:
            Scripted(sender, disk=disk)
    with Server() as later, Notifier([webhook.url, later.url], source="plant") as sender:
        Scripted(sender, disk=disk)
    assert (told(webhook), told(later)) == (["a firing", "a resolved"], [])


def test_a_crash_after_any_save_loses_nothing_and_the_replay_repeats_at_most_one_notice():
    script = [*fault(1, "a"), record(3, "open", "b"), *fault(4, "c"), record(6, "closed", "b")]

    def play(webhook, disk):
        with Notifier(webhook.url, source="plant") as sender:
            run = Scripted(sender, disk=disk)
            for each in script:
                run.gives(each, lag=6 - each.row)
                sender.drain()

    class Disk(list):
        def append(self, ledger):
            super().append(ledger)
            taken.append(told(webhook))

    with Server() as webhook:
        taken, whole = [], Disk()
        play(webhook, whole)
        expected = told(webhook)
        assert sorted(expected) == [f"{key} {status}" for key in "abc" for status in ("firing", "resolved")]
        for saved, before in zip(whole, taken, strict=True):
            webhook.taken.clear()
            play(webhook, [saved])
            assert before + told(webhook) == expected


def test_a_page_whose_incident_was_lost_with_the_rows_of_a_pipe_is_resolved(webhook):
    disk = []
    with Notifier(webhook.url, source="plant") as sender:
        Scripted(sender, disk=disk).gives(record(50, "open"), record(90, "open", "b"))
    with Notifier(webhook.url, source="plant") as sender:
        Scripted(sender, disk=disk, still_open=[record(60, "ongoing")]).gives(now=START)
    assert told(webhook) == ["a firing", "b firing", "b resolved"]


def test_the_ledger_stays_small(webhook, clock, monkeypatch, caplog):
    monkeypatch.setattr(follower, "MAX_PAGES", 5)
    disk = []
    with Notifier(webhook.url, source="plant") as sender:
        run = Scripted(sender, disk=disk).gives(*fault(0, "a"), *fault(0, "b"))
        sender.drain()
        run.gives(*(record(2, "open", key) for key in "cdefghi"))
        sender.drain()
        assert (paged(webhook), sender.deliveries[0].dropped) == ("abefghi", 2)
        assert "dropping some" in caplog.text
        run.gives(*(record(3, "closed", key) for key in "cdefghi"))
        sender.drain()
        clock.now += DAY + 3 * HOUR
        run.gives()
    assert follower.open_ledger(disk[-1], "").pages == {}


def test_a_damaged_ledger_is_refused():
    with pytest.raises(StreamError, match="notifications in state is damaged"):
        follower.open_ledger(b"x", "state")


def test_only_a_monitor_can_be_followed(webhook):
    with Notifier(webhook.url, source="plant") as sender, pytest.raises(StreamError, match="only a monitor"):
        sender.follow(object(), endless=True)
