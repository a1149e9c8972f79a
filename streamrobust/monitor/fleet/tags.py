"""The columns that describe a key, such as its zone: its tags, and with `--peers` the group that it is in."""

import bisect
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.pipeline.keys import MAX_KEYS, Cut, KeyTable, KeyTableState
from streamrobust.pipeline.read.cells import Cells, Ints, Labels, fold, is_within, listing, to_mask
from streamrobust.pipeline.read.fields import first_value
from streamrobust.pipeline.read.key_columns import MAX_KEY_LENGTH, KeyColumns
from streamrobust.pipeline.read.reader import MAX_NAMES
from streamrobust.pipeline.stages import GatherStage, Models, ReadStage
from streamrobust_connectors.names import join_key

from ..rows import MonitorRows

MAX_TAGS = 64  # Only this many columns of text are ever tried.
ROWS_PER_CHANGE = 100  # A tag changes in at most one row of so many,
SPARE_CHANGES = 20  # besides once for every key, as in a deploy, and this many times more.
LATEST = 2**62

Change = tuple[int, str | None]  # The position of a row, and the value that a tag had before it.


class _Tag(msgspec.Struct):
    values: dict[str, str] = {}  # By key.
    keys: int = 0  # The number of keys that have been given a value, up to the limit on keys.
    excess: int = 0  # Page's CUSUM of the changes beyond the allowed rate, in rows.


class TagsState(msgspec.Struct):
    tags: dict[str, _Tag] = {}
    dropped: list[str] = []  # Columns of text that change too often.
    numeric: list[str] = []
    table: KeyTableState = msgspec.field(default_factory=KeyTableState)


class Tags(ReadStage[MonitorRows], GatherStage[MonitorRows]):
    """Keeps each key's latest value in the columns of text that seldom change, and fills in `peers`.

    List it after all other stages that read, and after those that make new rows.

    Parameters
    ----------
    peers
        The columns on which peers agree. They are tags whatever they hold, unless they are part of the key.
    excluded, ignored
        Columns that have another role, and those that are left out with all that is nested in them.
    """

    name = "tags"

    def __init__(
        self,
        keys: KeyColumns,
        peers: Sequence[str],
        excluded: Sequence[str],
        ignored: Sequence[str],
        max_keys: int,
    ) -> None:
        self.state = TagsState()
        self._keys, self._peers, self._excluded, self._ignored = keys, list(peers), excluded, ignored
        self._most_keys = 2 * max(max_keys, MAX_KEYS)  # So a key's tags outlast its model.
        self._changes: dict[str, dict[str, list[Change]]] = {}  # By key and column.
        self._just_dropped: dict[str, tuple[int, _Tag]] = {}
        self._groups: dict[str, str] = {}  # A cache of each key's latest group.

    def of(self, key: str, position: int = LATEST) -> dict[str, str]:
        """Return a key's tags as they were after the row at a position in the current batch, or now."""
        tags = self.state.tags | {
            name: tag for name, (at, tag) in self._just_dropped.items() if position < at
        }
        values = {name: tags[name].values.get(key) for name in sorted(tags)}
        for name, changes in self._changes.get(key, {}).items():
            later = bisect.bisect(changes, position, key=lambda change: change[0])
            if name in values and later < len(changes):
                values[name] = changes[later][1]
        return {name: value for name, value in values.items() if value is not None}

    def begin_batch(self) -> None:
        """Forget how things stood during the batch before."""
        for key in self._changes:  # The pipeline may have undone them.
            self._groups.pop(key, None)
        self._changes, self._just_dropped = {}, {}

    def restored(self) -> None:
        tags = self.state.tags
        self.state.tags = {name: tags[name] for name in tags if name in self._peers or self._is_free(name)}

    def summary(self, models: Models) -> list[str]:
        return [f"Kept as tags: {listing(sorted(self.state.tags))}"] if self.state.tags else []

    # Reading.

    def read(self, cells: Cells, rows: MonitorRows) -> None:
        state, is_good = self.state, cells.good & (rows.keys.codes >= 0)
        self._peers = cells.whole(self._peers)
        start = self._admit(cells, is_good)
        good = start + np.flatnonzero(is_good[start:])
        columns = {name: cells.categories(cells.column(name)) for name in state.tags}
        fields = dict(zip(rows.names, rows.columns, strict=True))
        table = KeyTable(self._most_keys)
        table.state = state.table
        for cut in table.cuts(rows.keys.codes[good], rows.keys.texts):
            order = good[cut.order]
            for name in list(state.tags) if len(order) else ():
                for key in cut.evicted:
                    self._set(name, key, None, rows.positions.item(order.min()))
                ends = [self._follow(name, columns[name], cut, order, rows.positions)]
                if name in fields and (row := first_value(fields[name][np.sort(order)])) is not None:
                    ends.append(np.sort(order).item(row))  # It has turned out to hold readings.
                if min(ends) < LATEST and name not in self._peers:
                    self._just_dropped[name] = rows.positions.item(min(ends)), state.tags.pop(name)
                    state.dropped.append(name)

    def _admit(self, cells: Cells, is_good: np.ndarray) -> int:
        """Try the new columns whose first value is text. Return the row from which keys are followed."""
        state = self.state
        start = 0 if state.tags or state.dropped else len(is_good)
        for row, name in sorted(self._newcomers(cells, is_good)):
            if name not in self._peers and not cells.numbers(cells.column(name).slice(row, 1)).is_text[0]:
                state.numeric += [name] * (len(state.numeric) < MAX_NAMES)
            elif name in self._peers or len(state.tags) + len(state.dropped) < MAX_TAGS:
                state.tags[name], start = _Tag(), min(start, row)
        return start

    def _newcomers(self, cells: Cells, is_good: np.ndarray) -> Iterator[tuple[int, str]]:
        """Yield each new column that may be a tag, with the row of its first value."""
        state, in_key = self.state, set(map(fold, self._keys.names))
        known = {*state.tags, *state.dropped, *state.numeric}
        offered = (name for name in cells.names if name in cells.columns or "." not in name)
        names = [name for name in offered if name not in known and self._is_free(name)]
        for name in names + [it for it in self._peers if it not in known and fold(it) not in in_key]:
            column = cells.column(name)
            present = np.flatnonzero(is_good & to_mask(column.is_valid()))
            for part in (present[:1], present[1:]):  # As a rule, the first cell is enough.
                if (has_value := cells.categories(column.take(pa.array(part))).codes >= 0).any():
                    yield part.item(has_value.argmax()), name
                    break

    def _is_free(self, name: str) -> bool:
        taken = map(fold, (*self._keys.names, *self._peers, *self._excluded))
        return fold(name) not in taken and not is_within(name, self._ignored)

    def _follow(self, name: str, labels: Labels, cut: Cut, order: Ints, positions: Ints) -> int:
        """Note a column's changes in rows sorted by key. Return the row at which they became too many."""
        tag, texts = self.state.tags[name], [text[:MAX_KEY_LENGTH] for text in labels.texts]
        code_of = {text: code for code, text in enumerate(texts)}
        owners = np.repeat(np.arange(len(cut.key_rows)), [own.stop - own.start for _, own in cut.key_rows])
        has_value = labels.codes[order] >= 0
        order, owners = order[has_value], owners[has_value]
        if not len(order):
            return LATEST
        codes = np.array([code_of[text] for text in texts])[labels.codes[order]]
        absent, other = -1, -2
        held = np.array(
            [code_of.get(tag.values[k], other) if k in tag.values else absent for k, _ in cut.key_rows]
        )
        before = np.where(np.diff(owners, prepend=-1), held[owners], np.roll(codes, 1))

        arrival = np.argsort(order, kind="stable")
        is_first, differs = (before == absent)[arrival], (before != codes)[arrival]
        keys = np.minimum(tag.keys + np.cumsum(is_first), self._most_keys)
        sums = tag.excess + np.cumsum(np.where(differs & ~is_first, ROWS_PER_CHANGE, -1))
        excess = sums - np.minimum(np.minimum.accumulate(sums), 0)
        tag.keys, tag.excess = keys.item(-1), excess.item(-1)
        is_over = (excess > ROWS_PER_CHANGE * (keys + SPARE_CHANGES)) & (name not in self._peers)
        end = order.item(arrival[is_over.argmax()]) if is_over.any() else LATEST

        for i in np.flatnonzero((before != codes) & (order < end)).tolist():
            self._set(name, cut.key_rows[owners[i]].key, texts[codes[i]], positions.item(order[i]))
        return end

    def _set(self, name: str, key: str, value: str | None, position: int) -> None:
        values = self.state.tags[name].values
        self._changes.setdefault(key, {}).setdefault(name, []).append((position, values.pop(key, None)))
        self._groups.pop(key, None)
        if value is not None:
            values[key] = value

    # Peer groups.

    def gather(self, rows: MonitorRows) -> Iterable[MonitorRows]:
        if self._peers and len(rows):
            groups: dict[str, int] = {}

            def code_of(group: str) -> int:
                return groups.setdefault(group, len(groups)) if group else -1

            codes, keys = rows.keys
            if len(self._groups) > self._most_keys:
                self._groups = {}
            self._groups |= {key: self._group(key) for key in keys if key not in self._groups}
            found = np.array([code_of(self._groups[key]) for key in keys])[codes]
            last_changes = np.array([self._last_change_of_group(key) for key in keys])
            for row in np.flatnonzero(rows.positions < last_changes[codes]).tolist():
                found[row] = code_of(self._group(keys[codes[row]], rows.positions.item(row)))
            rows.peers = Labels(found, list(groups))
        return [rows]

    def _group(self, key: str, position: int = LATEST) -> str:
        """Spell a key's group as one does a key. It is empty while a column has no value."""
        known = {fold(name): it for name, it in (self._keys.labels(key) | self.of(key, position)).items()}
        values = [known.get(fold(name), "") for name in self._peers]
        return join_key(values) if all(values) else ""

    def _last_change_of_group(self, key: str) -> int:
        changes = self._changes.get(key)
        return max((changes[it][-1][0] for it in self._peers if it in changes), default=-1) if changes else -1

    def holds_rows(self) -> bool:
        return False

    def flush(self) -> Iterable[MonitorRows]:
        return []
