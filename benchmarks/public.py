"""Accuracy on public data, with default settings: python benchmarks/public.py FOLDER [PART...]

The sets are not shipped. FOLDER holds them as Parquet files, in the layout that docs/benchmarks.md gives.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view
from river import compose, forest, preprocessing
from sklearn.metrics import roc_auc_score

from streamrobust import anomaly, datasets, ensemble, linear_model
from streamrobust.monitor import Monitor, Scored
from streamrobust.monitor.history import JOINED
from streamrobust.monitor.incidents.record import pages
from streamrobust.monitor.known_faults import judge
from streamrobust.monitor.periods import Period
from streamrobust_connectors import transform

Rows = Iterator[list[str]]
TABLE_ROWS = 5000
TABLES = {
    "regression/abalone": "number",
    "regression/california_housing": "number",
    "mixed/diamonds": "number",
    "classification/elec2": "class",
    "mixed/phoneme": "class",
}


def each_series(path: Path) -> Iterator[tuple[str, pa.Table]]:
    table = pq.read_table(path)
    for name in table["series"].unique().to_pylist():
        yield name, table.filter(pc.field("series") == name).drop_columns("series")


def paging(folder: Path) -> Rows:
    """Pages against the faults that operators labelled. Rows labelled -1 are history, and are not scored."""
    yield ["Set", "Faults", "Caught", "False pages", "F1"]
    for path in sorted(folder.glob("operations/*.parquet")):
        counts = np.zeros(3, int)
        for _, table in each_series(path):
            labels, seen = table["label"].to_numpy(), list[Scored]()
            list(transform(Monitor(time="time", ignore=["label"], observers=[seen.append]), table))
            by_row = [replace(record, time=None) for scored in seen for record in scored.incidents]
            in_history = {it.group for it in by_row if it.is_critical and labels[it.row] < 0}
            faulty = np.flatnonzero(labels == 1)
            runs = np.split(faulty, 1 + np.flatnonzero(np.diff(faulty) > JOINED))
            faults = [Period(run[0], run[-1]) for run in runs if len(run)]
            outcome = judge(1, [it for it in by_row if it.group not in in_history], faults, {"": 1})
            counts += len(faults), outcome.caught, len(outcome.false_pages)
        yield [path.stem, *map(str, counts), f"{2 * counts[1] / counts.sum():.2f}"]


def fleets(folder: Path) -> Rows:
    """Whole systems from their first row, with faults that the sets' authors injected."""
    yield ["Fleet", "Keys", "Hours", "Pages", "Faults", "Caught", "Calm hours", "Pages in those"]
    for path in sorted(folder.glob("fleets/*.parquet")):
        table, known = pq.read_table(path), json.loads(path.with_suffix(".json").read_text())
        seen = list[Scored]()
        list(transform(Monitor(key="service", time="time", observers=[seen.append]), table))
        sent = np.array([it.time for it in pages(it for scored in seen for it in scored.incidents)], "M8[us]")
        faults = np.array([(it["start"], it["end"]) for it in known["faults"]], "M8[us]")
        calm = np.array(known["calm"], "M8[us]")
        in_faults, in_calm = ((at[:, :1] <= sent) & (sent <= at[:, 1:]) for at in (faults, calm))
        hours = len(table["time"].unique()) / 60, np.diff(calm).sum() / np.timedelta64(1, "h")
        counts = len(table["service"].unique()), hours[0], len(sent), len(faults), in_faults.any(axis=1).sum()
        yield [path.stem, *(f"{it:.0f}" for it in (*counts, hours[1], in_calm.sum()))]


def nab(folder: Path) -> Rows:
    """The Numenta Anomaly Benchmark's standard profile. A score counts if it tops the 100 before it."""
    windows, thresholds = json.loads((folder / "nab/windows.json").read_text()), np.arange(2.5, 8, 0.05)
    totals, count = np.zeros(len(thresholds)), 0
    for name, table in each_series(folder / "nab/nab.parquet"):
        scores = np.asarray(anomaly.SeriesDetector(time="timestamp").score_learn_many(table))
        before = sliding_window_view(np.r_[np.zeros(100), scores[:-1]], 100).max(axis=1)
        peaks = np.where(scores > before, scores, 0)
        peaks[: min(750, int(0.15 * len(peaks)))] = 0  # the benchmark's probation
        spans = [
            np.searchsorted(table["timestamp"].to_numpy(), np.array(it, "M8[us]")) for it in windows[name]
        ]
        totals += [_nab_points(np.flatnonzero(peaks >= threshold), spans) for threshold in thresholds]
        count += len(spans)
    points = 50 * (totals + count) / count  # 0 for no alarms, and 100 for perfect ones
    yield ["Threshold", "Score"]
    for at in (np.abs(thresholds - 3).argmin(), points.argmax()):
        yield [f"{thresholds[at]:.2f}", f"{points[at]:.1f}"]


def _nab_points(alarms: np.ndarray, spans: list[np.ndarray]) -> float:
    """A window earns up to 1 by its first alarm, or -1. A false alarm costs 0.11, or less just after one."""
    earned, costs = [], np.ones(len(alarms))
    for first, last in spans:
        credit = -np.tanh(2.5 * (alarms - last) / (last - first + 1))
        inside = (alarms >= first) & (alarms <= last)
        earned.append(credit[inside].max() / np.tanh(2.5) if inside.any() else -1)
        costs = np.where(inside, 0, np.where(alarms > last, -credit, costs))
    return sum(earned) - 0.11 * costs.sum()


def tables(folder: Path) -> Rows:
    """The mean absolute error or the accuracy, clean / with 5% of targets wrong and spikes in 5% of rows."""
    yield ["Data", "Boosted", "Linear", "river's forest"]
    for name, kind in TABLES.items():
        clean = [
            (row, row.pop("target")) for row in _shuffled(folder / f"{name}.parquet")[:TABLE_ROWS].to_pylist()
        ]
        clean = [({field: value for field, value in x.items() if value is not None}, y) for x, y in clean]
        wrong = {"flips" if kind == "class" else "targets": 0.05}
        dirty = list(datasets.Corrupted(clean, cells=0.05 / len(clean[0][0]), **wrong, seed=0))
        found = [
            [_progressive(model, seen, clean, kind) for model in _models(kind)] for seen in (clean, dirty)
        ]
        yield [Path(name).name, *map(" / ".join, zip(*found, strict=True))]


def _models(kind: str) -> list[Any]:
    def encoded(model: Any) -> Any:
        return (
            compose.SelectType(int, float) + (compose.SelectType(str) | preprocessing.OneHotEncoder()) | model
        )

    if kind == "class":
        return [
            ensemble.BoostedClassifier(seed=0),
            linear_model.RobustClassifier(seed=0),
            forest.ARFClassifier(seed=0),
        ]
    return [
        ensemble.BoostedRegressor(seed=0),
        *map(encoded, (linear_model.RobustRegressor(seed=0), forest.ARFRegressor(seed=0))),
    ]


def _progressive(model: Any, seen: list[Any], clean: list[Any], kind: str) -> str:
    """Predict each true row, and learn the one that was seen. The first fifth does not count."""
    results = []
    for event, (x, y) in zip(seen, clean, strict=True):
        guess = model.predict_one(x)
        results.append(guess == y if kind == "class" else abs(guess - y))
        model.learn_one(*event)
    score = mean(results[len(results) // 5 :])
    return f"{score:.1%}" if kind == "class" else f"{float(f'{score:.3g}'):,g}"


def outliers(folder: Path) -> Rows:
    """`RobustDetector`'s ROC AUC on shuffled rows, after the first 256."""
    found = {}
    for path in sorted(folder.glob("outliers/*.parquet")):
        table = _shuffled(path)
        scores = anomaly.RobustDetector(seed=0).score_learn_many(table.drop_columns("target"))
        found[path.stem] = roc_auc_score(table["target"].to_numpy()[256:], np.asarray(scores)[256:])
    yield [*found, "Mean"]
    yield [f"{auc:.3f}" for auc in (*found.values(), mean(found.values()))]


def _shuffled(path: Path) -> pa.Table:
    table = pq.read_table(path)
    return table.take(np.random.default_rng(0).permutation(len(table)))


if __name__ == "__main__":
    for part in (paging, fleets, nab, tables, outliers):
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            header, *body = part(Path(sys.argv[1]))
            print(f"\n{part.__doc__}\n")
            for cells in (header, ["---"] + ["--:"] * (len(header) - 1), *body):
                print("|", " | ".join(cells), "|", flush=True)
