"""Pages at several sensitivities from one pass over history, set against the faults that are known."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamrobust.pipeline.stages import KeyedBatch, KeyStage
from streamrobust_connectors import Batch, Result

from .findings import Findings
from .history import History
from .incidents.record import Incident
from .incidents.records import Records
from .incidents.stage import Tracking
from .known_faults import Outcome, judge
from .monitor import Monitor
from .periods import Period
from .rows import MonitorRows

FACTORS = (0.5, 0.7, 1.4, 2.0)  # The other sensitivities are these multiples of the one that was asked for.
WEEK, WEEK_ROWS = 604_800_000_000, 10_080  # Without a time, a row counts as a minute.


class _Trial(KeyStage[Any, MonitorRows, Findings]):
    """Follows incidents at one sensitivity, and keeps the critical records."""

    KeyState = Tracking.KeyState

    def __init__(self, tracking: Tracking, typing: Records) -> None:
        self.name = tracking.name = f"trial at {tracking.sensitivity}"  # type: ignore[misc]
        self.sensitivity, self.records = tracking.sensitivity, list[Incident]()
        self._tracking, self._typing = tracking, typing

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        if critical := [
            it for it in self._tracking.follow(batch, found.scores) if it["severity"] == "critical"
        ]:
            times = dict(zip(batch.rows.positions.tolist(), batch.rows.times.tolist(), strict=False))
            self.records += [self._typing.typed(it, times.get(it["row"])) for it in critical]

    def move_fields(self, state: Any, before: tuple[str, ...], after: tuple[str, ...]) -> None:
        self._tracking.move_fields(state, before, after)


class Backtest(Monitor):
    """A monitor that writes its pages alone, and meanwhile tries other sensitivities.

    `labels` is the column that marks faulty rows, or the known faults, or None.
    """

    def __init__(self, labels: str | Sequence[Period] | None, flags: Mapping[str, Any]) -> None:
        column = labels if isinstance(labels, str) else None
        ignored = [*flags.get("ignore", ()), *filter(None, [column])]
        super().__init__(**{**flags, "emit": "incidents", "ignore": ignored})
        self._history = History(column)
        self._known = self._history.labelled if labels is None or isinstance(labels, str) else labels
        self._critical, self._paged = list[Incident](), set[str]()
        sensitivities = (round(self._tracking.sensitivity * factor, 4) for factor in FACTORS)
        self._trials = [_Trial(self._tracking.at(it), self._records) for it in sensitivities]
        stages = self._stages
        self._stages = replace(
            stages, read=[*stages.read, self._history], for_each_key=[*stages.for_each_key, *self._trials]
        )
        self._reader.state.unmatched = list(flags.get("ignore", ()))  # the history has a better message

    def process(self, batch: Batch) -> Result:
        return self._only_pages(super().process(batch))

    def finish(self) -> Result:
        return self._only_pages(super().finish())

    def _only_pages(self, result: Result) -> Result:
        """The output has a line for each record."""
        is_page = []
        for record in self.latest_incidents():
            is_page.append(record.is_critical and record.group not in self._paged)
            if record.is_critical:
                self._critical.append(record)
                self._paged.add(record.group)
        return Result(result.output.filter(pa.array(is_page, pa.bool_())), result.rejects)

    def known_faults(self) -> list[Period]:
        """Return the faults that have been given, or labelled so far."""
        return list(self._known)

    def faults(self) -> list[Period]:
        """Return the known faults that are of a key that came, and fall within the history."""
        keys, extents = self._history.keys, self._history.extents()

        @functools.cache
        def has_come(key: tuple[str, ...]) -> bool:
            return (fault := Period(0, 0, key)).key_text in keys or any(map(fault.covers, keys))

        def is_within(fault: Period) -> bool:
            return any(fault.start <= last and first <= fault.end for first, last in extents)

        return sorted(fault for fault in set(self._known) if has_come(fault.key) and is_within(fault))

    def weeks(self) -> float:
        """Return the weeks for which rows came, summed over the keys."""
        keys = self._history.keys.values()
        if self._settings["time"]:
            return sum(key.coverage()[0] for key in keys) / WEEK
        return sum(key.rows for key in keys) / WEEK_ROWS

    def outcomes(self) -> list[Outcome]:
        """Return how each sensitivity did, the lowest first."""
        interval, faults = round(1e6 * (self._every or 0)), self.faults()
        steps = {name: interval or key.coverage()[1] for name, key in self._history.keys.items()}
        tried = {trial.sensitivity: trial.records for trial in self._trials}
        tried[self._settings["sensitivity"]] = self._critical
        return [judge(it, tried[it], faults, steps, lag=interval) for it in sorted(tried)]
