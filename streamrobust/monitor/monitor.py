"""Anomaly scores, explained alerts and incidents, with one model for each key."""

from collections.abc import Callable, Sequence
from typing import Literal

from streamrobust.core.values import check_choice, check_range

from .categories import CATEGORY_EXPLANATION, Categories
from .explanations import EXPLANATION
from .fields import FieldChoice
from .incidents import Tracking
from .key_columns import KeyColumns
from .keys import MAX_KEYS
from .outputs import IncidentLines, Observers, ScoreLines, labelled
from .pipeline import Pipeline, identified
from .reader import Reader
from .scored import Scored
from .scorer import Scoring
from .settings import Identity, Key, Model, Names, Policy, Values, declared
from .stages import Output, Record, Stage
from .times import Clock


class Monitor(Pipeline):
    """Scores each row against the earlier rows of its key, then learns it.

    This is the processor behind `streamrobust monitor`, and its parameters are that command's flags.

    Parameters
    ----------
    key
        The column whose values get a model each, or several columns.
    time
        The column of times, or a date column and a time-of-day column. With it, trend and daily and weekly
        cycles are allowed for.
    time_format
        "day-first", "month-first", "s", "ms", "us", "ns", "serial" or a pattern for `strptime`.
    fields, ignore
        The columns to use, by default all numeric ones, and those to leave out.
    categories
        Columns of text or codes, in which a value is judged by how often it comes.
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
        key: Identity[Key] = None,
        time: Identity[Names] = None,
        time_format: Policy[str | None] = None,
        fields: Model[Names] = (),
        ignore: Model[Names] = (),
        categories: Model[Names] = (),
        missing: Model[Values] = (),
        rate: Policy[float] = 0.001,
        min_change: Policy[float | dict[str, float]] = 0.0,
        emit: Policy[Literal["alerts", "incidents", "all"]] = "alerts",
        max_keys: Policy[int] = MAX_KEYS,
        threads: int | None = None,
        observers: Sequence[Callable[[Scored], None]] = (),
    ) -> None:
        settings = declared("monitor", Monitor.__init__, locals())
        time, fields, ignore, categories = map(
            settings.__getitem__, ("time", "fields", "ignore", "categories")
        )
        check_range("rate", rate, 0, 1, ends="()")
        check_choice("emit", emit, ("alerts", "incidents", "all"))
        if time_format and not time:
            raise ValueError("a time format was given, but no field with the time")
        timed, as_incidents = bool(time), emit == "incidents"

        keys = KeyColumns(settings["key"])
        choice = FieldChoice(keys, fields, [*time, *categories], ignore, categories=False)
        sized = list(min_change) if isinstance(min_change, dict) else []
        reader = Reader(
            keys,
            choice,
            [*time, *fields, *categories, *sized],
            ignore,
            settings["missing"],
            needs_fields=not categories,
        )
        self._tracking = Tracking(
            ",".join(time), active=as_incidents or bool(observers), counted=as_incidents
        )
        stages: list[Stage] = [
            *([Categories(categories)] if categories else []),
            Scoring(
                timed=timed,
                rate=rate,
                min_change=min_change,
                margins=bool(observers),
                rows=lambda: reader.state.accepted,
            ),
            self._tracking,
            Observers(observers, keys, self._open_incidents),
            *([Clock(time, time_format)] if time else []),
            choice,
        ]
        explanation = CATEGORY_EXPLANATION if categories else EXPLANATION
        output: Output = (
            IncidentLines(keys, explanation, timed=timed)
            if as_incidents
            else ScoreLines(keys, explanation, timed=timed, every_row=emit == "all")
        )
        super().__init__(settings, reader, stages, output, threads)

    def follow_incidents(self) -> None:
        """Follow incidents whatever `emit` is. Call it before `restore` and the first batch."""
        self._tracking.active = True

    def latest_incidents(self) -> list[Record]:
        """Return the records that the latest `process` or `finish` gave, with `id`, `key` and `labels`.

        Times are in microseconds since 1970. The incidents of a key that was dropped are "closed".
        """
        return labelled(self._incidents, self._reader.keys)

    def open_incidents(self) -> list[Record]:
        """Return such a record, "ongoing", for each incident that is open now."""
        return labelled(identified(self._open_now(), self._models), self._reader.keys)
