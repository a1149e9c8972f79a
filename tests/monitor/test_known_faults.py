"""How pages are matched with faults, and how long a history is."""

import numpy as np
import pytest

from streamrobust.monitor.history import KeyHistory
from streamrobust.monitor.known_faults import judge
from streamrobust.monitor.periods import Period
from tests.dashboard.support import record

STEPS = dict.fromkeys("abc", 1)
MINUTE, DAY = 60_000_000, 86_400_000_000
EVEN = 20_000 * DAY + MINUTE * np.arange(1001)


def critical(key, row, **more):
    return record(key, "open", row, number=row, severity="critical", **more)


def test_a_fault_of_no_key_is_caught_by_any_and_excuses_all():
    pages = [critical("a", 96), critical("b", 105), critical("b", 121), critical("a", 300)]
    faults = [Period(100, 110), Period(300, 310, ("b",))]
    assert judge(1, pages, faults, STEPS) == (1, pages, 1, faults[1:], pages[2:], 0)


def test_a_page_catches_the_fault_of_any_member():
    records = [critical("a", 100), critical("b", 103, group="a#100"), record("c", "open", 102)]
    records.append(record("a", "closed", 200, number=100, severity="critical"))
    faults = [Period(101, 110, ("b",)), Period(101, 110, ("c",)), Period(200, 200, ("a",))]
    assert judge(1, records, faults, STEPS) == (1, records[:1], 1, faults[1:], [], 2)


def test_an_intervals_page_is_sent_at_its_end():
    outcome = judge(1, [critical("a", 7, time=600)], [Period(610, 700)], {"a": 60}, lag=60)
    assert outcome.delay == 50


@pytest.mark.parametrize(
    "moments",
    [
        EVEN,
        np.r_[0, EVEN],
        np.r_[EVEN, 47_000 * DAY],
        np.insert(EVEN, [300, 300, 700], [0, MINUTE, 0]),
        np.r_[EVEN[:500], EVEN[499:] + 200 * DAY],
        EVEN.repeat(3),
    ],
)
@pytest.mark.parametrize("cuts", [1, 7])
def test_gaps_and_wrong_times_are_left_out_of_a_keys_time(moments, cuts):
    key = KeyHistory()
    for part in np.array_split(moments, cuts):
        key.add(part)
    assert key.coverage() == pytest.approx((1000 * MINUTE, MINUTE), rel=0.01)


def test_rows_in_bursts_or_at_random_cover_their_whole_time():
    bursts = (60 * MINUTE * np.arange(101)[:, None] + 10**6 * np.arange(10)).ravel()
    random = np.random.default_rng(0).exponential(MINUTE, 5000).cumsum().astype(int)
    for moments in (bursts, random):
        (key := KeyHistory()).add(moments)
        assert key.coverage()[0] == np.ptp(moments)
