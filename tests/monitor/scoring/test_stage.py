"""A key's scores depend on its rows alone, though its first rows are held and its fields change."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from streamrobust.monitor import Monitor
from streamrobust_connectors import Batch
from tests.streaming import feed, feed_with_restarts


def scores(table, length, *, restarts=False):
    def make():
        return Monitor(key="host", time="at", emit="all")

    starts = range(0, len(table), length)
    batches = [Batch(table.slice(i, length), np.arange(i, i + length)) for i in starts]
    lines = feed_with_restarts(make, batches)[0] if restarts else feed(make(), batches)[0]
    return [line["score"] for line in lines]


@pytest.mark.parametrize("late_fields", [0, 14])
def test_scores_depend_on_neither_batches_nor_restarts(late_fields):
    """The zone is an hour ahead, which held rows must remember. Late fields call for a larger reservoir."""
    rng, step = np.random.default_rng(0), np.arange(900) // 3
    first = datetime(2024, 1, 1, tzinfo=UTC).astimezone(timezone(timedelta(hours=1)))
    columns = {
        "host": np.arange(900) % 3,
        "at": [(first + timedelta(hours=int(i))).isoformat() for i in step],
    }
    columns |= {name: rng.normal(size=900) + 9 * (step % 24 < 8) for name in "ab"}
    columns |= {f"x{j}": pa.array(rng.normal(size=900), mask=step < 7) for j in range(late_fields)}
    table = pa.record_batch(columns)
    whole = scores(table, 900)
    assert np.mean(whole[300:]) > 0.2
    assert scores(table, 4) == scores(table, 50, restarts=True) == whole
