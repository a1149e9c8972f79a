"""The dashboard's share of a monitor's saved state, so that its incidents and charts outlive a restart.

It is stored as further parts beside the keys' models: one for the stream, and one for each key and incident.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, ClassVar

import msgspec
import numpy as np

from streamrobust.monitor import Incident, Monitor
from streamrobust.pipeline.checkpoint import DAMAGE, NO_KEY
from streamrobust.saving.envelope import pack, unpack
from streamrobust.saving.migrations.dashboard import with_buckets_as_points, with_one_excerpt
from streamrobust.saving.structs import export_struct, restore_struct
from streamrobust.saving.versions import Migrations
from streamrobust_connectors import Batch, Result, Snapshot, StreamError

from .buckets import merge_down
from .dashboard import Dashboard
from .history import COUNTS, FEWEST_POINTS, NEVER
from .incidents import is_open
from .keys import Key
from .points import BUCKET, ROW

PREFIX = f"{NO_KEY}page/"  # Stored states have this name for the dashboard.
STREAM, KEY, INCIDENT = f"{PREFIX}stream", f"{PREFIX}key/", f"{PREFIX}incident/"
ROWS_BYTES, BUCKETS_BYTES = 32 << 20, 16 << 20  # All keys share these, and each checkpoint writes them.
PART_BYTES = 600_000  # The arrays of one part take at most this much, well within a Kafka message.


class SavedStream(msgspec.Struct):
    partition: int | None
    fields: list[str]
    key_columns: list[str]
    latest_at: float


class SavedKey(msgspec.Struct):
    _migrations: ClassVar[Migrations] = (with_buckets_as_points,)

    fields: list[str]
    stats: dict[str, Any]
    rows: Any
    buckets: Any


class SavedIncident(msgspec.Struct):
    _migrations: ClassVar[Migrations] = (with_one_excerpt,)

    record: Incident
    closed_at: float | None = None
    fields: list[str] = []
    rows: Any = msgspec.field(default_factory=lambda: np.empty((0, ROW.scalars)))


class WatchedMonitor(Monitor):
    """A monitor that shows its rows to a dashboard, and saves and restores what the dashboard has of them."""

    def __init__(self, dashboard: Dashboard, **settings: Any) -> None:
        super().__init__(observers=[dashboard.on_scored], **settings)
        self._dashboard = dashboard
        self._partition: int | None = None
        self._stored: dict[str, Hashable] = {}  # the version of each part, as it was last saved
        dashboard.timed, dashboard.every = bool(self.settings()["time"]), self._every
        dashboard.threshold = -np.log10(self.settings()["rate"]).item()

    def process(self, batch: Batch) -> Result:
        self._partition = batch.partition
        return super().process(batch)

    def snapshot(self) -> Snapshot:
        head, changed = super().snapshot()
        self._dashboard.catch_up()
        before, self._stored = self._stored, dict(_versions(self._dashboard, self._partition))
        own = [name for name in before | self._stored if before.get(name) != self._stored.get(name)]
        return Snapshot(head, [*changed, *own])

    def part(self, name: str) -> bytes | None:
        if not name.startswith(PREFIX):
            return super().part(name)
        self._dashboard.catch_up()
        with self._dashboard.lock:
            saved = _export(self._dashboard, self._partition, name) if name in self._stored else None
        return pack(export_struct(saved)) if saved else None

    def restore(self, head: bytes, parts: Iterable[tuple[str, bytes]]) -> None:
        own: dict[str, bytes] = {}

        def others() -> Iterator[tuple[str, bytes]]:
            for name, data in parts:
                if name.startswith(PREFIX):
                    own[name] = data
                else:
                    yield name, data

        super().restore(head, others())
        self._dashboard.catch_up()
        try:
            with self._dashboard.lock:
                self._partition = _restore(self._dashboard, own, self.open_incidents())
        except DAMAGE as error:
            raise StreamError(f"cannot restore the dashboard's saved state: {error}") from None
        now = dict(_versions(self._dashboard, self._partition))
        self._stored = {name: now.get(name, "gone") for name in own}


def _versions(dashboard: Dashboard, partition: int | None) -> Iterator[tuple[str, Hashable]]:
    """Yield the name of each part, with something that changes whenever the part does."""
    keys = dashboard.keys
    stats = dashboard.history.table[["rows", "incidents", "critical", "retired"]].tolist()
    yield STREAM, (dashboard.fields, dashboard.reached.sum())
    for slot in keys.slots.values():
        if keys.in_slot[slot].partition == partition:
            yield KEY + keys.in_slot[slot].text, stats[slot]
    for record in dashboard.incidents.records():
        if record.partition == partition:
            excerpt = dashboard.excerpts.kept.get(record.id)
            rows = excerpt and excerpt.due < NEVER and stats[excerpt.slot]
            yield INCIDENT + record.id, (record.row, record.status, record.severity, rows)


def _export(dashboard: Dashboard, partition: int | None, name: str) -> msgspec.Struct | None:
    fields, history, keys = list(dashboard.fields), dashboard.history, dashboard.keys.slots
    row_bytes, bucket_bytes = (8 * layout.width(len(fields)) for layout in (ROW, BUCKET))
    if name == STREAM:
        return SavedStream(partition, fields, list(dashboard.key_columns), np.median(dashboard.reached))
    if name.startswith(KEY) and (slot := keys.get(Key(name.removeprefix(KEY), partition).id)) is not None:
        most_rows = max(FEWEST_POINTS, min(ROWS_BYTES // len(keys), PART_BYTES // 2) // row_bytes)
        most_buckets = max(FEWEST_POINTS, min(BUCKETS_BYTES // len(keys), PART_BYTES // 2) // bucket_bytes)
        stats, buckets = dict(zip(COUNTS, history.table.item(slot), strict=False)), history.whole(slot).copy()
        buckets = buckets[: merge_down(buckets, most_buckets)]
        return SavedKey(fields, stats, history.latest(slot, most_rows), buckets)
    if record := dashboard.incidents.get(name.removeprefix(INCIDENT)):
        saved = SavedIncident(record, dashboard.incidents.closed_at.get(record.id))
        if excerpt := dashboard.excerpts.kept.get(record.id):
            saved.fields, saved.rows = fields, dashboard.excerpts.rows(excerpt)[: PART_BYTES // row_bytes]
        return saved
    return None


def _restore(dashboard: Dashboard, parts: dict[str, bytes], still_open: list[Incident]) -> int | None:
    """Take back the parts, and return their partition. Only the monitor knows which incidents are open."""

    def opened(kind: Any, prefix: str) -> dict[str, Any]:
        own = {name.removeprefix(prefix): it for name, it in parts.items() if name.startswith(prefix)}
        return {name: restore_struct(kind, unpack(it, "the dashboard")) for name, it in own.items()}

    first = still_open[0] if still_open else None
    unsaved = SavedStream(first.partition, [], [*first.labels], 0) if first else SavedStream(None, [], [], 0)
    stream = opened(SavedStream, STREAM).get("", unsaved)
    keys, incidents = opened(SavedKey, KEY), opened(SavedIncident, INCIDENT)
    dashboard.is_restored, dashboard.key_columns = True, dashboard.key_columns or stream.key_columns
    dashboard.reached = np.maximum(dashboard.reached, stream.latest_at)
    for saved in incidents.values():
        if is_open(record := saved.record):  # It stays closed if it ended in a run that had no dashboard.
            end, end_row = record.end or record.start, record.end_row or record.start_row
            saved.record = msgspec.structs.replace(record, status="closed", end=end, end_row=end_row)
    for record in still_open:
        incidents.setdefault(record.id, SavedIncident(record)).record = record

    wanted = list(dict.fromkeys([*(record.key for record in still_open), *keys]))[: dashboard.keys.limit]
    slots, fields = dashboard.admit(wanted, stream.partition, stream.fields).tolist(), dashboard.fields
    for saved, slot in zip(map(keys.get, wanted), slots, strict=True):
        if saved and saved.stats["position"] > dashboard.history.stats[slot].position:
            for name in COUNTS:
                dashboard.history.table[name][slot] = saved.stats[name]
            rows = ROW.aligned(saved.rows, saved.fields, fields)
            dashboard.history.put(slot, rows, BUCKET.aligned(saved.buckets, saved.fields, fields))
    for saved in sorted(incidents.values(), key=lambda it: (it.closed_at or np.inf, it.record.row)):
        record = saved.record  # If this worker had the partition before, it may have seen the incident end.
        if Key.of(record).id in dashboard.keys.slots and record.id not in dashboard.incidents.closed:
            dashboard.incidents.put(record, saved.closed_at)
            if saved.fields or len(saved.rows) or is_open(record):
                rows = ROW.aligned(saved.rows, saved.fields, fields)
                dashboard.excerpts.restore(dashboard.excerpt_of(record), rows)
    dashboard.trim()
    return stream.partition
