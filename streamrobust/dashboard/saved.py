"""The page's share of a monitor's saved state, so that its incidents and charts outlive a restart.

It is stored as further parts beside the keys' models: one for the stream, and one for each key and incident.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from streamrobust.compiler.jit import Matrix
from streamrobust.monitor import Incident, Monitor
from streamrobust.pipeline.checkpoint import DAMAGE, NO_KEY
from streamrobust.saving.envelope import pack, unpack
from streamrobust.saving.structs import export_struct, restore_struct
from streamrobust_connectors import Batch, Result, Snapshot, StreamError

from .dashboard import Dashboard, aligned
from .excerpts import Excerpt
from .history import FEWEST_BUCKETS, FEWEST_ROWS, KeyBuckets, bucket_bytes
from .latest import PARTS, SCALARS, widened
from .ledger import is_open, rank
from .roster import Name

PAGE = f"{NO_KEY}page/"
STREAM, KEY, INCIDENT = f"{PAGE}stream", f"{PAGE}key/", f"{PAGE}incident/"
ROWS_BYTES, BUCKETS_BYTES = 32 << 20, 16 << 20  # All keys share these, and each checkpoint writes them.
PART_BYTES = 600_000  # The arrays of one part take at most this much, well within a Kafka message.

_EMPTY = {"low": np.inf, "band_low": np.inf, "high": -np.inf, "band_high": -np.inf}  # in a bucket, else 0


class SavedStream(msgspec.Struct):
    partition: int | None
    fields: list[str]
    key_columns: list[str]
    latest_at: float


class SavedKey(msgspec.Struct):
    """`rows` are the last of those that the tally counts."""

    fields: list[str]
    tally: dict[str, Any]
    rows: Any
    buckets: dict[str, Any]


class SavedIncident(msgspec.Struct):
    record: Incident
    closed_at: float | None
    fields: list[str]
    start: int | None = None
    peak_score: float = 0.0
    windows: list[tuple[int, Any]] = []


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
        if not name.startswith(PAGE):
            return super().part(name)
        self._dashboard.catch_up()
        with self._dashboard.lock:
            saved = _export(self._dashboard, self._partition, name) if name in self._stored else None
        return pack(export_struct(saved)) if saved else None

    def restore(self, head: bytes, parts: Iterable[tuple[str, bytes]]) -> None:
        own: dict[str, bytes] = {}

        def others() -> Iterator[tuple[str, bytes]]:
            for name, data in parts:
                if name.startswith(PAGE):
                    own[name] = data
                else:
                    yield name, data

        super().restore(head, others())
        self._dashboard.catch_up()
        try:
            with self._dashboard.lock:
                self._partition = _restore(self._dashboard, own, self.open_incidents())
        except DAMAGE as error:
            raise StreamError(f"cannot restore the page's saved state: {error}") from None
        now = dict(_versions(self._dashboard, self._partition))
        self._stored = {name: now.get(name, "gone") for name in own}


def _versions(dashboard: Dashboard, partition: int | None) -> Iterator[tuple[str, Hashable]]:
    """Yield the name of each part, with something that changes whenever the part does."""
    roster, excerpts = dashboard.roster, dashboard.history.excerpts.kept
    tallies = roster.tally[["rows", "incidents", "critical", "retired"]].tolist()
    yield STREAM, (dashboard.fields, dashboard.latest_at)
    for slot in roster.slots.values():
        if roster.names[slot].partition == partition:
            yield KEY + roster.names[slot].key, tallies[slot]
    for record in dashboard.ledger.records():
        if record.partition == partition:
            windows = excerpts[record.id].windows if record.id in excerpts else {}
            shape = tuple((middle, rows is None) for middle, rows in windows.items())
            yield INCIDENT + record.id, (record.row, record.status, record.severity, shape)


def _export(dashboard: Dashboard, partition: int | None, name: str) -> msgspec.Struct | None:
    fields = list(dashboard.fields)
    if name == STREAM:
        return SavedStream(partition, fields, list(dashboard.key_columns), dashboard.latest_at)
    if name.startswith(KEY):
        slot = dashboard.roster.slots.get(Name(name.removeprefix(KEY), partition).id)
        return None if slot is None else _export_key(dashboard, slot)
    if (record := dashboard.ledger.get(name.removeprefix(INCIDENT))) is None:
        return None
    saved = SavedIncident(record, dashboard.ledger.closed_at.get(record.id), fields)
    if excerpt := dashboard.history.excerpts.kept.get(record.id):
        saved.start, saved.peak_score, room = excerpt.start, excerpt.peak_score, PART_BYTES
        for middle, rows in excerpt.windows.items():
            rows = None if rows is None else widened(rows, len(fields))
            if (room := room - (0 if rows is None else rows.nbytes)) >= 0:
                saved.windows.append((middle, rows))
    return saved


def _export_key(dashboard: Dashboard, slot: int) -> SavedKey:
    history, keys, tally = dashboard.history, len(dashboard.roster.slots), dashboard.roster.tally[slot]
    rows = max(FEWEST_ROWS, min(ROWS_BYTES // keys, PART_BYTES // 2) // history.latest.row_bytes)
    buckets = min(BUCKETS_BYTES // keys, PART_BYTES // 2) // bucket_bytes(len(dashboard.fields))
    return SavedKey(
        fields=list(dashboard.fields),
        tally=dict(zip(tally.dtype.names, tally.item(), strict=True)),
        rows=history.latest.copy(slot, history.latest.numbers(slot)[-rows:]),
        buckets=history.buckets(slot, max(FEWEST_BUCKETS, buckets))._asdict(),
    )


def _restore(dashboard: Dashboard, parts: dict[str, bytes], still_open: list[Incident]) -> int | None:
    """Take back the parts, and return their partition. Only the monitor knows which incidents are open."""

    def opened(kind: Any, prefix: str) -> Iterator[Any]:
        for name in (name for name in parts if name.startswith(prefix)):
            yield name.removeprefix(prefix), restore_struct(kind, unpack(parts[name], "the page"))

    dashboard.is_restored, partition = True, still_open[0].partition if still_open else None
    dashboard.key_columns = dashboard.key_columns or [*(still_open[0].labels if still_open else ())]
    for _, stream in opened(SavedStream, STREAM):
        dashboard.add_fields(stream.fields)
        dashboard.key_columns, partition = stream.key_columns, stream.partition
        dashboard.latest_at = max(dashboard.latest_at, stream.latest_at)
    keys = dict(opened(SavedKey, KEY))
    incidents: dict[str, SavedIncident] = dict(opened(SavedIncident, INCIDENT))
    for saved in incidents.values():
        if is_open(record := saved.record):  # It stays closed if it ended in a run that had no page.
            end, end_row = record.end or record.start, record.end_row or record.start_row
            saved.record = msgspec.structs.replace(record, status="closed", end=end, end_row=end_row)
    for record in still_open:
        incidents.setdefault(record.id, SavedIncident(record, None, [])).record = record
    wanted = list(dict.fromkeys([*(record.key for record in still_open), *keys]))[: dashboard.roster.limit]
    for key, slot in zip(wanted, dashboard.admit(wanted, partition).tolist() if wanted else (), strict=True):
        if key in keys and keys[key].tally["position"] > dashboard.roster.tally["position"][slot]:
            _restore_key(dashboard, slot, keys[key])
    for saved in sorted(incidents.values(), key=lambda it: (it.closed_at or np.inf, it.record.row)):
        if Name.of(saved.record).id in dashboard.roster.slots:
            _restore_incident(dashboard, saved)
    dashboard.trim()
    return partition


def _restore_key(dashboard: Dashboard, slot: int, saved: SavedKey) -> None:
    tally, buckets = dashboard.roster.tally, {}
    for name in saved.tally.keys() & set(tally.dtype.names or ()) - {"seen"}:
        tally[name][slot] = saved.tally[name]
    for name, column in saved.buckets.items():
        has_fields = column.ndim == 2
        buckets[name] = (
            aligned(column, saved.fields, dashboard.fields, _EMPTY.get(name, 0)) if has_fields else column
        )
    dashboard.history.restore(slot, KeyBuckets(**buckets))
    dashboard.history.latest.restore(
        slot, saved.tally["rows"], _in_order(dashboard, saved.rows, saved.fields)
    )


def _restore_incident(dashboard: Dashboard, saved: SavedIncident) -> None:
    record, held = saved.record, dashboard.ledger.get(saved.record.id)
    if held and not is_open(held):
        return  # This worker had the partition before, and saw the incident end.
    dashboard.ledger.put(record, saved.closed_at)
    if saved.windows:
        windows = {
            at: None if it is None else _in_order(dashboard, it, saved.fields) for at, it in saved.windows
        }
        excerpt = Excerpt(
            dashboard.slot_of(record), rank(record), windows, saved.start, None, saved.peak_score
        )
        dashboard.history.excerpts.restore(record.id, excerpt)


def _in_order(dashboard: Dashboard, rows: Matrix, fields: list[str]) -> Matrix:
    """Give stored rows the dashboard's fields."""
    parts = aligned(rows[:, SCALARS:].reshape(len(rows), PARTS, len(fields)), fields, dashboard.fields)
    return np.hstack([rows[:, :SCALARS], parts.reshape(len(rows), PARTS * len(dashboard.fields))])
