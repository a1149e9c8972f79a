"""The stream's clock, on feeds whose true time is known."""

from itertools import pairwise

import numpy as np
import pytest

from streamrobust.monitor.clock.stage import StreamClock, StreamClockState
from streamrobust.monitor.rows import MonitorRows
from streamrobust.pipeline.read.cells import Labels
from streamrobust.saving.structs import export_struct, restore_struct
from tests.streaming import MONDAY

YEAR = 365 * 1440  # All times here are in minutes.


def timed(keys, minutes=None, cuts=(), stage=None):
    """Return the readings after each row, with times in minutes. The stage is restarted at each cut."""
    stage, parts = stage or StreamClock(None, 10), []
    for start, stop in pairwise(sorted({0, *cuts, len(keys)})):
        texts, codes = np.unique(keys[start:stop], return_inverse=True)
        rows = MonitorRows(positions=np.arange(start, stop), keys=Labels(codes, list(map(str, texts))))
        if minutes is not None:
            rows.times = np.round((MONDAY + 60 * minutes[start:stop]) * 1e6).astype(np.int64)
        parts += stage.gather(rows)
        stage.state = restore_struct(StreamClockState, export_struct(stage.state))
    now, uptime, sweep, step = (
        np.concatenate([getattr(rows, name) for rows in parts]) for name in ("now", "uptime", "sweep", "step")
    )
    assert (np.diff(uptime) >= 0).all()
    assert set(np.diff(sweep)) <= {0, 1}
    return (now - MONDAY) / 60, uptime / 60, sweep, step / 60


def grid(keys=10, steps=400, seed=None):
    names = np.tile(np.arange(keys), (steps, 1))
    names = names if seed is None else np.random.default_rng(seed).permuted(names, axis=1)
    return names.ravel(), np.repeat(np.arange(steps, dtype=float), keys)


def inserted(feed, row, key, minutes):
    return np.insert(feed[0], row, np.full(len(minutes), key)), np.insert(feed[1], row, minutes)


def longest_absence(keys, uptime):
    """Of any key, up to the end of the stream."""
    return max(np.diff(np.append(uptime[keys == key], uptime[-1])).max() for key in np.unique(keys))


def ends_of_steps(minutes):
    return np.append(np.diff(minutes) > 0, True)


def poisson(rates, length=400, seed=0):
    rng = np.random.default_rng(seed)
    keys = rng.permutation(np.repeat(np.arange(len(rates)), rng.poisson(np.multiply(rates, length))))
    return keys, np.sort(rng.uniform(0, length, len(keys)))


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("jitter", [0, 0.1])
@pytest.mark.parametrize("length", [1 / 60, 1, 1440])
def test_a_sweep_ends_on_the_last_row_of_each_step(seed, jitter, length):
    keys, steps = grid(seed=seed)
    noise = np.random.default_rng(0).uniform(-jitter, jitter, len(keys))
    now, uptime, sweep, step = timed(keys, (steps + noise) * length)
    ends = ends_of_steps(steps)
    assert (np.diff(sweep) == ends[1:])[100:].all()
    assert now[ends][10:] / length == pytest.approx(steps[ends][10:], abs=jitter + 1e-6)
    assert uptime[-1] / length == pytest.approx(399, abs=5)
    assert step[-1] == pytest.approx(length, rel=0.05)


def test_a_lone_key_has_a_sweep_for_each_row():
    minutes = np.array([0, 1, 2, 2, 3, 70 * YEAR, 4, 3, 5, 500, 501, 502, 503, 504.0])
    now, uptime, sweep, _ = timed(np.zeros(14), minutes)
    assert sweep.tolist() == list(range(1, 15))
    assert now[:11].tolist() == [0, 1, 2, 2, 3, 3, 4, 4, 5, 5, 5]
    assert (now[-1], uptime[-1]) == (504, pytest.approx(8, abs=1))


@pytest.mark.parametrize("keys", [1, 7])
def test_without_times_a_row_of_each_key_is_a_minute(keys):
    names, steps = grid(keys)
    _, uptime, sweep, _ = timed(names)
    assert (np.diff(sweep) == ends_of_steps(steps)[1:])[3 * keys :].all()
    assert uptime[-1] == pytest.approx(399, abs=2)
    assert timed(poisson([1] * 100)[0])[1][-1] == pytest.approx(400, rel=0.1)


def skewed(by, keys=10):
    names, minutes = grid(keys)
    return names, minutes + by * ((names == 1) & (minutes >= 50))


WRONG_CLOCKS = {
    "two rows of 2099 first": inserted(grid(), 0, 0, 70 * YEAR + np.arange(2)),
    "the same from a key that never comes again": inserted(grid(), 0, 99, 70 * YEAR + np.arange(2)),
    "a row of 1970 first": inserted(grid(), 0, 0, [-54 * YEAR]),
    "200 rows of 2099": inserted(grid(), 1003, 5, 70 * YEAR + np.arange(200)),
    "200 rows of 2099 between two steps": inserted(grid(), 1000, 5, 70 * YEAR + np.arange(200)),
    "200 rows with one stamp of 2099": inserted(grid(), 1003, 5, np.full(200, 70 * YEAR)),
    "200 rows of 1970": inserted(grid(), 1003, 5, -54 * YEAR + np.arange(200)),
    "a backlog": inserted(grid(), 2003, 99, np.arange(200)),
    "one fast": skewed(5),
    "one a step fast": skewed(1),
    "one slow": skewed(-5),
    "one of two fast": skewed(70 * YEAR, 2),
    "one of two slow": skewed(-54 * YEAR, 2),
}


@pytest.mark.parametrize("name", WRONG_CLOCKS)
def test_a_wrong_clock_moves_nothing(name):
    keys, minutes = WRONG_CLOCKS[name]
    now, uptime, sweep, _ = timed(keys, minutes)
    assert now[-1] == 399
    assert (np.diff(now[100:]) >= 0).all()
    assert uptime[-1] == pytest.approx(399, abs=5)
    assert longest_absence(keys[keys < 99], uptime[keys < 99]) <= 3
    count = len(np.unique(keys[-100:]))
    assert np.diff(sweep[-101:]).tolist() == ([0] * (count - 1) + [1]) * (100 // count)


@pytest.mark.parametrize("leap", [480, -60, 70 * YEAR])
@pytest.mark.parametrize("count", [1, 10])
def test_a_leap_of_all_keys_is_followed_and_not_counted(leap, count):
    keys, minutes = grid(count)
    now, uptime, _, _ = timed(keys, minutes := minutes + leap * (minutes >= 200))
    assert (now[count * 203 - 1], now[-1]) == (202 + leap, 399 + leap)
    assert uptime[-1] == pytest.approx(399, abs=3)
    assert longest_absence(keys, uptime) <= 2


@pytest.mark.parametrize("pause", [0, 480])
@pytest.mark.parametrize("survivors", [1, 4])
def test_time_goes_on_when_most_keys_die(pause, survivors):
    keys, steps = grid()
    alive = (keys < survivors) | (steps < 200)
    keys, steps = keys[alive], steps[alive]
    now, uptime, sweep, _ = timed(keys, steps + pause * (steps >= 200))
    assert (now[-1], uptime[-1]) == (399 + pause, pytest.approx(399, abs=7))
    assert (np.diff(sweep) == ends_of_steps(steps)[1:])[2000 + 4 * survivors :].all()


@pytest.mark.parametrize("block", [20, 400])
def test_keys_that_come_in_blocks_cover_the_same_time_once(block):
    keys, minutes = grid()
    order = np.lexsort((keys, minutes // block))
    _, uptime, sweep, _ = timed(keys[order], minutes[order])
    assert uptime[-1] == pytest.approx(399, abs=1)
    assert max(uptime[-1] - uptime[keys[order] == key][-1] for key in range(10)) == 0
    assert sweep[-1] > 0.7 * len(keys)


def staggered():
    keys, minutes = grid()
    return keys, minutes + keys / 10


IRREGULAR = {
    "staggered": staggered(),
    "poisson": poisson([1] * 200),
    "three poisson": poisson([1] * 3),
    "a long tail": poisson([1] * 5 + [1 / 100] * 2000),
    "keys come and go": (grid()[0] + 10 * ((grid()[1] + 3 * grid()[0]) // 30), grid()[1]),
    "keys come once": (np.arange(4000), np.arange(4000) / 10),
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_arrivals_are_followed_closely(name):
    keys, minutes = IRREGULAR[name]
    now, uptime, sweep, _ = timed(keys, minutes)
    assert np.quantile(minutes - now, 0.95) < 4
    assert uptime[-1] == pytest.approx(400, rel=0.1)
    assert 150 < sweep[-1] < 1000


def test_one_chatty_key_does_not_set_the_step():
    keys, minutes = grid()
    keys, minutes = np.append(keys, np.full(24_000, 99)), np.append(minutes, np.arange(24_000) / 60)
    order = np.argsort(minutes, kind="stable")
    _, _, sweep, step = timed(keys[order], minutes[order])
    assert (step[-1], sweep[-1] - sweep[-7000]) == (1, 100)


@pytest.mark.parametrize("name", [*WRONG_CLOCKS, *IRREGULAR])
def test_nothing_depends_on_batches_or_restarts(name):
    keys, minutes = (WRONG_CLOCKS | IRREGULAR)[name]
    cuts = np.random.default_rng(0).integers(len(keys), size=30).tolist()
    np.testing.assert_array_equal(timed(keys, minutes, cuts), timed(keys, minutes))


def test_keys_that_have_gone_are_forgotten():
    stage = StreamClock(None, 10)
    timed(np.arange(200_000), np.zeros(200_000), range(0, 200_000, 10_000), stage)
    assert len(stage.state.origins[0].slots) <= 50_000
    keys, minutes = grid(steps=4000)
    timed(keys + 10 * (minutes // 200), minutes, range(0, 40_000, 500), stage := StreamClock(None, 10))
    assert len(stage.state.origins[0].slots) <= 30


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_summary_says_when_a_keys_rows_are_out_of_order(is_shuffled):
    keys, minutes = skewed(5, 2)
    timed(
        keys,
        np.random.default_rng(0).permutation(minutes) if is_shuffled else minutes,
        stage=(stage := StreamClock(None, 10)),
    )
    assert [note[:28] + note[-16:] for note in stage.summary({})] == [
        "Note: Rows are out of order:so sort by time."
    ] * is_shuffled
