"""What a monitor writes: scored rows, incidents, and what its observers are shown."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.read.times import TIME
from streamrobust.pipeline.stages import KeyStage, Models, Output, Record, Stretch

from .incidents.record import incident_types
from .scored import Scored
from .scoring.categories import Rarities
from .scoring.explanations import explain
from .scoring.scores import ScoreBuffer


class ScoreLines(Output):
    """A line for each alert, or for every row."""

    def __init__(self, keys: KeyColumns, explanation: pa.DataType, *, timed: bool, every_row: bool) -> None:
        self._keys, self._explanation, self._timed, self._every_row = keys, explanation, timed, every_row

    def schema(self) -> pa.Schema:
        types = self._keys.types() | ({"time": TIME} if self._timed else {})
        return pa.schema(types | {"score": pa.float64(), "alert": pa.bool_(), "fields": self._explanation})

    def lines(self, stretch: Stretch) -> pa.RecordBatch:
        found = stretch.get(ScoreBuffer)
        is_alert = found.scores >= found.threshold
        chosen = stretch.in_input_order(None if self._every_row else is_alert)
        flags = is_alert[chosen]
        at = chosen[flags]
        columns = self._keys.columns(stretch.positions, stretch.labels("key"), chosen)
        if self._timed:
            columns["time"] = pa.array(stretch.extras["time"][chosen], TIME)
        fields = explain(found.names, found.values[at], found.expected[at], found.shares[at], flags)
        if fields.type != self._explanation:
            explained = (found.explain(i) if flag else None for i, flag in zip(chosen, flags, strict=True))
            fields = pa.array(explained, self._explanation)
        return pa.record_batch(columns | {"score": found.scores[chosen], "alert": flags, "fields": fields})


class IncidentLines(Output):
    """A line for each record of an incident."""

    def __init__(self, keys: KeyColumns, explanation: pa.DataType, *, timed: bool) -> None:
        self._keys, self._explanation, self._timed = keys, explanation, timed

    def schema(self) -> pa.Schema:
        types = self._keys.types() | incident_types(timed=self._timed)
        return pa.schema(types | {"fields": self._explanation})

    def lines(self, stretch: Stretch) -> pa.RecordBatch:
        return self._batch(stretch.incidents)

    def last_lines(self, unfinished: Callable[[], list[Record]]) -> list[pa.RecordBatch]:
        return [self._batch(unfinished())]

    def _batch(self, records: list[Record]) -> pa.RecordBatch:
        return pa.RecordBatch.from_pylist(labelled(records, self._keys), self.schema())


class Observers(KeyStage[None]):
    """Shows each stretch to the observers, as `Scored`."""

    name = "observers"

    def __init__(
        self,
        observers: Sequence[Callable[[Scored], None]],
        keys: KeyColumns,
        open_incidents: Callable[[Models, int], list[Record]],
        every: float | None,
    ) -> None:
        self.active = bool(observers)
        self._observers, self._keys, self._open_incidents = observers, keys, open_incidents
        self._every = every
        self._is_first = True  # restored keys may have open incidents, and a silent one will bring no row

    def run(self, stretch: Stretch) -> None:
        found = stretch.get(ScoreBuffer)
        present = (
            stretch.models if self._is_first else {key: stretch.models[key] for key, _ in stretch.groups}
        )
        self._is_first = False
        records = stretch.incidents + self._open_incidents(present, int(stretch.positions.max()))
        scored = Scored(
            groups=stretch.groups,
            key_columns=tuple(self._keys.names),
            positions=stretch.positions,
            partition=stretch.partition,
            times=found.times if found.timed else None,
            names=found.names,
            values=found.values,
            expected=found.expected,
            shares=found.shares,
            forecasts=found.forecasts,
            margins=found.margins,
            scores=found.scores,
            threshold=found.threshold,
            incidents=labelled(records, self._keys) if len(self._keys.names) > 1 else records,
            evicted=list(stretch.evicted),
            categories=rare.values() if (rare := stretch.find(Rarities)) else {},
            rare=found.categories,
            every=self._every,
        )
        for observer in self._observers:
            observer(scored)


def labelled(records: list[Record], keys: KeyColumns) -> list[Record]:
    return [record | {"labels": keys.labels(record["key"])} for record in records]
