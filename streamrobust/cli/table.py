"""Results on a terminal: a table that grows a line at a time."""

import re
from collections.abc import Callable
from datetime import datetime
from itertools import groupby
from typing import Any

import pyarrow as pa
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from streamrobust_connectors.names import listing
from streamrobust_connectors.ports import Sink

GAP = "  "
WIDEST_CELL = 32
NARROWEST = {
    "row": 7,
    "offset": 9,
    "score": 6,
    "kind": 16,
    "status": 7,
    "severity": 8,
    "start": 7,
    "end": 7,
    "prediction": 10,
}
# The colour and the other columns say as much as these, or a line for a group's other members does.
HIDDEN = ("alert", "labels", "start_row", "end_row", "id", "group", "members", "shared", "tags")
MEMBERS_NAMED = 8
STRONG_SCORE = 6  # one in a million
WORD_STYLES = {"open": "bold", "closed": "green", "critical": "bold red", "warning": "yellow"}

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class TableOutput(Sink):
    """A sink that prints rows as they come. The heading comes again when a column has to widen."""

    def __init__(self, before: Callable[[], None] = lambda: None) -> None:
        self._console = Console(highlight=False)
        self._before = before
        self._widths: dict[str, int] = {}

    def write(self, rows: pa.RecordBatch) -> None:
        if not len(rows):
            return
        self._before()
        names = [name for name in rows.schema.names if name not in HIDDEN]
        runs = [(group, list(run)) for group, run in groupby(rows.to_pylist(), _joined_group)]
        shown = [row for group, run in runs if not group for row in run]
        cells = [[_cell(name, row) for name in names] for row in shown or runs[0][1][:1]]
        widths = {
            name: max(
                len(name), NARROWEST.get(name, 0), self._widths.get(name, 0), *(c.cell_len for c in column)
            )
            for name, column in zip(names, zip(*cells, strict=True), strict=True)
            if name != "fields"
        }
        if "end" in widths:
            widths["end"] = widths["start"] = max(widths["start"], widths["end"])
        if widths != self._widths:
            self._widths = widths
            self._print([Text(name.replace("_", " "), "bold") for name in names], rows.select(names).schema)
        lines = iter(cells)
        for group, run in runs:
            if group:
                self._console.print(_members(run), soft_wrap=True)
            for _ in () if group else run:
                self._print(next(lines), rows.select(names).schema)

    def _print(self, line: list[Text], schema: pa.Schema) -> None:
        for column, cell in zip(schema, line, strict=True):
            if column.name in self._widths:
                is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
                cell.align("right" if is_number else "left", self._widths[column.name])
        self._console.print(self._fit(line, schema.names[-1] == "fields"), soft_wrap=True)

    def _fit(self, line: list[Text], explained: bool) -> Text:
        """Join the cells, with as many of the explanation's fields as the terminal has room for."""
        if not explained:
            return Text(GAP).join(line)
        first, *others = line[-1].split("\n")
        text = Text(GAP).join([*line[:-1], first])
        for shown, item in enumerate(others):
            more = f"{GAP}+{len(others) - shown}"
            if text.cell_len + cell_len(GAP + item.plain + more) >= self._console.width:
                return text.append(more, "dim")
            text.append_text(Text(GAP) + item)
        return text


def _joined_group(row: dict[str, Any]) -> tuple[str, bool] | None:
    """Return the group of an incident that another leads, and whether it has closed."""
    is_member = row.get("members", 1) > 1 and row["group"] != row["id"]
    return (row["group"], row["status"] == "closed") if is_member else None


def _members(rows: list[dict[str, Any]]) -> Text:
    """Write one line for all that join or leave an outage at once. The other outputs have a line for each."""
    keys, last = list(dict.fromkeys(row["key"] for row in rows)), rows[-1]
    named = listing(keys, MEMBERS_NAMED)
    shared = "".join(f", {name}={value}" for name, value in last["shared"])
    what = "over for" if last["status"] == "closed" else "also"
    return Text(
        printable(f"{GAP}↳ group {last['group'][:6]} ({last['members']:,} keys{shared}), {what}: {named}"),
        "dim",
    )


def printable(text: str) -> str:
    """Spell out control characters, so that data cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float, digits: int = 4) -> str:
    """Write a number with a few significant digits, and no exponent at everyday sizes."""
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e12 else f"{value:.{digits}g}"


def _cell(name: str, row: dict[str, Any]) -> Text:
    value = row[name]
    if value is None or (name == "peak_score" and not value):
        return Text()
    if name == "fields":
        return Text("\n").join(map(_reason, value))
    if name == "probabilities":
        return Text(GAP.join(f"{printable(label):.{WIDEST_CELL}} {chance:.3f}" for label, chance in value))
    if name in ("score", "peak_score"):
        is_alert = row.get("alert", True)
        return Text(
            f"{value:.1f}", "dim" if not is_alert else "bold red" if value >= STRONG_SCORE else "yellow"
        )
    if isinstance(value, datetime):
        return Text(value.replace(tzinfo=None).isoformat(" ", "seconds"))
    text = Text(printable(number(value, 6) if isinstance(value, float) else str(value)))
    if name == "key" and row.get("members", 1) > 1:
        text.append(f" +{row['members'] - 1:,} [{row['group'][:6]}]")
    word = WORD_STYLES.get(text.plain, "")
    text.style = {"row": "dim", "key": "cyan", "status": word, "severity": word}.get(name, "")
    text.truncate(WIDEST_CELL, overflow="ellipsis")
    return text


def _reason(item: dict[str, Any]) -> Text:
    """Write "heat 95 ↑ (expected 60)", with enough digits to tell the two apart."""
    value, expected = item.get("value"), item.get("expected")
    text = Text.assemble((printable(item["field"]), "bold"))
    if part := item.get("contribution"):
        return text.append(f" {'+' * (part > 0)}{number(part, 3)}")
    if category := item.get("category"):
        return text.append(f" {printable(category):.{WIDEST_CELL}}").append(" is rare", "dim")
    if value is None:
        return text
    if expected is None:
        return text.append(f" {number(value, 6)}")
    digits = next((n for n in range(3, 16) if number(value, n) != number(expected, n)), 3) + 1
    text.append(f" {number(value, digits)} ")
    text.append(*(("↑", "red") if value > expected else ("↓", "blue") if value < expected else ("=", "dim")))
    return text.append(f" expected {number(expected, digits)}", "dim")
