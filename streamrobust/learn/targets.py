"""Each row's target, and the rows that wait until the first targets have shown the task."""

from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrobust.pipeline.read.cells import Cells, Floats, Mask, to_labels, to_numbers
from streamrobust.pipeline.stages import GatherStage, ReadStage
from streamrobust_connectors import StreamError

from .rows import LabelledRows
from .tasks import TASKS, Recipe, Task, has_target
from .trial import TRIAL_NUMBERS, Trial

MAX_HELD_ROWS = 10_000  # that wait for the task to be known


class TargetsState(msgspec.Struct):
    task: str | None = None
    classes: list[str] = []
    trial: Trial | None = None
    trial_rows: int = 0
    unusable: int = 0  # targets of the trial
    held: list[LabelledRows] = []


def _spelled(column: pa.Array) -> Iterator[tuple[str, float]]:
    """Yield each target as text and as a number, a few at a time, since most trials end early."""
    for part in (column.slice(start, TRIAL_NUMBERS) for start in range(0, len(column), TRIAL_NUMBERS)):
        yield from zip(to_labels(part).to_arrow().to_pylist(), to_numbers(part).values.tolist(), strict=True)


class Targets(ReadStage[LabelledRows], GatherStage[LabelledRows]):
    """Reads `targets` and `labelled`. While the trial lasts, a target is an index into its texts.

    Parameters
    ----------
    task
        None if the first targets are to show it.
    strict
        Whether a target that the task cannot use rejects its row.
    unlabelled, joins
        The target of an event that gets none, and whether a join may yet bring one.
    """

    name = "targets"

    def __init__(
        self,
        column: str | None,
        task: str | None,
        recipe: Recipe,
        *,
        strict: bool,
        unlabelled: str | None = None,
        joins: bool = False,
    ) -> None:
        self.state = TargetsState(task, trial=None if task else Trial())
        self._column, self._given, self._recipe, self._strict = column, task, recipe, strict
        self.unlabelled, self._fills = unlabelled, unlabelled is not None and not joins
        if self.state.trial and unlabelled is not None:
            self.state.trial.add(unlabelled, to_numbers(pa.array([unlabelled])).values.item())

    @property
    def task(self) -> Task:
        return TASKS[self._given or self.state.task or "regression"](self.state.classes, self._recipe)

    @property
    def is_guess(self) -> bool:
        return self._given is None

    def assumed(self) -> float | None:
        """Return the target of an event that gets no label, once the task is known."""
        if self.unlabelled is None:
            return None
        targets, is_bad = self.task.encode(pa.array([self.unlabelled]))
        if is_bad.any() or np.isnan(targets).any():
            raise StreamError(f"--unlabelled {self.unlabelled} {self.task.complaint}")
        return targets.item()

    def read(self, cells: Cells, rows: LabelledRows) -> None:
        column = cells.column(self._column) if self._column else pa.nulls(len(cells.positions))
        labelled = has_target(cells, column)
        if not self.state.trial:
            self.assumed()  # which so becomes a class before any that this batch brings
        if self._fills:
            column = pc.if_else(labelled, to_labels(column).to_arrow(), self.unlabelled)
            labelled = np.ones_like(labelled)
        rows.labelled = labelled
        if self.state.trial:
            rows.targets = self._try(self.state.trial, cells, column, labelled)
        else:
            rows.targets = self._encode(cells, column, labelled, 0 if self._strict else len(column))

    def gather(self, rows: LabelledRows) -> list[LabelledRows]:
        self.state.held += [rows] if len(rows) else []
        return [] if self.state.trial else self.flush()

    def holds_rows(self) -> bool:
        return bool(self.state.held)

    def flush(self) -> list[LabelledRows]:
        if self.state.trial:
            self._settle(self.state.trial)
        held, self.state.held = self.state.held, []
        return held

    def _encode(self, cells: Cells, column: pa.Array, labelled: Mask, strict_from: int) -> Floats:
        """Return the targets. From a given row on, one that the task cannot use rejects its row."""
        targets, is_bad = np.full(len(column), np.nan), np.zeros(len(column), bool)
        targets[labelled], is_bad[labelled] = self.task.encode(
            column if labelled.all() else column.take(np.flatnonzero(labelled))
        )
        is_bad[:strict_from] = False
        cells.reject(is_bad, f"{self._column!r} {self.task.complaint}", column)
        return targets

    def _try(self, trial: Trial, cells: Cells, column: pa.Array, labelled: Mask) -> Floats:
        room, before = MAX_HELD_ROWS - self.state.trial_rows, len(trial.texts)
        rows = np.flatnonzero(labelled[:room])
        entries = zip(rows.tolist(), _spelled(column.take(rows)), strict=True)
        end = next((row + 1 for row, target in entries if trial.add(*target)), room)
        self.state.trial_rows += len(column)
        if end > len(column):
            return np.where(labelled, before + np.cumsum(labelled) - 1, np.nan)
        if not trial.texts:
            raise StreamError(
                f"{self._column!r} has no value in the first {MAX_HELD_ROWS:,} rows: "
                "check its name, or pass --task if targets come later"
            )
        self._settle(trial)
        return self._encode(cells, column, labelled, strict_from=end)

    def _settle(self, trial: Trial) -> None:
        """End the trial, and give the held rows their real targets."""
        self.state.task, self.state.trial = trial.verdict(), None
        targets, is_bad = self.task.encode(pa.array(trial.texts, pa.string()))
        self.state.unusable = int(is_bad.sum())
        for rows in self.state.held:
            indices = np.nan_to_num(rows.targets, nan=-1).astype(np.int64)
            rows.targets = np.append(targets, np.nan)[indices]
