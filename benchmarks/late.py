"""Streams in time order whose labels come late, with default settings: python benchmarks/late.py FOLDER

FOLDER holds demand/victoria.parquet and classification/elec2.parquet. Both have a row for each half hour.
"""

import sys
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from river import compose, forest, preprocessing
from sklearn.metrics import log_loss, roc_auc_score

from streamrobust.monitor import Learner, Predictor
from streamrobust_connectors import transform

Rows = Iterator[list[str]]
DELAY, DAY, FOUR_WEEKS = 24, 48, 1344  # in rows
COVERAGE, WARM_UP = 0.9, 2000
LEARNERS = {"`learn`": "linear", "`learn --learner boosted`": "boosted"}


def ours(table: pa.Table, **settings: Any) -> pa.Table:
    """Send each target as a row of its own, after DELAY further events. The learner is not told the delay."""
    ids = np.arange(len(table))
    table = table.append_column("id", pa.array(ids))
    rows = pa.concat_tables(
        [table.drop_columns("target"), table.select(["id", "target"])], promote_options="default"
    )
    stream = rows.take(np.argsort(np.concatenate([ids, ids + DELAY + 0.5])))
    return pa.Table.from_batches(transform(Learner(target="target", id="id", **settings), stream))


def river(model: Any, predict: str, table: pa.Table) -> Iterator[Any]:
    model = compose.SelectType(int, float) + (compose.SelectType(str) | preprocessing.OneHotEncoder()) | model
    events = [(row, row.pop("target")) for row in table.to_pylist()]
    for i, (x, _) in enumerate(events):
        yield getattr(model, predict)(x)
        if i >= DELAY:
            model.learn_one(*events[i - DELAY])


def with_intervals(predictions: np.ndarray, targets: np.ndarray) -> Iterator[tuple[float, ...]]:
    """Give a peer split conformal intervals, from the latest 1,024 errors that are known."""
    errors = deque([0.0], maxlen=1024)
    for i, prediction in enumerate(predictions):
        yield prediction, *(prediction + np.quantile(errors, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]))
        errors.extend([targets[i - DELAY] - predictions[i - DELAY]] * (i >= DELAY))


def judged(answers: np.ndarray, targets: np.ndarray) -> list[str]:
    prediction, lower, upper = answers.T
    return [
        f"{np.sqrt(np.mean((prediction - targets) ** 2)):.0f}",
        f"{prediction.sum() / targets.sum():.1%}",
        f"{np.mean((lower <= targets) & (targets <= upper)):.1%}",
        f"{np.mean(upper - lower):,.0f}",
    ]


def bounded(lines: pa.Table) -> np.ndarray:
    return np.column_stack([lines[name].to_numpy() for name in ("prediction", "lower", "upper")])


def demand(folder: Path) -> Rows:
    """Electricity demand in Victoria, in MW."""
    table = pq.read_table(folder / "demand/victoria.parquet")
    y = table["target"].to_numpy()
    found = {name: bounded(ours(table, learner=it, coverage=COVERAGE)) for name, it in LEARNERS.items()}
    peers = {
        "river's forest": np.array([*river(forest.ARFRegressor(seed=0), "predict_one", table)]),
        "The day before": np.concatenate([y[:DAY], y[:-DAY]]),
    }
    found |= {name: np.array([*with_intervals(predictions, y)]) for name, predictions in peers.items()}
    yield ["Model", "RMSE", "Total", "Coverage", "Width"]
    for name, answers in found.items():
        yield [name, *judged(answers[WARM_UP:], y[WARM_UP:])]


def saved(folder: Path) -> Rows:
    """The same, by a model that is saved every four weeks, and predicts the next four."""
    table = pq.read_table(folder / "demand/victoria.parquet")
    yield ["Model", "RMSE", "Total", "Coverage", "Width"]
    for name, kind in LEARNERS.items():
        model, answers, learned = None, [], 0
        for start in range(2 * FOUR_WEEKS, len(table), FOUR_WEEKS):
            learner = Learner(target="target", learner=kind, model=model)
            list(transform(learner, table[learned:start]))
            model, learned, coming = learner.model(), start, table[start : start + FOUR_WEEKS]
            predictor = Predictor(model, coverage=COVERAGE)
            answers.append(
                bounded(pa.Table.from_batches(transform(predictor, coming.drop_columns("target"))))
            )
        yield [name, *judged(np.concatenate(answers), table["target"].to_numpy()[2 * FOUR_WEEKS :])]


def as_the_day_before(y: np.ndarray) -> Iterator[float]:
    """The chance of a rise, as it has been so far after a day that had, or had not, one at this hour."""
    counts: Counter[tuple[int, int]] = Counter()
    for i in range(len(y)):
        before = y[max(i - DAY, 0)]
        yield (counts[before, 1] + 1) / (counts[before, 0] + counts[before, 1] + 2)
        if i >= DAY + DELAY:
            counts[y[i - DELAY - DAY], y[i - DELAY]] += 1


def prices(folder: Path) -> Rows:
    """Whether the price of electricity in New South Wales is above its average of the last day."""
    table = pq.read_table(folder / "classification/elec2.parquet")
    y = table["target"].to_numpy()
    found = {
        name: [dict(it or ()).get("1", 0.0) for it in ours(table, learner=kind)["probabilities"].to_pylist()]
        for name, kind in LEARNERS.items()
    }
    trees = river(forest.ARFClassifier(seed=0), "predict_proba_one", table)
    found |= {"river's forest": [it.get(1, 0.0) for it in trees], "The day before": [*as_the_day_before(y)]}
    yield ["Model", "Log loss", "AUC", "Accuracy", "Total"]
    for name, all_chances in found.items():
        chances, seen = np.clip(all_chances[WARM_UP:], 1e-6, 1 - 1e-6), y[WARM_UP:]
        yield [
            name,
            f"{log_loss(seen, chances):.3f}",
            f"{roc_auc_score(seen, chances):.3f}",
            f"{np.mean((chances > 0.5) == seen):.1%}",
            f"{chances.sum() / seen.sum():.1%}",
        ]


if __name__ == "__main__":
    for part in (demand, saved, prices):
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            header, *body = part(Path(sys.argv[1]))
            print(f"\n{part.__doc__}\n")
            for cells in (header, ["---"] + ["--:"] * (len(header) - 1), *body):
                print("|", " | ".join(cells), "|", flush=True)
