"""Output rows as JSON and as CSV."""

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_encode = msgspec.json.Encoder().encode


def json_objects(rows: pa.RecordBatch, *, end: str = "") -> pa.Array:
    """Spell each row as a JSON object followed by `end`, leaving out its nulls.

    The work is done column by column. The first column must have no nulls.

    Examples
    --------
    >>> json_objects(pa.record_batch({"row": [0, 1], "score": [0.5, None]})).to_pylist()
    ['{"row":0,"score":0.5}', '{"row":1}']
    """
    pieces: list[pa.Array | str] = []
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        label = ("," if pieces else "{") + _encode(name).decode() + ":"
        if column.null_count == 0:
            pieces += [label, json_values(column)]
        elif column.null_count < len(column):
            pieces.append(pc.binary_join_element_wise(label, json_values(column), "").fill_null(""))
    return pc.binary_join_element_wise(*pieces, "}" + end, "")


def json_lines(rows: pa.RecordBatch) -> pa.Buffer | bytes:
    return joined(json_objects(rows, end="\n")) if len(rows) else b""


def json_values(column: pa.Array) -> pa.Array:
    """Spell each value as JSON. Nulls stay null."""
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column.cast(pa.string())
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column.cast(pa.string()), "null")
    if pa.types.is_timestamp(column.type):
        column = iso_times(column)
    if pa.types.is_string(column.type):
        if not pc.any(pc.match_substring_regex(column, r'["\\\x00-\x1f]')).as_py():
            return pc.binary_join_element_wise('"', column, '"', "")
        column = column.dictionary_encode()
    if pa.types.is_map(column.type):
        pairs = pc.binary_join_element_wise(json_values(column.keys), json_values(column.items), ":")
        objects = pc.binary_join(pa.ListArray.from_arrays(column.offsets, pairs), ",")
        return pc.if_else(column.is_valid(), pc.binary_join_element_wise("{", objects, "}", ""), None)
    if pa.types.is_dictionary(column.type):
        return _one_by_one(column.dictionary).take(column.indices)
    valid = column.is_valid().to_numpy(zero_copy_only=False)
    return _one_by_one(column.drop_null()).take(pa.array(np.cumsum(valid) - 1, mask=~valid))


def iso_times(column: pa.Array) -> pa.Array:
    """Spell timestamps in ISO 8601, in UTC, with a fraction of a second only where there is one."""
    texts = column.cast(pa.timestamp("us"), safe=False).cast(pa.string())
    texts = pc.replace_substring(pc.replace_substring(texts, ".000000", ""), " ", "T")
    return pc.binary_join_element_wise(texts, "Z", "")


def spell_row(rows: pa.RecordBatch, index: int) -> str:
    """Spell one row of any table as a JSON object."""
    cells = {
        name: _value(column[index : index + 1])
        for name, column in zip(rows.schema.names, rows.columns, strict=True)
    }
    return msgspec.json.encode(cells, enc_hook=str).decode()


def _value(cell: pa.Array) -> object:
    try:
        return cell[0].as_py()
    except (OverflowError, ValueError):  # a time that Python cannot hold
        return cell.to_string(skip_new_lines=True)[1:-1]


def _one_by_one(column: pa.Array) -> pa.Array:
    values = column.to_pylist(maps_as_pydicts="strict")
    return pa.array(list(map(_encode, values)), pa.binary()).cast(pa.string())


def csv_header(names: list[str], delimiter: str) -> bytes:
    return (delimiter.join(_text_cells(pa.array(names)).to_pylist()) + "\n").encode()


def csv_lines(columns: list[pa.Array], delimiter: str) -> bytes:
    lines = pc.binary_join_element_wise(*(_cells(column).fill_null("") for column in columns), delimiter)
    return bytes(joined(pc.binary_join_element_wise(lines, "\n", "")).to_pybytes())


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        return iso_times(column)
    if pa.types.is_nested(column.type):
        return _text_cells(json_values(column))
    texts = column.cast(pa.string())
    return texts if pa.types.is_primitive(column.type) else _text_cells(texts)


def _text_cells(texts: pa.Array) -> pa.Array:
    """Quote what needs it, and put an apostrophe before what a spreadsheet would run as a formula."""
    formula = pc.and_not(
        pc.match_substring_regex(texts, r"^\s*[-=+@]|^[\t\r]"),
        pc.match_substring_regex(texts, r"^-[0-9]+(\.[0-9]+)?$"),
    )
    texts = pc.if_else(formula, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, r'[",;\t\r\n]'), quoted, texts)


def joined(texts: pa.Array) -> pa.Buffer:
    """Return the bytes of all the texts, end to end, without copying them."""
    if not len(texts):
        return pa.py_buffer(b"")
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)
    return data[int(bounds[texts.offset]) : int(bounds[texts.offset + len(texts)])]
