"""Anomaly scores, explained alerts and incidents, with one model for each key."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from streamrobust.anomaly.explanation import check_min_change
from streamrobust.core.values import check_choice, check_range
from streamrobust_connectors import Result

from .cells import Cells, Mask, fold
from .explanations import EXPLANATION, explain
from .fields import FieldChoice
from .incidents import Incidents, Record, incident_schema
from .keyed import KeyedProcessor, Rows, texts
from .keys import MAX_KEYS, Group
from .reader import Parsed
from .scored import Scored
from .scorer import Detectors, Sheet
from .times import TIME, Clock


class _Watch:
    """All that is kept for one key. Incidents are followed only if they are written or observed."""

    def __init__(self, detectors: Detectors, incidents: Incidents | None) -> None:
        self.detectors = detectors
        self.incidents = incidents
        self.alerts = 0

    def counts(self) -> list[int]:
        return [self.alerts, self.incidents.count if self.incidents else 0]

    def export(self) -> dict[str, Any]:
        incidents = self.incidents and self.incidents.export()
        return {"detectors": self.detectors.export(), "incidents": incidents, "alerts": self.alerts}

    def restore(self, saved: dict[str, Any]) -> None:
        self.detectors.restore(saved["detectors"])
        if self.incidents and saved["incidents"]:
            self.incidents.restore(saved["incidents"])
        self.alerts = saved["alerts"]


class Monitor(KeyedProcessor[_Watch]):
    """Scores each row against the earlier rows of its key, then learns it.

    This is the processor behind `streamrobust monitor`, and its parameters are that command's flags.

    Parameters
    ----------
    key
        The column whose values get a model each.
    time
        The column of times, or a date column and a time-of-day column. With it, trend and daily and weekly
        cycles are allowed for.
    time_format
        "day-first", "month-first", "s", "ms", "us", "ns", "serial" or a pattern for `strptime`.
    fields, ignore
        The columns to use, by default all numeric ones, and those to leave out.
    missing
        Further values that stand for a missing one, such as -200.
    rate
        The share of normal rows that may be alerts.
    min_change
        The smallest change worth an alert, in the fields' own units: one number, or one for each name.
    emit
        Whether the output has the "alerts", the "incidents" or "all" rows.
    max_keys
        The most models that are kept. A new key beyond it drops the tenth that were seen longest ago.
    threads
        How many threads share the keys; by default one for each processor, up to 8. Results are the same.
    observers
        Each is called with every stretch of `Scored` rows, whatever `emit` is.

    Examples
    --------
    >>> import numpy as np
    >>> import pyarrow as pa
    >>> from streamrobust.monitor import Monitor
    >>> from streamrobust_connectors import transform

    >>> rng = np.random.default_rng(0)
    >>> rpm, heat = rng.normal([[900], [60]], [[5], [1]], (2, 2000))
    >>> heat[1500] = 95
    >>> table = pa.table({"pump": ["a", "b"] * 1000, "rpm": rpm, "heat": heat})
    >>> for alerts in transform(Monitor(key="pump", rate=1e-6), table):
    ...     for alert in alerts.to_pylist():
    ...         print(alert["row"], alert["key"], alert["fields"][0]["field"])
    1500 a heat
    """

    def __init__(
        self,
        *,
        key: str | None = None,
        time: str | Sequence[str] | None = None,
        time_format: str | None = None,
        fields: Sequence[str] = (),
        ignore: Sequence[str] = (),
        missing: Sequence[str | float] = (),
        rate: float = 0.001,
        min_change: float | dict[str, float] = 0.0,
        emit: Literal["alerts", "incidents", "all"] = "alerts",
        max_keys: int = MAX_KEYS,
        threads: int | None = None,
        observers: Sequence[Callable[[Scored], None]] = (),
    ) -> None:
        check_range("rate", rate, 0, 1, ends="()")
        check_choice("emit", emit, ("alerts", "incidents", "all"))
        if time_format and not time:
            raise ValueError("a time format was given, but no field with the time")
        settings: dict[str, Any] = {"processor": "monitor", "key": key, "time": texts(time)}
        settings |= {"time_format": time_format, "fields": texts(fields), "ignore": texts(ignore)}
        settings |= {"missing": texts(missing), "max_keys": max_keys}
        settings |= {"rate": rate, "min_change": min_change, "emit": emit}
        excluded = [*texts(key), *texts(time)]
        choice = FieldChoice(texts(fields), excluded, texts(ignore), categories=False)
        sized = list(min_change) if isinstance(min_change, dict) else []
        super().__init__(settings, choice, [*excluded, *texts(fields), *sized], threads)
        self._clock = Clock(texts(time), time_format) if time else None
        self._threshold = -math.log10(rate)
        self._emit = emit
        self._observers = observers
        self._incident_schema = incident_schema(keyed=bool(key), timed=bool(time))
        self._judged = False
        self._retired = [0, 0]  # the alerts and incidents of evicted models
        self._evicted: list[str] = []  # since the observers were last called
        self._min_change = check_min_change(min_change or None)
        if isinstance(self._min_change, dict):
            self._min_change = {fold(name): size for name, size in self._min_change.items()}

    def _parse(self, cells: Cells) -> list[Parsed]:
        keys = self._reader.keys(cells)
        extras = {"time": self._clock.read(cells)} if self._clock else {}
        return [self._reader.good_rows(cells, keys, self._reader.fields.read(cells), extras)]

    def _new_model(self) -> _Watch:
        detectors = Detectors(timed=self._clock is not None, min_change=self._min_change)
        return _Watch(detectors, Incidents() if self._emit == "incidents" or self._observers else None)

    def _schema(self) -> pa.Schema:
        if self._emit == "incidents":
            return self._incident_schema
        time = {"time": TIME} if self._clock else {}
        return pa.schema(
            self._identity() | time | {"score": pa.float64(), "alert": pa.bool_(), "fields": EXPLANATION}
        )

    def _answer(self, rows: Rows, work: list[tuple[_Watch, Group]]) -> pa.RecordBatch:
        times = rows.extras["time"] / 1e6 if self._clock else None
        sheet = Sheet(
            rows.names, rows.positions, times, rows.values, self._threshold, margins=bool(self._observers)
        )
        if rows.names:
            self._spread(lambda watch, at: sheet.fill(watch.detectors, at), work)
        sheet.close()
        self._judged = self._judged or bool(sheet.scores.any())
        is_alert = sheet.scores >= self._threshold
        starts = [group.rows.start for _, group in work]
        for index in (np.searchsorted(starts, np.flatnonzero(is_alert), "right") - 1).tolist():
            work[index][0].alerts += 1
        records = self._follow(sheet, work)
        if self._observers:
            self._show(rows, sheet, work, records)
        return self._incidents(records) if self._emit == "incidents" else self._lines(rows, sheet, is_alert)

    def _lines(self, rows: Rows, sheet: Sheet, is_alert: Mask) -> pa.RecordBatch:
        chosen = rows.in_input_order(None if self._emit == "all" else is_alert)
        flags = is_alert[chosen]
        at = chosen[flags]
        fields = explain(sheet.names, sheet.values[at], sheet.expected[at], sheet.shares[at], flags)
        columns = {"score": sheet.scores[chosen], "alert": flags, "fields": fields}
        time = {"time": pa.array(rows.extras["time"][chosen], TIME)} if self._clock else {}
        return pa.record_batch(self._identify(rows, chosen) | time | columns)

    def _follow(self, sheet: Sheet, work: list[tuple[_Watch, Group]]) -> list[Record]:
        time_name = ",".join(self._settings["time"])
        records = [
            record | {"key": key}
            for watch, (key, at) in work
            if watch.incidents
            for record in watch.incidents.follow(sheet, at, time_name)
        ]
        return sorted(records, key=lambda record: record["row"])

    def _show(
        self, rows: Rows, sheet: Sheet, work: list[tuple[_Watch, Group]], records: list[Record]
    ) -> None:
        ongoing = _unfinished({group.key: watch for watch, group in work}, int(rows.positions.max()))
        scored = Scored(
            groups=[group for _, group in work],
            positions=rows.positions,
            partition=rows.partition,
            times=sheet.times if sheet.timed else None,
            names=sheet.names,
            values=sheet.values,
            expected=sheet.expected,
            shares=sheet.shares,
            forecasts=sheet.forecasts,
            margins=sheet.margins,
            scores=sheet.scores,
            threshold=self._threshold,
            incidents=records + ongoing,
            evicted=self._evicted,
        )
        self._evicted = []
        for observer in self._observers:
            observer(scored)

    def _incidents(self, records: list[Record]) -> pa.RecordBatch:
        return pa.RecordBatch.from_pylist(records, self._incident_schema)

    def _retire(self, key: str, model: _Watch, position: int) -> list[pa.RecordBatch]:
        self._retired = np.add(self._retired, model.counts()).tolist()
        if self._observers:
            self._evicted.append(key)
        return [self._incidents(_unfinished({key: model}, position))] if self._emit == "incidents" else []

    def finish(self) -> Result:
        """Return a last record for each incident that is still open."""
        nothing = super().finish()
        if self._emit != "incidents":
            return nothing
        return Result(self._incidents(_unfinished(self._models(), max(self._keys.last_seen.values()))))

    def summary(self) -> list[str]:
        alerts, incidents = np.sum([self._retired, *map(_Watch.counts, self._models().values())], axis=0)
        share = alerts / max(self._reader.accepted, 1)
        line = f"Alerts: {alerts:,} ({share:.2%} of rows) with a score of {self._threshold:.3g} or more"
        lines = [line, *[f"Incidents: {incidents:,}"] * (self._emit == "incidents")]
        if self._reader.accepted and not self._judged:
            lines.append("Note: Every score was 0. The first 60 or so rows of each key are not judged.")
        if self._clock and self._clock.runs_backwards:
            lines.append("Note: Time mostly ran backwards, so no trend or cycle was learned: sort by time.")
        return [*lines, *super().summary()]

    def _export(self) -> dict[str, Any]:
        return super()._export() | {
            "retired": self._retired,
            "judged": self._judged,
            "clock": self._clock and self._clock.export(),
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        super()._restore(saved)
        self._retired, self._judged = saved["retired"], saved["judged"]
        if self._clock:
            self._clock.restore(saved["clock"])


def _unfinished(watches: dict[str, _Watch], row: int) -> list[Record]:
    return [
        record | {"key": key}
        for key, watch in watches.items()
        if watch.incidents
        for record in watch.incidents.unfinished(row)
    ]
