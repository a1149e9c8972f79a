"""From what the keys have to say to the one stream of records."""

import hashlib

import msgspec

from streamrobust.pipeline.read.key_columns import KeyColumns
from streamrobust.pipeline.stages import FleetStage, KeyedBatch, Models

from ..findings import Findings
from ..rows import MonitorRows
from .record import Incident
from .stage import Tracking
from .state import Record


class RecordsState(msgspec.Struct):
    row: int = 0
    partition: int | None = None


class Records(FleetStage[MonitorRows, Findings]):
    name = "records"

    def __init__(self, tracking: Tracking, keys: KeyColumns) -> None:
        self.state = RecordsState()
        self._tracking, self._keys = tracking, keys

    def run(self, batch: KeyedBatch[MonitorRows], found: Findings) -> None:
        if batch.is_last:
            found.incidents += self.open_incidents(batch.models)
            return
        rows = batch.rows
        self.state.row, self.state.partition = int(rows.positions.max()), rows.partition
        dropped = self._tracking.open_incidents(batch.evicted, int(rows.positions.min()))
        updates = [it | {"status": "closed"} for it in dropped] + found.updates
        times = dict(zip(rows.positions.tolist(), rows.times.tolist(), strict=False)) if updates else {}
        found.incidents += [self.typed(it, times.get(it["row"])) for it in updates]

    def open_incidents(self, models: Models) -> list[Incident]:
        updates = self._tracking.open_incidents(models, self.state.row)
        return [self.typed(it, it["end"] if it["start"] != it["start_row"] else None) for it in updates]

    def typed(self, update: Record, time: int | None) -> Incident:
        id = hashlib.sha256(f"{update['key']}/{update['incident']}".encode()).hexdigest()[:16]
        more = {"id": id, "group": id, "time": time, "partition": self.state.partition}
        lacks_rows = update["kind"] == "missing" and not any("value" in it for it in update["fields"])
        more |= {"labels": self._keys.labels(update["key"]), "lacks_rows": lacks_rows}
        return msgspec.convert(update | more, Incident)
