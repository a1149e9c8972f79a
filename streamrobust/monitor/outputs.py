"""What a monitor writes: scored rows, or the records of incidents."""

from collections.abc import Sequence

import msgspec
import pyarrow as pa

from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.read.times import TIME
from streamrobust.pipeline.stages import KeyedBatch, Output

from .findings import Findings
from .incidents.record import Incident
from .rows import MonitorRows


class ScoreLines(Output[MonitorRows, Findings]):
    """A line for each alert, or for every row."""

    def __init__(self, keys: KeyColumns, explanation: pa.DataType, *, timed: bool, every_row: bool) -> None:
        self._keys, self._explanation, self._timed, self._every_row = keys, explanation, timed, every_row

    def schema(self) -> pa.Schema:
        types = self._keys.types() | ({"time": TIME} if self._timed else {})
        return pa.schema(types | {"score": pa.float64(), "alert": pa.bool_(), "fields": self._explanation})

    def lines(self, batch: KeyedBatch[MonitorRows], findings: Findings) -> pa.RecordBatch:
        found, rows = findings.scores, batch.rows
        is_alert = found.scores >= found.threshold
        chosen = batch.in_input_order(None if self._every_row else is_alert)
        flags = is_alert[chosen]
        columns = self._keys.columns(rows.positions, rows.keys, chosen)
        if self._timed:
            columns["time"] = pa.array(rows.times[chosen], TIME)
        explained = pa.array(
            msgspec.to_builtins([*map(found.explain, chosen[flags].tolist())]), self._explanation
        )
        fields = explained.take(pa.array(flags.cumsum() - 1, mask=~flags))
        return pa.record_batch(columns | {"score": found.scores[chosen], "alert": flags, "fields": fields})


class IncidentLines(Output[MonitorRows, Findings]):
    """A line for each record of an incident."""

    def __init__(self, keys: KeyColumns, explanation: pa.DataType, *, timed: bool) -> None:
        self._keys, self._explanation, self._timed = keys, explanation, timed

    def schema(self) -> pa.Schema:
        """Without a time, `start` and `end` are rows."""
        moment, count, text = TIME if self._timed else pa.int64(), pa.int64(), pa.string()
        labels = pa.map_(text, text)
        types = self._keys.types() | {"incident": count, "status": text, "kind": text}
        types |= {"start": moment, "end": moment, "start_row": count, "end_row": count, "alerts": count}
        types |= {"peak_score": pa.float64(), "severity": text, "id": text, "group": text}
        types |= {"members": count, "shared": labels, "tags": labels} if "key" in types else {}
        return pa.schema(types | {"fields": self._explanation})

    def lines(self, batch: KeyedBatch[MonitorRows], found: Findings) -> pa.RecordBatch:
        return self.table(found.incidents)

    def table(self, records: Sequence[Incident]) -> pa.RecordBatch:
        return pa.RecordBatch.from_pylist(msgspec.to_builtins(records), self.schema())
