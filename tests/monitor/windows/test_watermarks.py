"""Intervals under wrong clocks: each is compared with a plain count of the events by their stamps."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from streamrobust.monitor import Monitor
from tests.streaming import MONDAY, as_batches, feed, feed_with_restarts

YEAR = 365 * 86_400


def events(rates=(30, 30, 30), minutes=60, seed=0):
    """Return the seconds and hosts of Poisson events, at so many a minute for each host."""
    rng = np.random.default_rng(seed)
    hosts = rng.permutation(np.repeat(np.arange(len(rates)), rng.poisson(np.multiply(rates, minutes))))
    return np.sort(rng.uniform(0, 60 * minutes, len(hosts))), hosts


def gathered(seconds, hosts, cuts=(), origins=None, **settings):
    """Return the position, host, minute and count of each interval's row, and the rejected positions."""
    found = []

    class Gatherer(Monitor):
        def _answer(self, batches):
            for rows in batches:
                keys = np.array(rows.keys.texts, int)[rows.keys.codes]
                minutes, counts = (rows.times / 1e6 - MONDAY) / 60, np.nan_to_num(rows.columns[0], nan=-1)
                found.extend(
                    zip(*(it.tolist() for it in (rows.positions, keys, minutes, counts)), strict=True)
                )
            return []

    batches = as_batches({"at": MONDAY + seconds, "host": hosts}, cuts)
    if origins is not None:
        batches = [replace(batch, origin=int(origins[batch.positions[0]])) for batch in batches]
    done = feed_with_restarts(lambda: Gatherer(time="at", key="host", every="1m", **settings), batches)
    return found, [reject.position for reject in done[1]]


def assert_counted(found, seconds, hosts, host):
    """Each minute comes once and in order, with the right count. The first and last may have none."""
    right = Counter((seconds[hosts == host] // 60).tolist())
    own = [(minute, count) for _, key, minute, count in found if key == host]
    assert [minute for minute, _ in own] == list(np.arange(min(right), max(own[-1][0], *right) + 1))
    assert all(count == right[minute] for minute, count in own[1:-1])


def burst(seconds, hosts, by, count, at=2000):
    """Host 0 sends wrong stamps on end, twenty seconds apart."""
    wrong = seconds[at] + by + 20 * np.arange(count)
    return np.insert(seconds, at, wrong), np.insert(hosts, at, np.zeros(count, int))


def skewed(seconds, hosts, by, start=0, stop=np.inf, wrong=(0,)):
    return seconds + by * (np.isin(hosts, wrong) & (seconds >= start) & (seconds < stop)), hosts


WRONG_CLOCKS = {
    **{f"{by} s fast": skewed(*events(), by) for by in (100, 300, -300, 70 * YEAR)},
    **{f"set by {by} s": skewed(*events(), by, 1000) for by in (200, 3600, -3600, -50 * YEAR)},
    **{f"{by} s for a while": skewed(*events(), by, 1000, 1600) for by in (300, -300, 70 * YEAR)},
    "two of three fast": skewed(*events(), 300, wrong=(0, 1)),
    "two of three set ahead": skewed(*events(), 240, 1000, wrong=(0, 1)),
    "a busy key fast beside a rare one": skewed(*events((30, 0, 0.3), 300), 240),
    "two rows of 2099 first": burst(*events(), 70 * YEAR, 2, at=0),
    "six rows of 2099": burst(*events(), 70 * YEAR, 6),
    "200 rows of 2099": burst(*events(), 70 * YEAR, 200),
    "20 rows a day ahead": burst(*events(), 86_400, 20),
    "a backlog": burst(*events(), -7200, 200),
}


@pytest.mark.parametrize("name", WRONG_CLOCKS)
def test_a_wrong_clock_costs_no_other_key_a_row(name):
    seconds, hosts = WRONG_CLOCKS[name]
    found, rejected = gathered(seconds, hosts)
    assert_counted(found, seconds, hosts, 2)
    assert 2 not in hosts[rejected]
    assert len(rejected) < 200  # The sender itself is followed within a few minutes.
    assert gathered(seconds, hosts, np.random.default_rng(0).integers(len(hosts), size=12)) == (
        found,
        rejected,
    )


@pytest.mark.parametrize("by", [300, -300, 70 * YEAR])
def test_a_sender_whose_clock_is_always_wrong_is_judged_in_its_own_time(by):
    seconds, hosts = skewed(*events(), by)
    is_alive = (hosts > 0) | (np.arange(len(hosts)) < 3000)
    found, rejected = gathered(seconds[is_alive], hosts[is_alive])
    assert_counted(found, seconds[is_alive], hosts[is_alive], 0)
    assert not rejected
    assert sum(count == 0 for _, key, _, count in found if key == 0) > 15


@pytest.mark.parametrize("rates", [(30,), (0.1,), (0.2,) * 50, (30, 30) + (0.2,) * 30])
def test_intervals_are_whole_and_close_soon(rates):
    seconds, hosts = events(rates, 200)
    found, rejected = gathered(seconds, hosts)
    assert not rejected
    for host in range(len(rates)):
        assert_counted(found, seconds, hosts, host)
    waits = [seconds[position] / 60 - (minute + 1) for position, _, minute, _ in found]
    assert np.median(waits) < {1: 1.1 if rates[0] > 1 else 30, 50: 8, 32: 3}[len(rates)]


@pytest.mark.parametrize("by", [86_400, 70 * YEAR, 240])
def test_one_wrong_sender_among_those_of_one_key_closes_nothing(by):
    seconds, senders = skewed(*events(), by, 100)
    found, rejected = gathered(seconds, np.zeros_like(senders))
    assert set(senders[rejected]) <= {0}
    assert min(count for *_, minute, count in found if 0 < minute < 59) > 35


def test_time_goes_back_for_all_keys_with_no_empty_or_double_interval():
    seconds, hosts = events(minutes=180)
    found, rejected = gathered(seconds - 3600 * (seconds >= 7200), hosts)
    assert len(rejected) < 3 * 90
    assert all(count == -1 or 10 < count < 58 for *_, count in found)
    assert len(found) > 3 * 175


@pytest.mark.parametrize(("on", "period"), [(10, 300), (600, 3600)])
def test_a_dead_key_keeps_up_with_a_stream_that_pauses(on, period):
    seconds, hosts = events((60, 60, 60), 400)
    is_sent = (seconds % period < on) & ((hosts > 0) | (seconds < 200 * 60))
    found, rejected = gathered(seconds[is_sent], hosts[is_sent])
    assert not rejected
    assert_counted(found, seconds[is_sent], hosts[is_sent], 1)
    lags = [seconds[is_sent][position] / 60 - minute for position, key, minute, _ in found if key == 0]
    assert len(lags) > 350
    assert max(lags) < period / 60 + 25


def test_a_file_may_be_sorted_by_key():
    seconds, hosts = events()
    order = np.argsort(hosts, kind="stable")
    found, rejected = gathered(seconds[order], hosts[order])
    assert not rejected
    assert min(abs(count) for *_, count in found) > 0
    for host in range(3):
        assert_counted(found, seconds, hosts, host)


@pytest.mark.parametrize("share_keys", [False, True])
def test_one_origin_may_be_far_ahead_of_another(share_keys):
    seconds, hosts = events((30,) * 4)
    origins = np.arange(len(hosts)) % 2 if share_keys else hosts % 2
    order = np.lexsort((origins, np.digitize(seconds, [20, 40, 1800])))
    cuts = np.flatnonzero(np.diff(origins[order])) + 1
    found, rejected = gathered(seconds[order], hosts[order], cuts, origins[order])
    assert not rejected
    for host in range(4):
        assert_counted(found, seconds, hosts, host)


def test_keys_that_have_gone_are_forgotten():
    seconds = np.arange(12_000) * 10.0
    found, _ = gathered(seconds, hosts := np.arange(12_000) // 3)
    assert max(Counter(key for _, key, *_ in found).values()) <= 120
    monitor = Monitor(time="at", key="host", every="1m")
    monitor._answer = lambda batches: []
    feed(monitor, as_batches({"at": MONDAY + seconds, "host": hosts}, range(0, 12_000, 300)), finish=False)
    assert len(monitor._stages.gather[0].state.slots) < 400
