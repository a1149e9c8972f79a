"""Anomaly scores, explained alerts and incidents, with one model for each key."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from streamrobust.compiler.ahead import compile_ahead
from streamrobust.core.values import check_choice, check_range
from streamrobust.pipeline.durations import parse_duration
from streamrobust.pipeline.keys import MAX_KEYS
from streamrobust.pipeline.pipeline import Pipeline
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.settings import (
    Allowance,
    File,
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
from streamrobust.pipeline.stages import Stages
from streamrobust_connectors import Batch, Result
from streamrobust_connectors.protocol import check_settings

from .feed import Feed
from .findings import Findings
from .fleet.membership import Fleets
from .incidents.habits import Habits
from .incidents.life_cycle import Stream
from .incidents.readings import Readings
from .incidents.record import Incident
from .incidents.stage import Tracking
from .incidents.tracker import track_rows
from .model import MonitorModel, as_model
from .outputs import IncidentLines, ScoreLines
from .policy import Policies
from .rows import MonitorRows
from .scored import Observers, Scored
from .scoring.alerts import Alerts
from .scoring.detectors import score_multivariate, score_seasonal
from .scoring.explanations import CATEGORY_EXPLANATION, EXPLANATION
from .scoring.stage import Scoring

MOST_CELLS = 700_000  # The findings take about 100 bytes for each value.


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
        The smallest change worth an alert, in a field's own unit or as a share such as "5%": one for all
        fields, or one for each name.
    sensitivity
        How readily an incident is critical: at 2, one of half the size is.
    direction
        Whether a departure "up", "down" or in "both" directions can be critical: for all fields, or by name.
    baseline_after
        How long a new level must last to become the baseline, such as "6h". Without a time, a row is a
        minute.
    lasting
        How long a fault must last before it may be critical. This is the flag `--for`.
    retire_after
        How long a key may be silent before its incident is closed and no more is expected of it.
    planned
        A file of periods that neither page nor are learned.
    key_settings
        For each pattern of keys, such as "web-*", its own values of the six before `planned`.
    emit
        Whether the output has the "alerts", the "incidents" or "all" rows.
    max_keys
        The most models that are kept. Further keys are left out, until others have long been idle.
    model
        The models to start from: what another monitor's `model` returned, or the file that holds it.
    threads
        How many threads share the keys; by default one for each processor, up to 8. Results are the same.
    observers
        Each is called with every batch of `Scored` rows, whatever `emit` is. It must not call the monitor,
        whose models may be at the next batch already.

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
        min_change: Policy[float | str | dict[str, float | str]] = 0.0,
        sensitivity: Policy[float] = 1.0,
        direction: Policy[str | dict[str, str]] = "both",
        baseline_after: Policy[Length] = "12h",
        lasting: Policy[Length] = 0,
        retire_after: Policy[Length] = "7d",
        planned: Policy[File] = None,
        key_settings: Policy[dict[str, dict[str, Any]] | None] = None,
        emit: Policy[Literal["alerts", "incidents", "all"]] = "alerts",
        max_keys: Policy[int] = MAX_KEYS,
        model: MonitorModel | str | os.PathLike[str] | None = None,
        threads: int | None = None,
        observers: Sequence[Callable[[Scored], None]] = (),
    ) -> None:
        settings = declared("monitor", Monitor.__init__, locals())
        _check(settings)
        self._every = None if every is None else parse_duration("every", every) / 1e6
        keys, threshold, timed = KeyColumns(settings["key"]), -math.log10(rate), bool(settings["time"])
        policies = Policies(settings, keys.labels, gathered=bool(every))
        feed = Feed(settings, keys, policies.named_fields)
        self._tags, fleets = feed.tags, Fleets()
        self._tracking = Tracking(
            Readings(alert_score=threshold, timed=timed, gathered=bool(every), has_peers=bool(peers)),
            Stream(",".join(settings["time"]), lambda key, row: (keys.labels(key), feed.tags.of(key, row))),
            fleets,
            policies,
            feed.planned,
            counted=emit == "incidents",
        )
        shown = [Observers(observers, keys, self._every)] if observers else []
        scorer = Scoring(timed=timed, rate=rate, policies=policies, margins=bool(observers))
        explanation = CATEGORY_EXPLANATION if feed.categories else EXPLANATION
        stages = Stages(
            rows=MonitorRows,
            read=feed.read,
            gather=feed.gather,
            findings=scorer.new_findings,
            for_each_key=[scorer, *feed.categories, Habits()],
            across_keys=[Alerts(threshold), fleets, self._tracking, *shown],
            output=IncidentLines(keys, explanation, timed=timed)
            if emit == "incidents"
            else ScoreLines(keys, explanation, timed=timed, every_row=emit == "all"),
            most_cells=MOST_CELLS,
        )
        super().__init__(settings, feed.reader, stages, threads)
        if model is not None:
            trained = as_model(model)
            check_settings(trained.settings, settings, "the model")
            self._start_from(trained.columns, trained.models)

    def model(self) -> MonitorModel:
        """Return what has been learned, for `streamrobust.save` or for another monitor's `model`."""
        return MonitorModel(self.settings(), *self._learned(self._tracking.habits_of))

    def _compile_ahead(self) -> None:
        """On a first run, compile the two detectors side by side."""
        if self._settings["time"]:
            kernels: list[list[Any]] = [[score_seasonal], [score_multivariate, track_rows]]
            compile_ahead(kernels)

    def process(self, batch: Batch) -> Result:
        self._tracking.latest = []
        self._tags.begin_batch()
        return super().process(batch)

    def finish(self) -> Result:
        self._tracking.latest = []
        return super().finish()

    def latest_incidents(self) -> list[Incident]:
        """Return the records that the latest `process` or `finish` gave, whatever `emit` is."""
        return self._tracking.latest

    def latest_time(self) -> tuple[float, float] | None:
        """Return the time that this run's rows have reached, or NaN, and their usual step, in seconds.

        A monitor without a time returns None.
        """
        return self._tracking.time if self._settings["time"] else None

    def open_incidents(self) -> list[Incident]:
        """Return an "ongoing" record for each incident that is open now."""
        return self._tracking.open_incidents()


def _check(settings: dict[str, Any]) -> None:
    check_range("rate", settings["rate"], 0, 1, ends="()")
    check_choice("emit", settings["emit"], ("alerts", "incidents", "all"))
    for name, what in (
        ("time_format", "a time format"),
        ("time_zone", "a time zone"),
        ("every", "an interval"),
    ):
        if settings[name] and not settings["time"]:
            raise ValueError(f"{what} was given, but no field with the time")
    if settings["peers"] and not settings["key"]:
        raise ValueError("peers were given, but no key")
    if settings["peers"] and set(settings["key"].split(",")) <= set(settings["peers"]):
        raise ValueError("the peers name the whole key, so no key would have any")
    if settings["lateness"] is not None and not settings["every"]:
        raise ValueError("a lateness was given, but no interval")
