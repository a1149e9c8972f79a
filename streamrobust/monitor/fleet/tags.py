"""The columns that describe a key, such as its zone: its tags, and with `--peers` the group that it is in."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat

import msgspec
import numpy as np
import pyarrow as pa

from streamrobust.pipeline.keys import EVICTED_SHARE, MAX_KEYS
from streamrobust.pipeline.read.cells import Cells, Ints, Labels, Mask, fold, is_within, listing, to_mask
from streamrobust.pipeline.read.fields import first_value
from streamrobust.pipeline.read.key_columns import MAX_KEY_LENGTH, KeyColumns
from streamrobust.pipeline.read.reader import MAX_NAMES
from streamrobust.pipeline.stages import GatherStage, Models, ReadStage
from streamrobust_connectors.names import join_key

from ..rows import MonitorRows

MAX_TAGS = 64  # Only this many columns of text are ever tried.
# A tag changes in at most one row in 100. It may also change once for each key, as in a deploy, and 20 times.
ROWS_PER_CHANGE, SPARE_CHANGES = 100, 20
ABSENT, OTHER = -1, -2  # A key has one of these codes if it has no value, or one that is not in the batch.
LATEST = 2**62

Change = tuple[int, str | None]  # The position of a row, and the value that a tag had before it.


class _Tag(msgspec.Struct):
    values: dict[str, str] = {}  # By key, in the order in which they were set.
    excess: int = 0  # Page's CUSUM of the changes beyond the allowed rate, in rows.


class TagsState(msgspec.Struct):
    tags: dict[str, _Tag] = {}
    dropped: list[str] = []  # Columns of text that change too often.
    numeric: list[str] = []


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
        self._most_keys = 2 * max(max_keys, MAX_KEYS)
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
        self._admit(cells, is_good)
        fields = dict(zip(rows.names, rows.columns, strict=True))
        for name in list(state.tags):
            # A column that gives a field its first number has turned out to hold readings.
            end = first_value(np.where(is_good, fields[name], np.nan)) if name in fields else None
            codes, texts = cells.categories(cells.column(name))
            labels = Labels(codes, [text[:MAX_KEY_LENGTH] for text in texts])
            left = np.flatnonzero((is_good & (codes >= 0))[:end])
            while len(left):
                done, is_over = self._follow(name, labels, rows, left)
                left, end = (left[:0], left.item(done)) if is_over else (left[done:], end)
            if end is not None:
                self._just_dropped[name] = rows.positions.item(end), state.tags.pop(name)
                state.dropped.append(name)

    def _admit(self, cells: Cells, is_good: Mask) -> None:
        """Try the new columns whose first value is text."""
        state = self.state
        for row, name in sorted(self._newcomers(cells, is_good)):
            if name not in self._peers and not cells.numbers(cells.column(name).slice(row, 1)).is_text[0]:
                state.numeric += [name] * (len(state.numeric) < MAX_NAMES)
            elif name in self._peers or len(state.tags) + len(state.dropped) < MAX_TAGS:
                state.tags[name] = _Tag()

    def _newcomers(self, cells: Cells, is_good: Mask) -> Iterator[tuple[int, str]]:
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

    def _follow(self, name: str, labels: Labels, rows: MonitorRows, chosen: Ints) -> tuple[int, bool]:
        """Note a column's changes in the chosen rows, until a new key finds no room or they are too many.

        Return the number of rows that are done, and whether the changes were too many.
        """
        tag, keys, owners = self.state.tags[name], rows.keys.texts, rows.keys.codes[chosen]
        if len(tag.values) >= self._most_keys and keys[owners[0]] not in tag.values:
            for key in list(islice(tag.values, max(1, int(EVICTED_SHARE * self._most_keys)))):
                self._set(name, key, None, rows.positions.item(chosen[0]))
        code_of = {text: code for code, text in enumerate(labels.texts)} | {None: ABSENT}
        codes = np.array([code_of[text] for text in labels.texts])[labels.codes[chosen]]
        before = np.array([*map(code_of.get, map(tag.values.get, keys), repeat(OTHER))])[owners]
        if (before != codes).any():
            order = np.argsort(owners, kind="stable")
            follows = np.flatnonzero(np.diff(owners[order]) == 0)
            before[order[follows + 1]] = codes[order[follows]]

        newcomers = np.cumsum(before == ABSENT)
        sums = tag.excess + np.cumsum(np.where((before != codes) & (before != ABSENT), ROWS_PER_CHANGE, -1))
        excess = sums - np.minimum(np.minimum.accumulate(sums), 0)
        is_over = excess > ROWS_PER_CHANGE * (len(tag.values) + newcomers + SPARE_CHANGES)
        is_over &= name not in self._peers
        is_full = newcomers > max(self._most_keys - len(tag.values), 1 if before[0] == ABSENT else 0)
        done = int(np.append(is_over | is_full, True).argmax())
        for i in np.flatnonzero((before != codes)[:done]).tolist():
            self._set(name, keys[owners[i]], labels.texts[codes[i]], rows.positions.item(chosen[i]))
        tag.excess = excess.item(done - 1) if done else tag.excess
        return done, bool(is_over[done : done + 1].any())

    def _set(self, name: str, key: str, value: str | None, position: int) -> None:
        values = self.state.tags[name].values
        self._changes.setdefault(key, {}).setdefault(name, []).append((position, values.pop(key, None)))
        self._groups.pop(key, None)
        if value is not None:
            values[key] = value

    # Peer groups.

    def gather(self, rows: MonitorRows) -> Iterable[MonitorRows]:
        if self._peers and len(rows):
            (codes, keys), groups = rows.keys, {"": -1}
            if len(self._groups) > self._most_keys:
                self._groups = {}
            self._groups |= {key: self._group(key) for key in keys if key not in self._groups}
            found = np.array([groups.setdefault(self._groups[key], len(groups) - 1) for key in keys])[codes]
            moves = [self._last_change_of_group(key) for key in keys] if self._changes else [-1] * len(keys)
            for row in np.flatnonzero(rows.positions < np.array(moves)[codes]).tolist():
                group = self._group(keys[codes[row]], rows.positions.item(row))
                found[row] = groups.setdefault(group, len(groups) - 1)
            rows.peers = Labels(found, list(groups)[1:])
        return [rows]

    def _group(self, key: str, position: int = LATEST) -> str:
        """Spell a key's group as one does a key. It is empty while a column has no value."""
        known = {fold(name): it for name, it in (self._keys.labels(key) | self.of(key, position)).items()}
        values = [known.get(fold(name), "") for name in self._peers]
        return join_key(values) if all(values) else ""

    def _last_change_of_group(self, key: str) -> int:
        changes = self._changes.get(key)
        return max((changes[it][-1][0] for it in self._peers if it in changes), default=-1) if changes else -1
