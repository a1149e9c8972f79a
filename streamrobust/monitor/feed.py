"""The stages that turn a monitor's batches into the rows that its models get, in running order."""

from pathlib import Path
from typing import Any

from streamrobust.pipeline.durations import parse_duration
from streamrobust.pipeline.read.cells import fold
from streamrobust.pipeline.read.fields import FieldChoice
from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.read.pivot import Pivot
from streamrobust.pipeline.read.reader import Reader
from streamrobust.pipeline.read.times import Times
from streamrobust.pipeline.stages import GatherStage, ReadStage

from .clock import StreamClock
from .fleet.tags import Tags
from .periods import read_periods
from .planned import Planned
from .repeats import RepeatedTimes
from .rows import MonitorRows
from .scoring.categories import Categories
from .windows.fields import IntervalFields
from .windows.intervals import Intervals


class Feed:
    """Builds them from the settings. `tuned` are the fields that have settings of their own."""

    def __init__(self, settings: dict[str, Any], keys: KeyColumns, tuned: list[str]) -> None:
        time, fields, ignore, categories = (settings[it] for it in ("time", "fields", "ignore", "categories"))
        peers, long, max_keys = settings["peers"] or [], settings["pivot"] or [], settings["max_keys"]
        every = settings["every"] and parse_duration("every", settings["every"])

        times = Times(time, settings["time_format"], settings["time_zone"]) if time else None
        choice = FieldChoice(keys, fields, [*time, *categories, *peers], ignore)
        named = [*time, *long, *fields, *categories, *([] if every else tuned)]
        named += [name for name in peers if not keys.is_labels and fold(name) not in map(fold, keys.names)]
        self.reader = Reader(
            keys,
            choice,
            named,
            ignore,
            settings["missing"],
            needs_fields=not (categories or every),
            pivot=Pivot(long, keys, times, ignore, max_keys) if long else None,
        )
        self.categories = [Categories(categories)] if categories and not every else []
        self.tags = Tags(keys, peers, [*time, *categories, *fields], ignore, max_keys)
        as_data = {name: settings[name] for name in ("key", "time_format", "time_zone")}
        path = settings["planned"]
        self.planned = Planned(
            read_periods(Path(path), timed=bool(time), strict=True, **as_data) if path else ()
        )

        self.read: list[ReadStage[Any]] = [times, choice] if times else [choice]
        self.gather: list[GatherStage[MonitorRows]] = []
        if every:
            lateness = settings["lateness"]
            allowance = every if lateness is None else parse_duration("lateness", lateness, least=0)
            summaries = IntervalFields(choice, categories, tuned)
            intervals, choice.is_quiet = Intervals(summaries, every, allowance, max_keys), True
            self.read += [summaries, intervals]
            self.gather.append(intervals)
        elif time:
            self.read.append(RepeatedTimes(choice))
        self.read += [*self.categories, self.tags]
        self.gather += [self.tags, self.planned, StreamClock(every and every / 1e6, max_keys)]
