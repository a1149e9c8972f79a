"""Anomaly scores, explained alerts and incidents, with one model for each key."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from streamrobust.anomaly import robust
from streamrobust.anomaly.series import scoring
from streamrobust.compiler.ahead import compile_ahead
from streamrobust.core.values import check_choice, check_range
from streamrobust.pipeline.durations import parse_duration
from streamrobust.pipeline.keys import MAX_KEYS
from streamrobust.pipeline.pipeline import Pipeline
from streamrobust.pipeline.read.fields import FieldChoice
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.read.pivot import Pivot
from streamrobust.pipeline.read.reader import Reader
from streamrobust.pipeline.read.times import Times
from streamrobust.pipeline.settings import (
    Allowance,
    Identity,
    Interval,
    Key,
    Length,
    Model,
    Names,
    NamesIfAny,
    Policy,
    Values,
    declared,
)
from streamrobust.pipeline.stages import KeyStage, ReadStage, Stages
from streamrobust_connectors import Batch, Result
from streamrobust_connectors.names import fold
from streamrobust_connectors.protocol import check_settings

from .clock import StreamClock
from .findings import Findings
from .fleet.tags import Tags
from .incidents.record import Incident
from .incidents.records import Records
from .incidents.stage import SIGNS, Tracking
from .incidents.watch import Thresholds, advance
from .model import MonitorModel, as_model
from .outputs import IncidentLines, ScoreLines
from .repeats import RepeatedTimes
from .rows import MonitorRows
from .scored import Observers, Scored
from .scoring.alerts import Alerts
from .scoring.categories import CATEGORY_EXPLANATION, Categories
from .scoring.explanations import EXPLANATION
from .scoring.stage import Scoring
from .windows.fields import IntervalFields, high_of
from .windows.intervals import Intervals


class Monitor(Pipeline[MonitorRows, Findings]):
    """Scores each row against the earlier rows of its key, then learns it.

    This is the processor behind `streamrobust monitor`, and its parameters are that command's flags.

    Parameters
    ----------
    key
        The column whose values get a model each, or several columns.
    peers
        The columns on which keys that are meant to be alike agree, such as a role.
    time
        The column of times, or a date column and a time-of-day column. With it, each field is also judged
        against its own level and cycles.
    time_format
        "day-first", "month-first", "s", "ms", "us", "ns", "serial" or a pattern for `strptime`.
    time_zone
        The zone whose day the cycles follow, such as "Europe/Berlin", and in which times without one are.
    pivot
        The column of names and the column of values of a long table. Its rows of one key and time become one
        row, with a field for each name.
    every
        Gather raw events into one row for each key and interval of this length, such as "1m".
    lateness
        How long after its end an interval still takes events: by default one interval.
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
    sensitivity
        How readily an incident is critical: at 2, one of half the size is.
    direction
        Whether a departure "up", "down" or in "both" directions can be critical: for all fields, or by name.
    baseline_after
        How long a new level must last to become the baseline, such as "6h". Without a time, a row is a
        minute.
    emit
        Whether the output has the "alerts", the "incidents" or "all" rows.
    max_keys
        The most models that are kept. A new key beyond it drops the tenth that were seen longest ago.
    model
        The models to start from: what another monitor's `model` returned, or the file that holds it.
    threads
        How many threads share the keys; by default one for each processor, up to 8. Results are the same.
    observers
        Each is called with every batch of `Scored` rows, whatever `emit` is.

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
        peers: Identity[NamesIfAny] = None,
        time: Identity[Names] = None,
        time_format: Policy[str | None] = None,
        time_zone: Policy[str | None] = None,
        pivot: Identity[NamesIfAny] = None,
        every: Identity[Interval] = None,
        lateness: Policy[Allowance] = None,
        fields: Model[Names] = (),
        ignore: Model[Names] = (),
        categories: Model[Names] = (),
        missing: Model[Values] = (),
        rate: Policy[float] = 0.001,
        min_change: Policy[float | dict[str, float]] = 0.0,
        sensitivity: Policy[float] = 1.0,
        direction: Policy[str | dict[str, str]] = "both",
        baseline_after: Policy[Length] = "12h",
        emit: Policy[Literal["alerts", "incidents", "all"]] = "alerts",
        max_keys: Policy[int] = MAX_KEYS,
        model: MonitorModel | str | os.PathLike[str] | None = None,
        threads: int | None = None,
        observers: Sequence[Callable[[Scored], None]] = (),
    ) -> None:
        settings = declared("monitor", Monitor.__init__, locals())
        _check(settings)
        time, fields, ignore, categories = map(
            settings.__getitem__, ("time", "fields", "ignore", "categories")
        )
        directions = direction if isinstance(direction, dict) else {"": direction}
        timed, as_incidents = bool(time), emit == "incidents"
        interval = None if every is None else parse_duration("every", every)
        self._every = interval and interval / 1e6

        keys = KeyColumns(settings["key"])
        peers = settings["peers"] or []
        choice = FieldChoice(keys, fields, [*time, *categories, *peers], ignore)
        self._tags = Tags(keys, peers, [*time, *categories, *fields], ignore, max_keys)
        tuned = [*(min_change if isinstance(min_change, dict) else ()), *filter(None, directions)]
        long = settings["pivot"] or []
        named = [*time, *long, *fields, *categories, *([] if interval else tuned)]
        named += [name for name in peers if not keys.is_labels and fold(name) not in map(fold, keys.names)]
        times = Times(time, time_format, time_zone) if timed else None
        reader = Reader(
            keys,
            choice,
            named,
            ignore,
            settings["missing"],
            needs_fields=not (categories or interval),
            pivot=Pivot(long, keys, times, ignore, max_keys) if long else None,
        )
        read: list[ReadStage[Any]] = [*([times] if times else []), choice]
        gather, explanation = [], EXPLANATION
        if interval:
            allowance = interval if lateness is None else parse_duration("lateness", lateness, least=0)
            summaries = IntervalFields(choice, categories, tuned)
            gather = [Intervals(summaries, interval, allowance, max_keys)]
            read += [summaries, *gather]
            choice.is_quiet = True
            directions = _with_highs(directions)
            min_change = _with_highs(min_change) if isinstance(min_change, dict) else min_change
        elif timed:
            read.append(RepeatedTimes(choice))

        scorer = Scoring(timed=timed, rate=rate, min_change=min_change, margins=bool(observers))
        for_each_key: list[KeyStage[Any, MonitorRows, Findings]] = [scorer]
        if categories and not interval:
            rare, explanation = Categories(categories), CATEGORY_EXPLANATION
            read.append(rare)
            for_each_key.append(rare)
        thresholds = Thresholds(
            alert=-math.log10(rate),
            sensitivity=sensitivity,
            gathered=bool(interval),
            baseline_after=parse_duration("baseline_after", baseline_after) / 1e6,
        )
        self._tracking = Tracking(
            ",".join(time), thresholds, directions, counted=as_incidents, silences=not interval
        )
        self._records, self._observers = (
            Records(self._tracking, keys),
            Observers(observers, keys, self._every),
        )
        stages = Stages(
            rows=MonitorRows,
            read=[*read, self._tags],
            gather=[*gather, self._tags, StreamClock(self._every, max_keys)],
            findings=scorer.no_scores,
            for_each_key=[*for_each_key, self._tracking],
            across_keys=[Alerts(-math.log10(rate)), self._records, self._observers],
            output=IncidentLines(keys, explanation, timed=timed)
            if as_incidents
            else ScoreLines(keys, explanation, timed=timed, every_row=emit == "all"),
        )
        super().__init__(settings, reader, stages, threads)
        if model is not None:
            trained = as_model(model)
            check_settings(trained.settings, settings, "the model")
            self._start_from(trained.columns, trained.models)

    def model(self) -> MonitorModel:
        """Return what has been learned, for `streamrobust.save` or for another monitor's `model`."""
        return MonitorModel(self.settings(), *self._learned())

    def _compile_ahead(self) -> None:
        """On a first run, compile the two detectors side by side."""
        if self._settings["time"]:
            kernels: list[list[Any]] = [[scoring.step_many], [robust._run, advance]]
            compile_ahead(kernels)

    def process(self, batch: Batch) -> Result:
        self._observers.latest = []
        self._tags.begin_batch()
        return super().process(batch)

    def finish(self) -> Result:
        self._observers.latest = []
        return super().finish()

    def latest_incidents(self) -> list[Incident]:
        """Return the records that the latest `process` or `finish` gave, whatever `emit` is."""
        return self._observers.latest

    def latest_time(self) -> tuple[float, float] | None:
        """Return the time that this run's rows have reached, or NaN, and their usual step, in seconds.

        A monitor without a time returns None.
        """
        return self._observers.time if self._settings["time"] else None

    def open_incidents(self) -> list[Incident]:
        """Return an "ongoing" record for each incident that is open now."""
        return self._records.open_incidents(self._models)


def _with_highs(by_field: dict[str, Any]) -> dict[str, Any]:
    """Let a column's setting cover its high quantile too, unless that has its own."""
    return {high_of(name): value for name, value in by_field.items() if name} | by_field


def _check(settings: dict[str, Any]) -> None:
    check_range("rate", settings["rate"], 0, 1, ends="()")
    check_choice("emit", settings["emit"], ("alerts", "incidents", "all"))
    check_range("sensitivity", settings["sensitivity"], 0.01, 100)
    direction = settings["direction"]
    for way in direction.values() if isinstance(direction, dict) else [direction]:
        check_choice("direction", way, SIGNS)
    for name, what in (
        ("time_format", "a time format"),
        ("time_zone", "a time zone"),
        ("every", "an interval"),
    ):
        if settings[name] and not settings["time"]:
            raise ValueError(f"{what} was given, but no field with the time")
    if settings["peers"] and not settings["key"]:
        raise ValueError("peers were given, but no key")
    if settings["lateness"] is not None and not settings["every"]:
        raise ValueError("a lateness was given, but no interval")
