"""How good the latest predictions were, by the measures that fit the task.

An outcome is a row of floats, padded with 0. For a quantity it holds the target, the prediction, and 1 if the
interval held the target or −1 if not. For classes it holds the class; its chance, negative if another
was predicted; and the chance of each of the first classes.
"""

import msgspec
import numpy as np

from streamrobust import metrics
from streamrobust.linear_model.base import MAX_CLASSES
from streamrobust.pipeline.read.cells import Floats, Mask

from .tasks import BOUNDS, PREDICTION, Regression, Task, class_codes

JUDGED_ROWS = 10_000  # The summary reports on this many of the latest predictions that have a target.
RANKED_CLASSES = 16  # The AUC is given for up to this many classes, since each costs a column of outcomes.
LEAST_CHANCE = 1e-6  # A class that had never been seen costs the log loss no more than this chance would.
CLEARLY = 0.995  # A model is better than a constant if it has less than this share of its error.
RANKS_WELL = 3.0  # It also is if its AUC is this many standard errors above a half.
LONG_RUNS = 25  # Runs of one class are long if they are this many times as long as in a shuffled file.
NO_BETTER = "Warning: The model is no better than a constant guess."
_ERRORS = "MAE {:.4g}, RMSE {:.4g}, robust MAE {:.4g}"


def with_outcomes(earlier: Floats, task: Task, answers: Floats, targets: Floats) -> Floats:
    """Return the latest outcomes, after adding those of these rows."""
    if isinstance(task, Regression):
        lower, upper = answers[:, BOUNDS].T
        held = np.where((lower <= targets) & (targets <= upper), 1.0, -1.0) * np.isfinite(upper - lower)
        fresh = np.column_stack([targets, answers[:, PREDICTION], held])
    else:
        chances = answers[np.arange(len(answers)), class_codes(targets)]
        signed = np.where(answers.argmax(axis=1) == targets, chances, -chances)
        fresh = np.column_stack([targets, signed, answers[:, :RANKED_CLASSES]])
    outcomes = np.zeros((len(earlier) + len(fresh), max(earlier.shape[1], fresh.shape[1])))
    outcomes[: len(earlier), : earlier.shape[1]], outcomes[len(earlier) :, : fresh.shape[1]] = earlier, fresh
    return outcomes[-JUDGED_ROWS:]


def report(task: Task, outcomes: Floats) -> list[str]:
    if not len(outcomes):
        return []
    first, *others = _of_quantity(outcomes) if isinstance(task, Regression) else _of_classes(outcomes)
    return [f"Last {len(outcomes):,} predictions: {first}", *others]


def _of_quantity(outcomes: Floats) -> list[str]:
    """The constant to beat is the median for the absolute errors, and the mean for the squared one."""
    targets, predictions, held = outcomes[:, 0], outcomes[:, 1], outcomes[:, 2:]
    with np.errstate(all="ignore"):
        errors = _errors(targets, predictions)
        mae, _, robust_mae = _errors(
            targets, np.full(len(targets), np.quantile(targets, 0.5, method="lower"))
        )
        constant = mae, targets.std(), robust_mae
        lines = [
            _ERRORS.format(*errors),
            "A constant guess: " + _ERRORS.format(*constant),
            f"Total: {predictions.sum():.6g} predicted, against {targets.sum():.6g} in the targets",
        ]
    if count := np.count_nonzero(held):
        lines.append(f"Coverage: {(held > 0).sum() / count:.1%} of {count:,} intervals held their target")
    is_better = any(ours < CLEARLY * theirs for ours, theirs in zip(errors, constant, strict=True))
    return lines + [NO_BETTER] * (not is_better)


def _errors(targets: Floats, predictions: Floats) -> tuple[float, float, float]:
    robust, errors = metrics.RobustMAE(), abs(targets - predictions)
    robust.update_many(targets, predictions)
    return errors.mean(), np.sqrt(np.mean(errors * errors)), robust.get()


def _of_classes(outcomes: Floats) -> list[str]:
    """The constant to beat gives each class its share of the rows."""
    labels, chances = class_codes(outcomes[:, 0]), outcomes[:, 1]
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    loss, entropy = np.log(1 / np.maximum(abs(chances), LEAST_CHANCE)).mean(), shares @ np.log(1 / shares)
    accuracy, line = (chances > 0).mean(), f"log loss {loss:.4g}"
    is_better = loss < CLEARLY * entropy or 1 - accuracy < CLEARLY * (1 - shares.max())
    if labels.max() < RANKED_CLASSES:
        ranked = outcomes[outcomes[:, 2:].any(axis=1)]
        present = np.unique(class_codes(ranked[:, 0]))
        if len(present) > 1:
            auc, error = np.mean([_auc(ranked[:, 2 + k], ranked[:, 0] == k) for k in present], axis=0)
            line += f", AUC {auc:.3f}"
            is_better |= auc > 0.5 + RANKS_WELL * error
    lines = [
        f"{line}, accuracy {accuracy:.1%}",
        f"A constant guess: log loss {entropy:.4g}, accuracy {shares.max():.1%}",
    ]
    return lines + [NO_BETTER] * (not is_better)


def _auc(scores: Floats, is_member: Mask) -> tuple[float, float]:
    """Return the Mann–Whitney U over m·n, and its standard error by chance, √((m + n + 1) / 12mn)."""
    others, members = np.sort(scores[~is_member]), scores[is_member]
    below = np.searchsorted(others, members, "left") + np.searchsorted(others, members, "right")
    pairs = len(others) * len(members)
    return below.sum() / (2 * pairs), np.sqrt((len(scores) + 1) / (12 * pairs))


class Runs(msgspec.Struct):
    """How often the class changes from one target to the next, which shows a file sorted by class."""

    counts: list[int] = msgspec.field(default_factory=lambda: [0] * MAX_CLASSES)
    changes: int = 0
    last: list[int] = []

    def add(self, targets: Floats) -> None:
        codes = class_codes(targets[~np.isnan(targets)])
        self.counts = (self.counts + np.bincount(codes, minlength=MAX_CLASSES)).tolist()
        self.changes += int(np.count_nonzero(np.diff(codes, prepend=self.last)))
        self.last = codes[-1:].tolist() or self.last

    @property
    def are_long(self) -> bool:
        total = sum(self.counts)
        if_shuffled = total - sum(count * count for count in self.counts) / max(total, 1)
        return if_shuffled > LONG_RUNS * (self.changes + 1)
