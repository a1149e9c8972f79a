"""The estimators beside river and Vowpal Wabbit, on the same streams: python benchmarks/learners.py [PART...]

Every model has its default settings, and predicts each row before it learns it. Times are the process's
own, as the best of three runs. Each part prints a table.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import vowpalwabbit
from river import anomaly, forest, linear_model, preprocessing
from sklearn.metrics import roc_auc_score

from streamrobust import datasets, dumps
from streamrobust.anomaly import RobustDetector
from streamrobust.ensemble import BoostedClassifier, BoostedRegressor
from streamrobust.linear_model import RobustClassifier, RobustRegressor

Events = list[tuple[dict[str, float], Any]]
Rows = Iterator[list[str]]
ROWS, WARM_UP = 20_000, 2000

PAIRS: dict[type, tuple[Callable[[], Any], type, str]] = {
    RobustRegressor: (
        lambda: preprocessing.StandardScaler() | linear_model.LinearRegression(),
        datasets.Regression,
        "predict_one",
    ),
    RobustClassifier: (
        lambda: preprocessing.StandardScaler() | linear_model.LogisticRegression(),
        datasets.Classification,
        "predict_one",
    ),
    RobustDetector: (
        lambda: preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0),
        datasets.Sensors,
        "score_one",
    ),
}


def follow(model: Any, ask: str, events: Events) -> list[Any]:
    answers, answer, learn = [], getattr(model, ask), model.learn_one
    for x, y in events:
        answers.append(answer(x))
        learn(x) if ask == "score_one" else learn(x, y)
    return answers


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    def once() -> float:
        start = time.process_time()
        work(*arguments)
        return time.process_time() - start

    return min(once() for _ in range(3))


def write_for_wabbit(path: Path, events: Iterable[Any]) -> list[str]:
    with path.open("w") as file:
        for x, y in events:
            print(2 * y - 1 if isinstance(y, bool) else y, "|", *(f"{k}:{x[k]:.7g}" for k in x), file=file)
    return ["--data", str(path), "--quiet"]


def wabbit(events: Events) -> np.ndarray:
    """Return Vowpal Wabbit's predictions. It gets river's scaler too: on raw units it does far worse."""
    scaler, labels = preprocessing.StandardScaler(), isinstance(events[0][1], bool)
    scaled = ((scaler.learn_one(x) or scaler.transform_one(x), y) for x, y in events)
    with tempfile.TemporaryDirectory() as folder:
        flags = [*write_for_wabbit(Path(folder, "rows"), scaled), "--predictions", f"{folder}/out"]
        vowpalwabbit.Workspace(arg_list=flags + ["--loss_function=logistic"] * labels).finish()
        found = np.loadtxt(f"{folder}/out")
    return found > 0 if labels else found


def accuracy() -> Rows:
    """On good rows: the distance from the truth in noise deviations, or errors above the least possible."""
    yield ["Stream", "streamrobust", "river", "Vowpal Wabbit"]
    for ours, wrong in ((RobustRegressor, "targets"), (RobustClassifier, "flips")):
        theirs, generate, ask = PAIRS[ours]
        stream = generate(ROWS, seed=0)
        for label, damage in {
            "clean": {},
            "10% of targets wrong": {wrong: 0.1},
            "10% at a leverage point": {"leverage": 0.1},
            "1% of cells spiked": {"cells": 0.01},
        }.items():
            dirty = datasets.Corrupted(stream, **damage, seed=0)
            events, good = list(dirty), ~dirty.spoiled() & (np.arange(ROWS) >= WARM_UP)
            found = follow(ours(seed=0), ask, events), follow(theirs(), ask, events), wabbit(events)
            yield [
                f"{generate.__name__}, {label}",
                *(_loss(np.array(f)[good], stream.truth[good]) for f in found),
            ]
    events = list(datasets.Sensors(ROWS, n_features=10, seed=0))
    scores = (
        follow(model, "score_one", events) for model in (RobustDetector(seed=0), PAIRS[RobustDetector][0]())
    )
    faults = [y for _, y in events[WARM_UP:]]
    yield ["Sensors with 1% faults, AUC", *(f"{roc_auc_score(faults, s[WARM_UP:]):.3f}" for s in scores), ""]


def _loss(found: np.ndarray, truth: np.ndarray) -> str:
    if truth.ndim == 1:
        return f"{np.sqrt(np.mean((found - truth) ** 2)):.3g}"
    return f"{np.mean(truth.max(axis=1) - truth[np.arange(len(truth)), found.astype(int)]):.2%}"


def events() -> Rows:
    """Microseconds to predict and learn one dict, and the slowest calls of `learn_one` by the wall clock."""
    yield ["Estimator", "Fields", "µs an event", "river", "Ratio", "99.9%, µs", "Worst, µs", "Saved, KiB"]
    for ours, (theirs, generate, ask) in PAIRS.items():
        for fields in (10, 100):
            rows = list(generate(ROWS, n_features=fields, seed=0))
            own, peer = (seconds(_afresh, make, ask, rows) / ROWS * 1e6 for make in (ours, theirs))
            model = ours(seed=0)
            slow, worst = np.quantile(
                np.min([_waits(m, ask, rows) for m in (model, ours(seed=0))], 0), [0.999, 1]
            )
            figures = f"{own:.2f}", f"{peer:.1f}", f"{peer / own:.1f}", f"{slow:,.0f}", f"{worst:,.0f}"
            yield [f"`{ours.__name__}`", str(fields), *figures, f"{len(dumps(model)) / 1024:,.0f}"]


def trees() -> Rows:
    """Microseconds to predict and learn one dict. river's forest is timed on 2,000 rows of 10 fields."""
    yield ["Estimator", "Fields", "Rows", "µs an event", "Times the forest", "Worst, µs", "Saved, KiB"]
    for ours, theirs, generate in (
        (BoostedRegressor, forest.ARFRegressor, datasets.Regression),
        (BoostedClassifier, forest.ARFClassifier, datasets.Classification),
    ):
        started = time.process_time()
        follow(theirs(seed=0), "predict_one", list(generate(2000, seed=0)))
        peer = (time.process_time() - started) / 2000
        for fields, count in ((10, 10_000), (10, 100_000), (100, 10_000)):
            rows, model = list(generate(count, n_features=fields, seed=0)), ours(seed=0)
            own = seconds(_afresh, ours, "predict_one", rows) / count
            worst = np.min([_waits(m, "predict_one", rows) for m in (model, ours(seed=0))], 0).max()
            figures = f"{own * 1e6:.0f}", f"{peer / own:.0f}" * (fields == 10), f"{worst:,.0f}"
            yield [
                f"`{ours.__name__}`",
                str(fields),
                f"{count:,}",
                *figures,
                f"{len(dumps(model)) / 1024:,.0f}",
            ]


def _afresh(make: Callable[[], Any], ask: str, rows: Events) -> None:
    follow(make(), ask, rows)


def _waits(model: Any, ask: str, rows: Events) -> list[float]:
    waits = []
    for x, y in rows:
        start = time.perf_counter()
        model.learn_one(x) if ask == "score_one" else model.learn_one(x, y)
        waits.append(1e6 * (time.perf_counter() - start))
    return waits


def batches() -> Rows:
    """Arrow batches of 1,000 rows and 10 fields. river takes one step a batch, and predicts nothing."""
    yield ["Rows", "ns a row", "river's `learn_many`", "Vowpal Wabbit from its cache", "Saved, KiB"]
    for rows in (100_000, 1_000_000):
        stream = datasets.Regression(rows, seed=0)
        X, y = stream.arrays()
        table = pa.table(dict(zip(stream.fields, X.T, strict=True)))
        parts = [(table.slice(i, 1000), pa.chunked_array([y[i : i + 1000]])) for i in range(0, rows, 1000)]
        times = [
            seconds(_feed, RobustRegressor, "predict_learn_many", parts),
            seconds(_feed, PAIRS[RobustRegressor][0], "learn_many", parts),
        ]
        with tempfile.TemporaryDirectory() as folder:
            flags = [*write_for_wabbit(Path(folder, "rows"), stream), "--cache"]
            times.append(seconds(lambda given: vowpalwabbit.Workspace(arg_list=given).finish(), flags))
        size = len(dumps(_feed(RobustRegressor, "learn_many", parts)))
        cells = [f"{1e9 * t / rows:,.0f}" + f" ({t / times[0]:.1f}×)" * (t > times[0]) for t in times]
        yield [f"{rows:,}", *cells, f"{size / 1024:.0f}"]


def _feed(make: Callable[[], Any], method: str, parts: list[tuple[Any, Any]]) -> Any:
    model = make()
    for X, y in parts:
        getattr(model, method)(X, y)
    return model


if __name__ == "__main__":
    for part in (accuracy, events, trees, batches):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            header, *body = part()
            print(f"\n{part.__doc__}\n")
            for cells in (header, ["---"] + ["--:"] * (len(header) - 1), *body):
                print("|", " | ".join(cells), "|")
