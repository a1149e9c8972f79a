"""Flat columns with distinct names, whichever format they came in."""

from collections.abc import Container, Iterable
from itertools import count
from uuid import UUID

import pyarrow as pa

from ..protocol import StreamError

MAX_COLUMNS = 20_000  # of one message or table; wider is a mistake such as a wrong delimiter


def free_name(name: str, taken: Container[str]) -> str:
    """Return the name, or if it is taken "name (2)", "name (3)" and so on."""
    if name not in taken:
        return name
    return next(numbered for n in count(2) if (numbered := f"{name} ({n})") not in taken)


def distinct_names(names: Iterable[str]) -> list[str]:
    """Number the names that repeat. An empty one stays empty.

    Examples
    --------
    >>> distinct_names(["x", "", "x", ""])
    ['x', '', 'x (2)', '']
    """
    found: list[str] = []
    taken: set[str] = set()
    for name in names:
        found.append(name and free_name(name, taken))
        taken.add(found[-1])
    return found


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise StreamError(f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def _uuid_texts(column: pa.Array) -> pa.Array:
    coded = getattr(column, "storage", column).dictionary_encode()
    texts = pa.array([str(UUID(bytes=it)) for it in coded.dictionary.to_pylist()], pa.string())
    return pa.DictionaryArray.from_arrays(coded.indices, texts)


def flatten(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Give the members of structs dotted names of their own, as nested JSON gets, and spell UUIDs."""
    while any(map(pa.types.is_struct, rows.schema.types)):
        table = pa.Table.from_batches([rows]).flatten()
        rows = pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
    check_width(rows.num_columns)
    for index, field in enumerate(rows.schema):
        if getattr(field.type, "storage_type", field.type) == pa.binary(16):
            rows = rows.set_column(index, field.name, _uuid_texts(rows.column(index)))
    names = rows.schema.names
    return rows if len(set(names)) == len(names) else rows.rename_columns(distinct_names(names))
