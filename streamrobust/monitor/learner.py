"""Predict each row, then learn it, with one model for each key."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from itertools import islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from streamrobust.core.values import check_choice, check_count
from streamrobust_connectors import Result, StreamError

from .cells import Cells, Floats, Mask, fold, listing, to_labels, to_numbers
from .fields import FieldChoice
from .keyed import Rows, texts
from .keyed_model import KeyedModel, describe_coefficients
from .keys import MAX_KEYS, Group
from .reader import Parsed
from .supervised import Pupil, Supervised
from .tasks import TASKS, Runs, Trial, has_target
from .waiting import MAX_WAITING, NONE, Waiting

MAX_HELD_ROWS = 10_000  # that wait for the task to be known
SETS_DESCRIBED = 4  # of coefficients: each key has one, or one for each class


class Learner(Supervised):
    """Predicts each row from the earlier rows of its key, and then learns it if it has a target.

    This is the processor behind `streamrobust learn`, and its parameters are that command's flags.
    Columns of text become flags, one for each value that comes twice.

    Parameters
    ----------
    target
        The column to predict.
    task
        "regression" or "classification". By default the first targets show which, and the output is held
        back until they have: for up to 100 targets, or while they are all alike.
    id
        The column by which a label that comes later, as a row of its own, finds its event.
    max_waiting
        The most events that wait for a label. Beyond it, the oldest is dropped.
    key, fields, ignore, missing, max_keys, threads
        As for `Monitor`.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from streamrobust.monitor import Learner
    >>> from streamrobust_connectors import transform

    >>> fares = [-9999 if km % 10 == 0 else 3 + 2 * km for km in range(100)]
    >>> table = pa.table({"km": [*range(100), 250], "fare": [*fares, None]})
    >>> learner = Learner(target="fare")
    >>> output = pa.Table.from_batches(transform(learner, table))
    >>> round(output["prediction"][-1].as_py())
    503
    >>> round(learner.model().models[""].weights["km"], 2)
    2.0
    """

    def __init__(
        self,
        *,
        target: str,
        task: Literal["regression", "classification"] | None = None,
        key: str | None = None,
        id: str | None = None,
        fields: Sequence[str] = (),
        ignore: Sequence[str] = (),
        missing: Sequence[str | float] = (),
        max_keys: int = MAX_KEYS,
        max_waiting: int = MAX_WAITING,
        threads: int | None = None,
    ) -> None:
        check_choice("task", task, (None, *TASKS))
        check_count("max_waiting", max_waiting, 1, 10**8)
        settings: dict[str, Any] = {
            "processor": "learn",
            "target": target,
            "task": task,
            "key": key,
            "id": id,
        }
        settings |= {"fields": texts(fields), "ignore": texts(ignore), "missing": texts(missing)}
        settings |= {"max_keys": max_keys, "max_waiting": max_waiting}
        excluded = [target, *texts(key), *texts(id)]
        self._fields = FieldChoice(texts(fields), excluded, texts(ignore), categories=True)
        super().__init__(settings, self._fields, [*excluded, *texts(fields)], threads)
        self._task = TASKS[task or "regression"]()
        self._trial = None if task else Trial()
        self._trial_rows = self._unusable = self._lessons = 0
        self._held: list[Parsed] = []
        self._runs = Runs()
        self._waiting = Waiting(max_waiting) if id else None

    def model(self) -> KeyedModel:
        """Return what has been learned, for `streamrobust.save` and `Predictor`."""
        if not (models := self._estimators()):
            raise StreamError(
                f"nothing was learned, since no row had both {self._settings['target']!r} and a field"
            )
        named = {name: self._settings[name] for name in ("target", "key", "missing")}
        return KeyedModel(models, numbers=self._fields.used(), categories=self._fields.encoded(), **named)

    def _estimators(self) -> dict[str, Any]:
        return {key: pupil.model for key, pupil in self._as_ended()[0]._models().items() if pupil.taught}

    def _parse(self, cells: Cells) -> list[Parsed]:
        column = cells.column(self._settings["target"])
        labelled = has_target(cells, column)
        released: list[Parsed] = []
        if self._trial:
            targets, released = self._try(self._trial, cells, column, labelled)
        else:
            targets = self._encode(cells, column, labelled)
        keys, fields = self._reader.keys(cells), self._fields.read(cells)
        extras = {"target": targets} | self._read_ids(cells)
        if self._waiting:
            keys, fields, joins = self._waiting.join(cells, extras["id"].tolist(), labelled, keys, fields)
            extras |= joins
        parsed = self._reader.good_rows(cells, keys, fields, extras)
        if self._trial:
            self._held += [parsed] if len(parsed.positions) else []
            return []
        return [*released, parsed]

    def _try(
        self, trial: Trial, cells: Cells, column: pa.Array, labelled: Mask
    ) -> tuple[Floats, list[Parsed]]:
        """Go on with the trial. While it lasts, a target is an index into its texts."""
        room, before = MAX_HELD_ROWS - self._trial_rows, len(trial.texts)
        rows = np.flatnonzero(labelled[:room])
        found = column.take(rows)
        entries = zip(
            rows.tolist(),
            to_labels(found).to_arrow().to_pylist(),
            to_numbers(found).values.tolist(),
            strict=True,
        )
        end = next((row + 1 for row, text, number in entries if trial.add(text, number)), room)
        self._trial_rows += len(column)
        if end > len(column):
            return np.where(labelled, before + np.cumsum(labelled) - 1, np.nan), []
        if not trial.texts:
            raise StreamError(
                f"{self._settings['target']!r} has no value in the first {MAX_HELD_ROWS:,} rows: "
                "check its name, or pass --task if targets come later"
            )
        released = self._settle(trial)
        return self._encode(cells, column, labelled, strict_from=end), released

    def _settle(self, trial: Trial) -> list[Parsed]:
        """End the trial, and return the rows that were held back."""
        self._task, self._trial = trial.verdict(), None
        targets, is_bad = self._task.encode(pa.array(trial.texts, pa.string()))
        self._unusable = int(is_bad.sum())
        held, self._held = self._held, []
        for parsed in held:
            indices = np.nan_to_num(parsed.extras["target"], nan=-1).astype(np.int64)
            parsed.extras["target"] = np.append(targets, np.nan)[indices]
        return held

    def _answer(self, rows: Rows, work: list[tuple[Pupil, Group]]) -> pa.RecordBatch:
        answers = self._ask(rows, work, learn=True)
        self._lessons += int((~np.isnan(rows.extras["target"])).sum())
        chosen = rows.in_input_order()
        if self._task.classes:
            self._runs.add(rows.extras["target"][chosen])
        if self._waiting:
            self._waiting.recall(chosen, rows.positions, rows.extras, answers)
            chosen = chosen[rows.extras["origin"][chosen] == NONE]
        self._judge(rows, answers)
        return self._lines(rows, chosen, answers)

    def _as_ended(self) -> tuple["Learner", pa.RecordBatch]:
        """Return the learner as it would be if the stream ended here, and the lines that it held back."""
        if self._trial is None:
            return self, self._apply([])
        twin = copy.deepcopy(self)
        return twin, twin._apply(twin._settle(self._trial))

    def finish(self) -> Result:
        """Return the lines that were still held back."""
        super().finish()
        ended, lines = self._as_ended()
        if not ended._lessons:
            raise StreamError(f"no row has a value of {self._settings['target']!r} to learn")
        return Result(lines)

    def summary(self) -> list[str]:
        if self._trial:
            return self._as_ended()[0].summary() if self._trial.texts else super().summary()
        task = f"Task: {self._task.name} of {self._settings['target']}"
        task += f", with {len(self._task.classes)} classes" * bool(self._task.classes)
        lines = [task + " (a guess, which --task overrides)" * (self._settings["task"] is None)]
        lines += [f"Learned: {self._lessons:,} rows", *([self._waiting.summary()] if self._waiting else [])]
        if self._unusable:
            lines.append(
                f"Note: {self._unusable} of the first targets were not numbers, and counted as missing."
            )
        if self._runs.are_long:
            lines.append(
                "Note: The classes came in long runs, so the accuracy flatters the model, which favours the "
                "last of them. If the file is sorted by class, shuffle it."
            )
        spellings = Counter(map(fold, self._task.classes))
        if alike := sorted(repr(label) for label in self._task.classes if spellings[fold(label)] > 1):
            lines.append(f"Note: Some classes differ only in letter case or spacing: {listing(alike)}.")
        lines += [*super().summary(), *self._report()]
        described = (line for item in self._estimators().items() for line in describe_coefficients(*item))
        lines += islice(described, SETS_DESCRIBED)
        if next(described, None):
            lines.append("More coefficients: save the model, and pass it to streamrobust inspect")
        return lines

    def _export(self) -> dict[str, Any]:
        return super()._export() | {
            "task": self._task.name,
            "trial": self._trial and self._trial.export(),
            "counts": [self._trial_rows, self._unusable, self._lessons],
            "runs": astuple(self._runs),
            "held": [parsed.export() for parsed in self._held],
            "waiting": self._waiting and self._waiting.export(),
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        self._task = TASKS[saved["task"]]()
        super()._restore(saved)
        self._trial_rows, self._unusable, self._lessons = saved["counts"]
        self._runs = Runs(*saved["runs"])
        self._held = [Parsed.restore(parsed) for parsed in saved["held"]]
        self._trial = saved["trial"] and Trial()
        if self._trial:
            self._trial.restore(saved["trial"])
        if self._waiting:
            self._waiting.restore(saved["waiting"])
