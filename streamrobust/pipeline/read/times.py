"""Times as people write them, read a column at a time into microseconds since 1970, in UTC."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrobust.core.times import parse_iso, split_datetime, ticks_per_second
from streamrobust_connectors import StreamError

from ..rows import Rows
from ..stages import ReadStage
from .cells import Cells, Floats, Ints, is_numeric, plain, to_labels, to_mask, to_numbers
from .zones import DAY, FIRST, LAST, SECOND, from_local, offsets_at, zone_named

TIME = pa.timestamp("us", "UTC")
NO_TIME = NO_ZONE = np.iinfo(np.int64).min
SERIAL_OF_1970 = 25_569  # Spreadsheets count days from 30 December 1899.
TICKS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}  # The microseconds in each unit.
ORDERS = ("day-first", "month-first")
FORMATS = (*ORDERS, *TICKS, "serial")

_MONTHS = pa.array(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
_WRITTEN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>\d{1,2}|[a-z]{3,9})[-/., ] ?(?P<c>\d{1,4})"
    r"(?:(?:[t:]|,? +)(?P<hour>\d{1,2})[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,](?P<part>\d{1,9}))?)?"
    r"[ \x{202f}]?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$"
)


class TimesState(msgspec.Struct):
    order: str | None = None  # That of day and month, as the stream has shown it.
    last: list[int] = []  # The latest row's time, once there has been one.
    recent_local: list[int] = msgspec.field(default_factory=lambda: [FIRST, FIRST])  # See `from_local`.


class Times(ReadStage[Rows]):
    """Reads the rows' `times` and `offsets`.

    A time that is written without a zone is taken to be in `zone`, or else in UTC.

    Parameters
    ----------
    names
        One column, or a date and a time of day to be joined.
    format
        One of `FORMATS`, or a pattern for `strptime`. Without it, the stream's first time must show whether
        the day or the month comes first, and a number is an epoch time whose unit follows from its size.
    zone
        The name of a time zone. It gives the offsets, whatever the stamps say.
    required
        Whether a row with no time is bad.
    """

    name = "clock"

    def __init__(
        self, names: list[str], format: str | None, zone: str | None = None, *, required: bool = True
    ) -> None:
        if format is not None and format not in FORMATS and "%" not in format:
            raise ValueError(
                f"the time format must be one of {', '.join(FORMATS)} or a pattern such as %d/%m/%Y"
            )
        self.state = TimesState()
        self.names, self._format, self._required = names, format, required
        self._zone = zone_named(zone) if zone else None

    def read(self, cells: Cells, rows: Rows) -> None:
        """Add the times, and reject the rows that have none."""
        names, state = cells.whole(self.names), self.state
        columns = [plain(cells.column(name)) for name in names]
        column = columns[0] if len(columns) == 1 else pc.binary_join_element_wise(*map(_text, columns), " ")
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            times, zone = _from_arrow(column), getattr(column.type, "tz", None)
            offsets = offsets_at(times, zone_named(zone)) if zone else np.full(len(times), NO_ZONE)
        elif (pattern := self._format) and pattern not in FORMATS:
            times, offsets = _one_by_one(column, lambda text: datetime.strptime(text, pattern))
        elif is_numeric(column.type):
            times = self._from_numbers(to_numbers(column).values, True)
            offsets = np.full(len(column), self._number_offset)
        else:
            times, offsets = self._from_text(_text(column))
        times = np.where((times >= FIRST) & (times < LAST), times, NO_TIME)
        times, offsets = self._localised(times, offsets)
        state.last = times[times != NO_TIME][-1:].tolist() or state.last
        name = ",".join(names)
        is_absent = to_mask(column.is_null(nan_is_null=True))
        cells.reject(is_absent & self._required, f"{name!r} has no value")
        tried = f" in the format {self._format}" if self._format else " (see --time-format)"
        cells.reject((times == NO_TIME) & ~is_absent, f"{name!r} is not a time{tried}", column)
        rows.times, rows.offsets = times, offsets

    def _localised(self, times: Ints, offsets: Ints) -> tuple[Ints, Ints]:
        if self._zone is None:
            return times, np.where(offsets == NO_ZONE, 0, offsets)
        is_local = (offsets == NO_ZONE) & (times != NO_TIME)
        times[is_local] = from_local(times[is_local], self._zone, self.state.recent_local)
        return times, offsets_at(times, self._zone)

    @property
    def _number_offset(self) -> int:
        return NO_ZONE if self._format == "serial" else 0

    def _from_text(self, column: pa.Array) -> tuple[Ints, Ints]:
        """Read ISO 8601, the usual written dates and numbers. Arrow's cast is a fast way for the first."""
        for kind in (pa.timestamp("us"), TIME) if self._format is None else ():
            try:
                column[:100].cast(kind)  # A cast is slow to fail on a long column.
                times = _from_arrow(column.cast(kind))
                return times, _iso_offsets(column) if kind.tz else np.full(len(column), NO_ZONE)
            except pa.ArrowInvalid:
                pass
        day_first, month_first, offsets = _from_writing(column)
        times = np.maximum(day_first, month_first)
        given = self._format if self._format in ORDERS else None
        if not (given or self.state.order) and len(telling := np.flatnonzero(day_first != month_first)):
            self._choose_order(column, day_first, month_first, telling)
        if order := given or self.state.order:
            times = day_first if order == "day-first" else month_first
        rest = np.flatnonzero(times == NO_TIME)
        numbers = to_numbers(column.take(rest))
        odd = rest[numbers.is_text]
        times[odd], offsets[odd] = _one_by_one(column.take(odd), parse_iso)
        rows, values = rest[~np.isnan(numbers.values)], numbers.values[~np.isnan(numbers.values)]
        is_first = len(rows) > 0 and (times[: rows[0]] == NO_TIME).all()
        times[rows], offsets[rows] = self._from_numbers(values, is_first), self._number_offset
        return times, offsets

    def _choose_order(self, column: pa.Array, day_first: Ints, month_first: Ints, telling: Ints) -> None:
        row = int(telling[0])
        if NO_TIME not in (day_first[row], month_first[row]):
            raise StreamError(
                f"cannot tell the day from the month in {column[row].as_py()!r}: "
                "pass --time-format day-first or month-first"
            )
        self.state.order = ORDERS[int(day_first[row] == NO_TIME)]

    def _from_numbers(self, values: Floats, is_first: bool) -> Ints:
        """Read epoch times. `is_first` says that no row of the batch has a time before these."""
        if self._format == "serial":
            return _whole(np.round((values - SERIAL_OF_1970) * 86_400) * SECOND)
        if self._format in TICKS:
            return _whole(values * TICKS[self._format])
        rows = np.flatnonzero(~np.isnan(values))
        if len(rows) and is_first and not self.state.last:
            _check_epoch(values[rows[0]])
        return _whole(values * (SECOND / ticks_per_second(values)))


def _check_epoch(first: float) -> None:
    if 20_000 <= first < 80_000:  # As days, these are the years 1954 to 2119.
        raise StreamError(
            f"the time {first:.10g} may be a spreadsheet's date: pass --time-format serial or s"
        )
    if 1.9e7 <= first < 2.1e7 or 1.9e13 <= first < 2.1e13:
        raise StreamError(f"the time {first:.0f} may be a date: pass --time-format s, or such as %Y%m%d")


def _text(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type):
        return column
    return to_labels(column).to_arrow()


def _whole(microseconds: Any) -> Ints:
    usable = np.abs(microseconds) < LAST
    return np.where(usable, np.round(np.where(usable, microseconds, 0)).astype(np.int64), NO_TIME)


def _from_arrow(column: pa.Array) -> Ints:
    times = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return np.asarray(times.fill_null(NO_TIME).to_numpy())


def _iso_offsets(column: pa.Array) -> Ints:
    """Read the endings of valid ISO 8601 times: Z, ±hh, ±hhmm or ±hh:mm."""
    endings = pc.utf8_slice_codeunits(column, -6).dictionary_encode()
    found = pc.extract_regex(endings.dictionary, r"(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d*)$")
    offsets = [
        int(it["sign"] + "60") * (60 * int(it["hours"]) + int(it["minutes"] or 0)) if it else 0
        for it in found.to_pylist()
    ]
    return np.array([*offsets, 0])[endings.indices.fill_null(-1).to_numpy()]


def _one_by_one(column: pa.Array, parse: Callable[[str], datetime]) -> tuple[Ints, Ints]:
    def read(text: str) -> tuple[int, int]:
        try:
            time, offset = split_datetime(parse(text))
        except ValueError:
            return NO_TIME, 0
        return time, NO_ZONE if offset is None else int(offset)

    codes, texts = to_labels(column)
    times, offsets = np.array([*map(read, texts), (NO_TIME, 0)]).T
    return times[codes], offsets[codes]


def _from_writing(column: pa.Array) -> tuple[Ints, Ints, Ints]:
    """Read dates with the day first and with the month first, which seldom differ, and their offsets."""
    found = pc.extract_regex(pc.utf8_lower(pc.utf8_trim_whitespace(column)), _WRITTEN)
    parts = {
        part.name: values.fill_null("") for part, values in zip(found.type, found.flatten(), strict=True)
    }

    def number(name: str) -> Ints:
        digits = pc.if_else(pc.utf8_is_decimal(parts[name]), parts[name], "0")
        return np.asarray(digits.cast(pa.int64()).to_numpy())

    def equals(name: str, text: str) -> Any:
        return to_mask(pc.equal(parts[name], text))

    def named_month(name: str) -> Ints:
        return np.asarray(pc.index_in(pc.utf8_slice_codeunits(parts[name], 0, 3), _MONTHS).fill_null(-1)) + 1

    hour, minute, second = number("hour"), number("minute"), number("second")
    is_valid = (hour < np.where(equals("half", ""), 24, 13)) & (minute < 60) & (second < 60)
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
    offset = np.where(equals("sign", "-"), -1, 1) * (60 * number("hours") + number("minutes"))
    parts["part"] = pc.utf8_slice_codeunits(pc.utf8_rpad(parts["part"], 6, "0"), 0, 6)
    clock = ((hour * 60 + minute - offset) * 60 + second) * SECOND + number("part")

    a, b, c = number("a"), number("b"), number("c")
    month_a, month_b = named_month("a"), named_month("b")
    year_first = a > 99
    year = np.where(year_first, a, np.where(c > 99, c, c + np.where(c < 69, 2000, 1900)))  # As in strptime.

    def read(month_first: bool) -> Ints:
        swapped = (month_a > 0) | (month_first & ~year_first & (month_b == 0) & ~equals("mark", "."))
        month = np.where(swapped, a + month_a, b + month_b)
        day = np.where(year_first, c, np.where(swapped, b, a))
        start, end = (
            ((year - 1970) * 12 + month - i).astype("M8[M]").astype("M8[D]").view(np.int64) for i in (1, 0)
        )
        exists = is_valid & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
        return np.where(exists, (start + day - 1) * DAY + clock, NO_TIME)

    return read(False), read(True), np.where(equals("sign", "") & equals("utc", ""), NO_ZONE, 60 * offset)
