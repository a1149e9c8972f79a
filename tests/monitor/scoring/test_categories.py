import math
from collections import Counter

import numpy as np
import pytest

from streamrobust.monitor import Monitor
from streamrobust.monitor.scoring import categories
from tests.streaming import MONDAY, as_batches, feed, feed_with_restarts


def requests(rows, seed=0):
    rng = np.random.default_rng(seed)
    status = rng.choice([200, 304, 404], rows, p=[0.93, 0.05, 0.02])
    return {"status": status, "ms": rng.normal(20, 2, rows), "at": MONDAY + np.arange(rows)}


def scores_of(values, room=categories.MAX_VALUES):
    (table := categories.Frequencies()).resize("values", room)
    categories.count_values(table, np.asarray(values), scores := np.zeros(len(values)))
    return scores


def test_a_score_is_the_share_of_rows_whose_value_is_as_rare():
    values, counts, right = np.random.default_rng(0).zipf(1.5, 800) % 100, Counter(), []
    for value in values:
        counts[value] += 1
        right.append(-math.log10(sum(n for n in counts.values() if n <= counts[value]) / counts.total()))
    assert scores_of(values) == pytest.approx(right)


@pytest.mark.parametrize("exponent", [1.01, 1.5, 3])
def test_the_rate_holds_with_more_values_than_there_is_room_for(exponent):
    values = np.random.default_rng(0).zipf(exponent, 30_000) % 2**40
    assert (scores_of(values, room=8) >= 2).mean() <= 0.012


def test_a_value_that_has_long_been_gone_is_rare_again():
    values = np.zeros(1_500_000, int)
    values[:1000] = values[-1] = 1
    assert scores_of(values)[-1] > 4


@pytest.mark.parametrize("ignore", [(), ["ms"]])
@pytest.mark.parametrize("emit", ["alerts", "incidents"])
def test_a_new_code_is_named_with_its_column(emit, ignore):
    columns = requests(6000)
    columns["status"][5000] = 418
    monitor = Monitor(time="at", categories="status", emit=emit, ignore=ignore, rate=4e-4)
    (line,) = [line for line in feed(monitor, as_batches(columns))[0] if line["row"] == 5000]
    assert [(item["field"], item["category"]) for item in line["fields"]] == [("status", "418")]
    assert "Categories: status" in monitor.summary()


def test_a_row_that_is_odd_in_both_ways_names_both():
    columns = requests(6000)
    columns["status"][5000], columns["ms"][5000] = 504, 9000
    lines, _ = feed(Monitor(categories="status", ignore="at"), as_batches(columns))
    (fields,) = [line["fields"] for line in lines if line["row"] == 5000]
    assert [(it["field"], it["category"], it["value"]) for it in fields] == [
        ("status", "504", None),
        ("ms", None, 9000),
    ]
    assert sum(item["share"] for item in fields) == pytest.approx(1)


def test_each_key_counts_for_itself_across_restarts():
    def make():
        return Monitor(key="site", categories="status", fields="ms", emit="all", rate=0.01)

    columns = requests(2000) | {"site": ["a", "b"] * 1000}
    columns["status"][::2] = columns["status"][1901] = 503
    whole, _ = feed(make(), as_batches(columns))
    assert whole[1901]["fields"][0]["category"] == "503"
    assert feed_with_restarts(make, as_batches(columns, [1, 700, 1900]))[0] == whole
