"""The buckets and the band, against plain NumPy."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamrobust.dashboard import excerpts, history
from streamrobust.dashboard.dashboard import Dashboard
from streamrobust.dashboard.points import POSITION, Points
from tests.dashboard.support import THRESHOLD, detail, latest_rows, record, show


def dirty(seed, rows, fields):
    rng = np.random.default_rng(seed)
    values = rng.standard_t(3, (rows, fields))
    values[rng.random(values.shape) < 0.1] = np.nan
    scores = rng.exponential(0.7, rows)
    scores[:64] = 0
    shares = rng.dirichlet(np.full(fields, 0.3), rows)
    return {"values": values, "scores": scores, "expected": rng.normal(size=values.shape), "shares": shares}


def fed(columns, cuts=()):
    dashboard = Dashboard("test")
    for start, stop in itertools.pairwise([0, *cuts, len(columns["scores"])]):
        show(dashboard, first=start, **{name: column[start:stop] for name, column in columns.items()})
    return dashboard


def buckets(dashboard, key=""):
    return Points.of_buckets(dashboard.history.whole(dashboard.keys.slots[key]))


def lowest(rows):
    return np.where(np.isnan(rows), np.inf, rows).min(axis=0)


def plain_band_low(values, scores):
    edges, normal, edge = [], [], np.full(values.shape[1], np.inf)
    for row, score in zip(values, scores, strict=True):
        edges.append(edge)
        if score < THRESHOLD and (normal or score > 0):
            normal.append(row)
            if len(normal) % 64 == 0:
                blocks = np.reshape(normal[-512:], (-1, 64, len(row)))
                rank = 1 if len(blocks) > 2 else 0
                low = np.sort(np.nanmin(blocks, axis=1), axis=0)[rank]
                high = np.sort(np.nanmax(blocks, axis=1), axis=0)[-1 - rank]
                edge = low - 0.1 * (high - low)
    return np.array(edges)


@pytest.mark.parametrize(("rows", "fields"), [(1, 1), (700, 3), (1025, 8), (5000, 11)])
@pytest.mark.parametrize("timed", [False, True])
def test_each_bucket_describes_its_own_rows_wherever_batches_are_cut(rows, fields, timed):
    columns = dirty(rows, rows, fields)
    values, scores, expected, shares = columns.values()
    at, band_low = np.arange(rows), plain_band_low(values, scores)
    if timed:
        at, band_low = 1e9 + 60 * at, expected + 1 - 2 * shares
        columns |= {"times": at, "forecasts": expected + 1, "margins": 2 * shares}
    cuts = sorted(set(np.random.default_rng(0).integers(0, rows, 12).tolist()) - {0})
    got = buckets(dashboard := fed(columns, cuts))

    assert got.rows.sum() == rows
    assert len(set(got.rows[:-1])) <= 1
    assert min(rows, 500) <= len(got.rows) <= 1024
    edges = np.concatenate([[0], got.rows.cumsum()]).astype(int)
    blamed = (scores >= THRESHOLD)[:, None] & (shares >= shares.max(axis=1, keepdims=True) / 2)
    distances = np.where(blamed & ~np.isnan(values), np.abs(values - expected), -1)
    for i, own in enumerate(itertools.starmap(slice, itertools.pairwise(edges))):
        assert (got.start[i], got.end[i]) == (at[own][0], at[own][-1])
        assert (got.peak[i], got.alerts[i]) == (scores[own].max(), (scores[own] >= THRESHOLD).sum())
        assert got.low[i].tolist() == lowest(values[own]).tolist()
        assert (-got.high[i]).tolist() == lowest(-values[own]).tolist()
        assert np.allclose(got.band_low[i], lowest(band_low[own]), rtol=1e-12)
        assert_array_equal(~np.isnan(got.marked[i]), distances[own].max(axis=0) >= 0)
        for j in np.flatnonzero(~np.isnan(got.marked[i])):
            row = own.start + distances[own, j].argmax()
            assert (got.marked[i, j], got.expected[i, j]) == (values[row, j], expected[row, j])
        assert not got.alerts[i] or got.peak_at[i] == at[own][scores[own].argmax()]

    last = latest_rows(dashboard)
    got = (
        last.start,
        dashboard.history.latest(0)[:, POSITION],
        last.peak,
        last.low,
        last.band_low,
        last.expected,
    )
    plain = at, np.arange(rows), scores, values, band_low, np.where(blamed, expected, np.nan)
    for kept, column in zip(got, plain, strict=True):
        assert_allclose(kept, column[-500:], rtol=1e-12)


def test_the_band_holds_nearly_all_normal_rows_and_ignores_a_wild_one():
    values = np.random.default_rng(0).normal(50, 2, (1000, 20))
    values[[10, 500]] = 1e308
    scores = np.r_[np.zeros(64), np.ones(936)]  # one in the warm-up, and one that the model missed
    got = buckets(fed({"values": values, "scores": scores}))
    assert_allclose(np.median(got.band_high[600:]), 50 + 3.2 * 2, rtol=0.02)
    assert got.band_high.max() < 62
    assert ((values < got.band_low) | (values > got.band_high))[600:].mean() < 0.01


def test_more_keys_and_fields_cost_detail_but_no_peak():
    values = np.zeros(3001)
    values[[17, 2999]] = 1e9, -1e9
    dashboard = fed({"values": values, "scores": np.where(values, 40.0, 1.0)})
    show(dashboard, np.ones((300, 256)), keys=[f"k{i}" for i in range(300)], first=3001)
    got = buckets(dashboard)
    assert len(got.rows) < 30
    assert (got.rows.sum(), got.alerts.sum(), got.peak.max()) == (3001, 2, 40)
    assert (got.low[:, 0].min(), got.high[:, 0].max()) == (-1e9, 1e9)
    assert got.marked[~np.isnan(got.marked)].tolist() == [1e9, -1e9]
    assert not np.isfinite(got.low[:, 1:]).any()
    last = latest_rows(dashboard)
    assert (last.low[:, 0].tolist(), np.isnan(last.low[:, 1:]).all()) == (
        values[-len(last.start) :].tolist(),
        True,
    )


def test_memory_is_bounded_as_keys_pass_by_and_the_troubled_stay():
    show(Dashboard("compiles"), np.ones(10))
    dashboard, scores = Dashboard("test"), np.ones(20_000)
    tracemalloc.start()
    for batch in range(3):
        scores[-1] = 50 - batch
        keys = [f"{batch}-{i}" for i in range(5_000)]
        show(dashboard, np.ones((20_000, 10)), scores, keys=keys, first=batch * 20_000)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 180e6
    assert len(dashboard.keys.slots) == 10_000
    for batch in range(3):
        assert latest_rows(dashboard, f"{batch}-4999").peak.tolist() == [1, 1, 1, 50 - batch]
    assert buckets(dashboard, "2-4000").rows.sum() == 4  # in a slot that another key has left


def kept_rows(dashboard, number):
    found = detail(dashboard, "", recent=False, incident=f"#{number}")["excerpts"]
    assert all(excerpt["fields"][0]["low"] == excerpt["position"] for excerpt in found)
    return {row for excerpt in found for row in excerpt["position"]}


@pytest.mark.parametrize("batch", [1, 7, 100, 4000])
def test_the_rows_around_an_incidents_start_peak_and_end_are_kept_wherever_batches_are_cut(batch):
    dashboard, scores = Dashboard("test"), np.ones(4000)
    spans = {1: (10, 10), 2: (500, 700), 3: (1000, 2500), 4: (3990, 3999)}
    for start, end in spans.values():
        scores[start : end + 1] = 5
    scores[1500], scores[2000] = 8, 9
    for first in range(0, 4000, batch):
        last, records = min(first + batch, 4000) - 1, []
        for number, (start, end) in spans.items():
            if start <= last and first <= end + 5:
                records += [record("", "open", start, number=number)] * (first <= start)
                closed = record("", "closed", end + 5, number=number, start_row=start, end_row=end)
                records += [closed] * (end + 5 <= last)
        show(dashboard, np.arange(first, last + 1), scores[first : last + 1], first=first, incidents=records)
    assert kept_rows(dashboard, 1) == set(range(43))
    assert kept_rows(dashboard, 2) >= set(range(468, 716))
    assert kept_rows(dashboard, 3) == {*range(968, 1228), *range(1968, 2033), *range(2468, 2533)}
    assert kept_rows(dashboard, 4) == set(range(3500, 4000))  # It is open, so it has the latest rows too.


def test_when_room_runs_out_the_worst_incidents_keep_their_rows(monkeypatch):
    monkeypatch.setattr(excerpts, "EXCERPT_BYTES", 20 * 65 * 56)
    dashboard = Dashboard("test")
    for i in range(100):
        incident = record("", "closed", 100 * i + 50, number=i, peak=50.0 if i == 3 else 5.0)
        show(dashboard, 100 * i + np.arange(100), first=100 * i, incidents=[incident])
    kept = [i for i in range(100) if kept_rows(dashboard, i)]
    copied = [it for it in dashboard.excerpts.kept.values() if len(it.rows)]  # The ring has the last five.
    assert (15 <= len(copied) <= 20, kept[0], kept[-1]) == (True, 3, 99)


@pytest.mark.parametrize("seed", range(6))
def test_short_rings_lose_no_row_of_an_incident_while_keys_and_fields_join(seed, monkeypatch):
    """The rings shrink from 120 rows to 16. Key a's value in each row is that row's number among its own."""
    monkeypatch.setattr(history, "ROWS_BYTES", 120 * 56)
    rng, dashboard, scores = np.random.default_rng(seed), Dashboard("test"), np.ones(1500)
    start, peak, end = 100, rng.integers(400, 900), rng.integers(1000, 1300).item()
    scores[start : end + 1], scores[peak] = 5, 9
    first = 0
    while first < len(scores):
        own = np.arange(first, min(first + rng.choice([1, 3, 40, 200]), len(scores)))
        keys, fields = "abcdefgh"[: 1 + first // 180], 1 + first // 700
        records = [record("a", "open", start)] * (start in own)
        records += [record("a", "closed", end + 5, start_row=start, end_row=end)] * (end + 5 in own)
        rows = np.tile(own, len(keys))
        show(
            dashboard,
            rows[:, None].repeat(fields, 1),
            scores[rows],
            keys=keys,
            positions=rows,
            incidents=records,
        )
        first += len(own)
    (found,) = detail(dashboard, "a", incident="a#1")["excerpts"]
    wanted = {*range(start - 32, start + 228), *range(peak - 32, peak + 33), *range(end - 27, end + 33)}
    assert wanted <= set(found["position"]) <= wanted | set(range(end - 32, end))
    assert (found["fields"][0]["low"], dashboard.history.rings.shape[1]) == (found["position"], 16)
