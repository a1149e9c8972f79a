"""Threads share the work, stay within their number, and pass on errors."""

import threading

import numpy as np
import pytest

from streamrobust.pipeline.threads import THREAD_ROWS, Threads


@pytest.mark.parametrize("seed", range(5))
def test_each_key_is_in_one_range(seed):
    rng, ranges = np.random.default_rng(seed), []
    bounds = np.cumsum([0, *rng.zipf(1.5, 300).clip(1, 20 * THREAD_ROWS)]) * 50
    Threads(3).share_keys(ranges.append, bounds)
    assert len(ranges) > 1
    assert sorted(key for part in ranges for key in part) == list(range(300))


def test_the_next_item_is_made_while_one_is_in_hand_and_takes_the_other_threads():
    threads, lock, busy, most = Threads(2), threading.Lock(), [0], [0]
    is_made = threading.Event()

    def work(keys):
        with lock:
            busy[0] += 1
            most[0] = max(most[0], busy[0])
        np.sort(np.arange(100_000)[::-1])  # This releases the GIL.
        with lock:
            busy[0] -= 1

    def items():
        yield "first"
        threads.share_keys(work, THREAD_ROWS * np.arange(33))
        is_made.set()
        yield "second"

    ahead = threads.one_ahead(items())
    assert next(ahead) == "first"
    assert is_made.wait(60)
    assert most == [1]
    assert list(ahead) == ["second"]


def test_an_error_in_the_other_thread_reaches_the_caller_and_no_thread_is_left():
    def items():
        yield 1
        raise ValueError("bad")

    before = threading.active_count()
    with pytest.raises(ValueError, match="bad"):
        list(Threads(2).one_ahead(items()))
    assert threading.active_count() == before
