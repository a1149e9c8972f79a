"""Pages at several sensitivities from one pass over history, set against the faults that are known."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamrobust_connectors import Batch, Result

from .fleet.groups import Groups, GroupsState
from .history import History
from .incidents.record import Incident
from .incidents.severity import FACTORS
from .known_faults import Outcome, judge
from .monitor import Monitor
from .periods import Period

WEEK, WEEK_ROWS = 604_800_000_000, 10_080  # Without a time, a row counts as a minute.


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
        self._trials = {factor: list[Incident]() for factor in FACTORS if factor != 1}
        self._tracking.trials = [(Groups(GroupsState(), it), records) for it, records in self._trials.items()]
        self._stages = replace(self._stages, read=[*self._stages.read, self._history])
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
        def has_come(scope: Period) -> bool:
            return scope.key_text in keys or any(map(scope.covers, keys))

        def is_within(fault: Period) -> bool:
            return any(fault.start <= last and first <= fault.end for first, last in extents)

        return sorted(
            it for it in set(self._known) if has_come(it._replace(start=0, end=0)) and is_within(it)
        )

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
        tried = {
            round(self._settings["sensitivity"] * it, 4): records for it, records in self._trials.items()
        }
        tried[self._settings["sensitivity"]] = self._critical
        return [judge(it, tried[it], faults, steps, lag=interval) for it in sorted(tried)]
