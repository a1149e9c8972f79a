"""History pages nobody, and news always does."""

import math

import pytest

from streamrobust_connectors.notify import Notifier

from .support import DAY, HOUR, START, Scripted, fault, paged, record


@pytest.fixture
def pages(webhook, clock):
    """Play a script against a new run, and return the groups that it paged."""

    def play(script, history=None, **options):
        webhook.taken.clear()
        with Notifier(webhook.url, source="plant", history=history) as sender:
            script(Scripted(sender, **options))
        return paged(webhook)

    return play


def test_history_is_told_by_its_age_however_slowly_it_comes(pages, clock):
    def script(run):
        for day in range(30, 1, -1):
            run.gives(*fault(100 - 2 * day, "x", START - day * DAY))
            clock.now += 600
        run.gives(record(100, "open", "a", at=START - DAY), *fault(101, "y", clock.now - 2 * HOUR))
        run.gives(*fault(103, "b", clock.now - 50 * 60), lag=9).gives(now=clock.now)

    assert pages(script) == "ba"


def test_once_caught_up_every_new_incident_pages_however_late_even_in_the_next_run(pages, clock):
    def stalls(run):
        run.gives(now=START)
        clock.now += 5 * HOUR
        run.gives(*fault(10, "a", START + 60), lag=500)

    disk = []
    assert pages(stalls, disk=disk) == "a"
    clock.now += 7 * DAY
    assert pages(lambda run: run.gives(*fault(20, "b", START + DAY), lag=500), disk=disk) == "b"


def test_a_scheduled_run_pages_for_its_new_rows_alone(pages, clock):
    disk, old = [], START - 30 * DAY
    history = (*fault(1, "x", old), record(5, "open", "y", at=old), record(6, "open", "b", at=old))
    for _ in range(2):  # The second reads it all again, as after a crash.
        assert pages(lambda run: run.gives(*history), disk=disk, endless=False) == ""
        clock.now += DAY
    new = (record(7, "closed", "y", at=old + 60), *fault(8, "a", old + HOUR))
    assert pages(lambda run: run.gives(*new), disk=disk, endless=False, still_open=history[2:]) == "ab"


def test_a_run_with_no_rows_has_not_caught_up(pages):
    disk = []
    pages(lambda run: run.follower.commit(0, lag=0), disk=disk, endless=False)
    assert pages(lambda run: run.gives(*fault(1, "x", START - DAY)), disk=disk, endless=False) == ""


def test_history_that_is_sorted_by_key_is_not_over_when_its_first_key_is(pages):
    assert pages(lambda run: run.gives(now=START).gives(*fault(5, "x", START - DAY), now=START)) == ""


def test_a_key_with_a_wrong_clock_pages_once_history_is_surely_over(pages, clock):
    def script(run):
        run.gives(now=START).gives(record(5, "open", "a", at=START - DAY), now=START)
        clock.now += 2 * HOUR
        run.gives(*fault(6, "b", START - DAY), now=clock.now)

    assert pages(script) == "ba"


def test_a_row_of_the_far_future_is_not_recent(pages):
    assert pages(lambda run: run.gives(*fault(1, "x", START + 999 * DAY), now=START - DAY)) == ""


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ""), ({"step": DAY}, "b"), ({"history": 3 * DAY}, "b"), ({"history": math.inf}, "ab")],
)
def test_three_steps_or_a_setting_reach_further_back(pages, options, expected):
    faults = (*fault(1, "a", START - 99 * DAY), *fault(3, "b", START - 2 * DAY))
    assert pages(lambda run: run.gives(*faults, lag=9), **options) == expected


@pytest.mark.parametrize(("late", "expected"), [(8 * HOUR, "a"), (30 * DAY, "")])
def test_rows_that_keep_pace_some_hours_behind_are_live(pages, clock, late, expected):
    def script(run):
        for _ in range(7):
            clock.now += 60
            run.gives(now=clock.now - late)
        run.gives(*fault(50, "a", clock.now - late))

    assert pages(script) == expected


@pytest.mark.parametrize("at", [None, 5000], ids=["no time", "seconds from a start"])
def test_without_dates_history_ends_when_no_row_is_waiting(pages, at):
    def script(run):
        run.gives(*fault(1, "x", at), record(3, "open", "a", at=at), lag=None)
        run.gives(*fault(4, "y", at)).gives(*fault(6, "b", at), lag=7)

    assert pages(script) == "ab"


def test_a_run_that_cannot_keep_up_pages_late_but_a_pause_is_no_sign_of_that(pages, clock):
    def script(run, batches):
        run.gives(record(1, "open", at=None), lag=100)
        clock.now += HOUR
        for batch in range(batches):
            clock.now += 10
            run.gives(lag=200 + batch)

    assert pages(lambda run: script(run, 30)) == ""
    assert pages(lambda run: script(run, 31)) == "a"
