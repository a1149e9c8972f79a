"""The size of a report, and what it keeps."""

import numpy as np

from streamrobust.dashboard.dashboard import Dashboard
from streamrobust.dashboard.report import write_report
from tests.dashboard.support import record, show, unpacked


def test_ten_million_rows_make_a_small_file_that_has_every_peak(tmp_path):
    dashboard, rng, size = Dashboard("test"), np.random.default_rng(0), 500_000
    noise, chance = rng.normal(size=(size, 2)), rng.exponential(0.43, size)
    spikes = {batch * size + 1234 * batch: (-1) ** batch * (100.0 + batch) for batch in range(1, 20)}
    for first in range(0, 20 * size, size):
        values, scores = noise.copy(), chance.copy()
        for row in spikes:
            if first <= row < first + size:
                values[row - first, 0], scores[row - first] = spikes[row], 30
        show(dashboard, values, scores, first=first)
    write_report(dashboard, path := tmp_path / "report.html")

    assert path.stat().st_size < 2.5e6
    detail = unpacked(path, "0")
    field, buckets = detail["whole"]["fields"][0], detail["whole"]
    assert sum(buckets["rows"]) == 10_000_000
    for row, value in spikes.items():
        i = int(np.searchsorted(buckets["end"], row))
        assert (field["high" if value > 0 else "low"][i], buckets["peak"][i]) == (value, 30)
        assert (field["marked"][i], buckets["at"][i]) == (value, row)


def test_with_many_keys_the_worst_get_the_charts(tmp_path):
    dashboard, scores = Dashboard("test", "key"), np.ones(1200 * 250)
    scores[-1] = 50
    values = np.random.default_rng(0).normal(size=(len(scores), 5))
    show(dashboard, values, scores, keys=[f"k{i}" for i in range(1200)])
    write_report(dashboard, path := tmp_path / "report.html")

    assert path.stat().st_size < 4e6
    overview = unpacked(path, "overview")
    assert (len(overview["keys"]), overview["matches"]) == (1000, 1200)
    assert unpacked(path, overview["charts"][0][1])["key"] == "k1199"
    assert 50 < len(overview["charts"]) < 1000


def test_the_worst_incidents_get_their_rows_within_the_same_size(tmp_path):
    dashboard, values = Dashboard("test"), np.random.default_rng(0).normal(size=(60_000, 20))
    incidents = [record("", "closed", 200 * i + 50, number=i, peak=5.0 + i) for i in range(300)]
    show(dashboard, values, incidents=incidents)
    write_report(dashboard, path := tmp_path / "report.html")

    assert path.stat().st_size < 4e6
    kept = unpacked(path, "overview")["excerpts"]
    assert 40 < len(kept) < 200
    assert [id for id, _ in kept] == [f"#{299 - i}" for i in range(len(kept))]
    assert unpacked(path, kept[0][1])[0]["fields"][7]["low"] == values[59_818:59_883, 7].tolist()
