"""Anomaly scores, explained alerts and incidents, with one model for each key."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from streamrobust.core.values import check_choice, check_range
from streamrobust_connectors import Result

from .explanations import EXPLANATION, explain
from .incidents import Incidents, Record, Seen, incident_schema
from .keyed import KeyedProcessor, Rows
from .keys import MAX_KEYS, Group
from .scored import Scored
from .scorer import Scorer


class _Watch:
    """All that is kept for one key."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.incidents = Incidents()
        self.alerts = 0

    def export(self) -> dict[str, Any]:
        return {"scorer": self.scorer.export(), "incidents": self.incidents.export(), "alerts": self.alerts}

    def restore(self, saved: dict[str, Any]) -> None:
        self.scorer.restore(saved["scorer"])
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
        settings: dict[str, Any] = {
            "processor": "monitor",
            "key": key,
            "time": time,
            "time_format": time_format,
        }
        settings |= {"fields": fields, "ignore": ignore, "missing": missing, "max_keys": max_keys}
        super().__init__(settings | {"rate": rate, "min_change": min_change, "emit": emit}, threads=threads)
        self._threshold = -math.log10(rate)
        self._emit = emit
        self._observers = observers
        self._incident_schema = incident_schema(keyed=bool(key), timed=bool(time))
        self._retired = [0, 0]  # the alerts and incidents of evicted models
        self._new_model()  # refuses bad parameters now

    def _new_model(self) -> _Watch:
        return _Watch(Scorer(timed=self._clock is not None, min_change=self._settings["min_change"]))

    def _schema(self) -> pa.Schema:
        if self._emit == "incidents":
            return self._incident_schema
        return pa.schema(
            self._identity() | {"score": pa.float64(), "alert": pa.bool_(), "fields": EXPLANATION}
        )

    def _answer(self, rows: Rows, work: list[tuple[_Watch, Group]], extras: None) -> pa.RecordBatch:
        names, values, threshold = rows.names, rows.values, self._threshold
        times = np.full(len(values), np.nan) if rows.times is None else rows.times / 1e6
        scores, expected, shares = np.zeros(len(values)), np.full_like(values, np.nan), np.zeros(values.shape)

        def score(watch: _Watch, group: Group) -> None:
            at = group.rows
            watch.scorer.run(names, times[at], values[at], threshold, scores[at], expected[at], shares[at])

        if names:
            self._spread(score, work)
        alerts_before = np.concatenate([[0], np.cumsum(scores >= threshold)])
        for watch, (_, at) in work:
            watch.alerts += int(alerts_before[at.stop] - alerts_before[at.start])
        seen = Seen(names, rows.positions, times, values, scores, expected, shares)
        if self._emit != "incidents" and not self._observers:
            return self._lines(rows, seen)
        incidents = self._follow(seen, work)
        for observer in self._observers:
            shown: dict[str, Any] = seen._asdict() | {"times": times if self._clock else None}
            observer(Scored(**shown, groups=[g for _, g in work], threshold=threshold, incidents=incidents))
        return incidents if self._emit == "incidents" else self._lines(rows, seen)

    def _lines(self, rows: Rows, seen: Seen) -> pa.RecordBatch:
        is_alert = seen.scores >= self._threshold
        chosen = rows.in_input_order(None if self._emit == "all" else is_alert)
        flags = is_alert[chosen]
        alerts = chosen[flags]
        fields = explain(seen.names, seen.values[alerts], seen.expected[alerts], seen.shares[alerts], flags)
        columns = {"score": seen.scores[chosen], "alert": flags, "fields": fields}
        return pa.record_batch(self._identify(rows, chosen) | columns)

    def _follow(self, seen: Seen, work: list[tuple[_Watch, Group]]) -> pa.RecordBatch:
        time_name = ",".join(self._settings["time"])
        records = []
        for watch, (key, at) in work:
            own = seen.part(at)
            records += [
                record | {"key": key} for record in watch.incidents.follow(own, self._threshold, time_name)
            ]
        return self._incidents(sorted(records, key=lambda record: record["row"]))

    def _incidents(self, records: list[Record]) -> pa.RecordBatch:
        return pa.RecordBatch.from_pylist(records, self._incident_schema)

    def _retire(self, key: str, model: _Watch, position: int) -> pa.RecordBatch | None:
        self._retired = [self._retired[0] + model.alerts, self._retired[1] + model.incidents.count]
        return self._unfinished({key: model}, position) if self._emit == "incidents" else None

    def _unfinished(self, watches: dict[str, _Watch], row: int) -> pa.RecordBatch:
        return self._incidents(
            [
                record | {"key": key}
                for key, watch in watches.items()
                for record in watch.incidents.unfinished(row)
            ]
        )

    def finish(self) -> Result:
        """Return a last record for each incident that is still open."""
        nothing = super().finish()
        if self._emit != "incidents":
            return nothing
        return Result(self._unfinished(self._models(), max(self._keys.last_seen.values())))

    def summary(self) -> list[str]:
        watches = self._models().values()
        alerts = self._retired[0] + sum(watch.alerts for watch in watches)
        share = alerts / max(self._accepted, 1)
        line = f"Alerts: {alerts:,} ({share:.2%} of rows) with a score of {self._threshold:.3g} or more"
        if self._emit == "incidents":
            line += f"; incidents: {self._retired[1] + sum(watch.incidents.count for watch in watches):,}"
        return [line, *super().summary()]

    def _export(self) -> dict[str, Any]:
        return super()._export() | {"retired": self._retired}

    def _restore(self, saved: dict[str, Any]) -> None:
        super()._restore(saved)
        self._retired = saved["retired"]
