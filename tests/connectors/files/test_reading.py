import gzip
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrobust.monitor import Monitor
from streamrobust_connectors import Reading, StreamError
from streamrobust_connectors.formats import lines, messages
from tests.streaming import Counter, run_file

FUZZ_CASES = 60
PLAIN = "site,flow,heat\nOrléans,1324.5,-7.25\nOslo,998,0.5\nOslo,1001.75,12\n"
SEMICOLONS = PLAIN.replace(",", ";").replace(".", ",")
ALIGNED = "".join("{:>8} {:>9} {:>6}\n".format(*line.split(",")) for line in PLAIN.splitlines())
TITLE = "-place- ---readings---\n"
KEYS, VALUES = ["Orléans", "Oslo", "Oslo"], [[1324.5, -7.25], [998, 0.5], [1001.75, 12]]
RECORDS = [{"site": key, "flow": flow, "heat": heat} for key, (flow, heat) in zip(KEYS, VALUES, strict=True)]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def file(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def read(path, key="site", **reading):
    """Return the keys and numbers that reach the models, and the dead letters."""
    seen = []
    monitor = Monitor(key=key, emit="all", observers=[seen.append])
    out, dead = run_file(monitor, path, reading=Reading(**reading))
    rows = {int(at): row for s in seen for at, row in zip(s.positions, s.values.tolist(), strict=True)}
    return [line.get("key") for line in out], [rows[at] for at in sorted(rows)], dead


SAVED = {
    "plain": PLAIN,
    "no final line feed": PLAIN.strip(),
    "BOM and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "semicolons and decimal commas": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "title rows": "Pump room, March\nExported by,plant 2\n\n" + PLAIN,
    "blank rows": PLAIN.replace("\n", "\n\n") + ",,\n \n",
    "trailing empty columns": SEMICOLONS.replace("\n", ";;\n"),
    "trailing comma in some rows": PLAIN.replace("0.5\n", "0.5,\n"),
    "row of units": PLAIN.replace("heat\n", "heat\n,l/s,°C\n"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.splitlines()),
    "spaces after commas": PLAIN.replace(",", ", "),
    "case and spaces in the header": PLAIN.replace("site,flow,heat", " SITE ,Flow , HEAT"),
    "decomposed accents": PLAIN.replace("é", "e\u0301"),
    "thousands with commas": PLAIN.replace("1324.5", '"1,324.5"'),
    "thousands with points": SEMICOLONS.replace("1324,5", "1.324,5"),
    "thousands with spaces": SEMICOLONS.replace("1324,5", "1\u202f324,5"),
    "exponents and plus signs": PLAIN.replace("1324.5", "1.3245E3").replace(",12", ",+12"),
    "minus sign": SEMICOLONS.replace("-", "−"),
    "negatives in brackets": PLAIN.replace("-7.25", "(7.25)"),
    "trailing minus": SEMICOLONS.replace("-7,25", "7,25-"),
    "money and percent": PLAIN.replace("1324.5", '"$1,324.50"')
    .replace("0.5\n", "0.5%\n")
    .replace("-7", "-£7"),
    "euros": SEMICOLONS.replace("1324,5", "1.324,50 €"),
    "full-width digits": PLAIN.replace("998", "\uff19\uff19\uff18"),
    "rows of units, dashes and types": PLAIN.replace(
        "heat\n", "heat\n-,m3/h,°C\n---,---,---\ntext,f64,f64\n"
    ),
    "a row of dashes": PLAIN.replace("heat\n", "heat\n-,-,-\n"),
    "the header again": PLAIN.replace("0.5\n", "0.5\nsite,flow,heat\n"),
    "aligned with spaces": ALIGNED,
    "aligned, under a title that comes again": ALIGNED.replace("0.5\n", "0.5\n" + TITLE).join([TITLE, ""]),
    "aligned with spaces and tabs": ALIGNED.replace("5 ", "5\t"),
    "aligned, with decimal commas": ALIGNED.replace(".", ","),
    "aligned, with a rule": ALIGNED.replace("heat\n", "heat\n---- ---- ----\n"),
    "aligned, with the header as a comment": "# " + ALIGNED,
    "single spaces and quotes": PLAIN.replace(",", " ").replace("Oslo", '"Oslo"'),
    "a JSON array": json.dumps(RECORDS),
    "an indented JSON array": "\ufeff\n" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "a gzipped JSON array": gzip.compress(json.dumps(RECORDS).encode(), mtime=0),
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "JSON Lines": JSON_LINES,
    "JSON Lines with BOM, CRLF and blank lines": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "JSON Lines with numbers as text": JSON_LINES.replace("998", '"998"'),
    "JSON Lines with another case": JSON_LINES.replace("site", "Site", 1),
    "gzipped JSON Lines": gzip.compress(JSON_LINES.encode(), mtime=0),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(file, way):
    assert read(file(SAVED[way])) == (KEYS, VALUES, [])


@pytest.mark.parametrize(
    ("content", "reading"),
    [
        (PLAIN.encode("cp1252"), {"encoding": "cp1252"}),
        (PLAIN.encode("utf-16"), {"encoding": "utf-16"}),
        (PLAIN.replace(",", ":"), {"delimiter": ":"}),
        (PLAIN.replace(",", " "), {"delimiter": " "}),
        (ALIGNED, {"delimiter": "spaces"}),
        (TITLE + ALIGNED, {"header_line": 2}),
        (json.dumps(RECORDS).encode("utf-16"), {"encoding": "utf-16"}),
        ("a,b,c\n1,2,3\n" + PLAIN, {"header_line": 3}),
        (SEMICOLONS.replace("1324,5", "1.324,5"), {"decimal": ",", "format": "csv"}),
    ],
)
def test_settings_override_each_guess(file, content, reading):
    assert read(file(content), **reading) == (KEYS, VALUES, [])


def test_without_a_header_columns_are_numbered(file):
    assert read(file(PLAIN.partition("\n")[2]), "column1", header_line=0) == (KEYS, VALUES, [])


@pytest.mark.parametrize("write", [pa.ipc.new_file, pa.ipc.new_stream, pq.ParquetWriter])
def test_arrow_and_parquet_of_any_column_types(tmp_path, write):
    table = pa.Table.from_pylist(RECORDS)
    table = pa.table(
        {
            "site": pa.DictionaryArray.from_arrays([2, 1, 1], ["unused", "Oslo", "Orléans"]),
            "flow": table["flow"].cast(pa.decimal128(10, 2)),
            "sensor": pa.StructArray.from_arrays([table["heat"].chunk(0).cast(pa.float32())], ["heat"]),
            "tags": [["a"], [], None],
        }
    )
    with write(tmp_path / "table", table.schema) as writer:
        writer.write_table(table)
    assert read(tmp_path / "table") == (KEYS, VALUES, [])


def test_text_that_repeats_in_parquet_is_never_spelt_out(tmp_path):
    notes = pa.DictionaryArray.from_arrays([0] * 2000, ["z" * 500_000])
    pq.write_table(pa.table({"x": range(2000), "note": notes}), tmp_path / "table", store_schema=False)
    sizes = []
    run_file(Monitor(), tmp_path / "table", on_progress=lambda _: sizes.append(pa.total_allocated_bytes()))
    assert max(sizes) < 100e6


def test_text_nested_in_parquet_is_never_spelt_out(tmp_path):
    groups = [pa.DictionaryArray.from_arrays([0] * 1000, [letter * 500_000]) for letter in "yz"]
    nests = [pa.StructArray.from_arrays([pa.array(range(1000)), notes], ["x", "note"]) for notes in groups]
    table = pa.table({"pump": pa.chunked_array(nests)})
    pq.write_table(table, tmp_path / "table", store_schema=False, row_group_size=1000)
    sizes = []
    out, _ = run_file(
        Monitor(emit="all"),
        tmp_path / "table",
        on_progress=lambda _: sizes.append(pa.total_allocated_bytes()),
    )
    assert (len(out), max(sizes) < 100e6) == (2000, True)


def test_columns_of_one_name_are_all_kept(tmp_path, file):
    nest = pa.StructArray.from_arrays([pa.array([4])], ["q"])
    pq.write_table(pa.table([[1], [2], [3], nest], ["x", "x", "p.q", "p"]), tmp_path / "table")
    right = {"row": 0, "count": 0, "x": 1, "x (2)": 2, "p.q": 3, "p.q (2)": 4}
    assert run_file(Counter(), tmp_path / "table")[0] == [right]
    assert run_file(Counter(), file('{"x": 1, "x (2)": 2, "p.q": 3, "p": {"q": 4}}\n'))[0] == [right]
    assert list(run_file(Counter(), file("x,x,x (2)\n1,2,3\n"))[0][0].values())[2:] == ["1", "2", "3"]


@pytest.mark.parametrize("kind", [pa.timestamp("us", "UTC")], ids=str)
def test_a_time_out_of_range_is_one_bad_row(tmp_path, kind):
    ticks = pa.array([1, 2 ** (kind.bit_width - 2), 2], pa.int32() if kind == pa.date32() else pa.int64())
    pq.write_table(pa.table({"at": ticks.view(kind), "x": [1, 2, 3]}), tmp_path / "table")
    out, (letter,) = run_file(Monitor(time="at", emit="all"), tmp_path / "table")
    assert ([line["row"] for line in out], letter["row"], json.loads(letter["text"])["x"]) == ([0, 2], 1, 2)


@pytest.mark.parametrize(
    "start",
    [
        "entity,state,at\ndoor,on,2024-01-01T07:00\ndoor,off,2024-01-01T07:30\n",
        "entity,state,at\npump,OFF,\n",
        "entity,state,at\n,OFF,\n,OFF,\n",
        "entity,state,at\nNA,NA,NA\n",
    ],
)
def test_a_first_row_with_words_for_numbers_is_still_data(file, start):
    out, dead = run_file(Counter(), file(start + "pump,7,2024-01-01T08:00\n" * 5))
    assert (len(out), dead) == (start.count("\n") + 4, [])


def test_the_last_of_aligned_columns_may_hold_spaces(file):
    text = ' r  free    UTC\n 1   900    2024-01-01 08:00\n12  1800 2024-01-01 08:05 \n 2\n"3" 7 a b\n'
    out, (letter,) = run_file(Counter(), file(text))
    assert [(line["r"], line["free"], line["UTC"]) for line in out] == [
        ("1", "900", "2024-01-01 08:00"),
        ("12", "1800", "2024-01-01 08:05"),
        ("3", "7", "a b"),
    ]
    assert (letter["line"], letter["cause"]) == (4, "the table has 3 columns, and this row has 1")


def test_spaces_between_thousands_cut_no_column(file):
    assert read(file("flow rate\n1 234\n12 000\n"), None)[1] == [[1234], [12000]]


@pytest.mark.parametrize("block", [1, 7, 1 << 20])
def test_an_array_reads_the_same_wherever_its_blocks_end(file, monkeypatch, block):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block)
    items = [{"note": 'a "],[{" \\', "x": 1.5}, 1234, None, {"note": "é\n", "x": 2.5}]
    out, dead = run_file(Counter(), file(json.dumps(items, indent=1)))
    assert [{"note": line["note"], "x": line["x"]} for line in out] == items[::3]
    assert [(letter["row"], letter["text"]) for letter in dead] == [(1, "1234"), (2, "null")]


def test_nested_json_gets_dotted_names(file):
    path = file('{"pump": {"rpm": 900, "seal": {"wet": true}}, "axes": [1, 2]}\n')
    (line,), _ = run_file(Counter(), path)
    assert line == {"row": 0, "count": 0, "pump.rpm": 900, "pump.seal.wet": True, "axes.0": 1, "axes.1": 2}


@pytest.mark.parametrize("spelling", ["", "?", "NA", "NaN", "n/a", "null", "-", "#DIV/0!", "inf", "1e999"])
def test_spellings_of_a_missing_value(file, spelling):
    _, values, dead = read(file(PLAIN.replace("998", spelling)))
    np.testing.assert_array_equal(values, [VALUES[0], [np.nan, 0.5], VALUES[2]])
    assert not dead


@pytest.mark.parametrize("late", ["x,y\n{}7.5,1\n", "x;y\n{}7,5;1\n", "x\ty\n{}7,5\t1\n"])
def test_integers_may_turn_into_decimals_late(file, monkeypatch, late):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 1000)
    _, values, dead = read(file(late.format(f"7{late[1]}1\n" * 2000)), None)
    assert (values[-2:], dead) == ([[7, 1], [7.5, 1]], [])


@pytest.mark.parametrize("block", [7, 1 << 20])
def test_bad_csv_rows_are_kept_with_their_line_and_cause(file, monkeypatch, block):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block)
    good = b"a,1,2\n" * 250
    bad = b'a,1\na,1,2,3\n\n"two\nlines",5,6\na,hot,2\n,1,2\n\xff,1,2\na,"1,2\na,3,4\n'
    keys, values, dead = read(file(b"site,x,y\n" + good + bad))
    assert keys[250:] == ["two\nlines", "a", "a"]
    np.testing.assert_equal(values[250:], [[5, 6], [np.nan, 2], [3, 4]])
    assert [tuple(letter.values()) for letter in dead] == [
        (250, 252, "the table has 3 columns, and this row has 2", "a,1"),
        (251, 253, "the table has 3 columns, and this row has 4", "a,1,2,3"),
        (253, 257, "'x' is not a number: 'hot'", "a,hot,2"),
        (254, 258, "'site' has no value", ",1,2"),
        (255, 259, "not UTF-8 text", "\\xff,1,2"),
        (256, 260, "a quote is not closed", 'a,"1,2'),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"site": "a", "flow": 1', "not valid JSON"),
        ('{"site": "a"}{"site": "b"}', "not valid JSON"),
        ("[1, 2]", "not a JSON object"),
        ('{"site": "\\ud800"}', "not UTF-8 text"),
        ('{"a":' * 33 + "1" + "}" * 33, "deeper than the limit of 32"),
        ('{"a":' * 100_000, "deeper than the limit of 32"),
        (json.dumps(dict.fromkeys(range(20_001), 1)), "limit of 20,000 fields"),
        ('{"site": "' + "x" * 300 + '"}', "longer than 256 characters"),
        ('{"site": "' + "x" * (3 * messages.MAX_MESSAGE_BYTES) + '"}', "longer than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_json_line_harms_no_other(file, line, cause):
    first, rest = JSON_LINES.split("\n", 1)
    keys, values, (letter,) = read(file(f"{first}\n{line}\n{rest}"))
    assert (keys, values, letter["row"], letter["line"]) == (KEYS, VALUES, 1, 2)
    assert cause in letter["cause"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("\n \n", "it is empty"),
        ("site,flow\n", "there are no rows"),
        ("site,note\na,fine\nb,bad\n", "there are no numbers in note"),
        ("site,flow heat\na,1 2\n", "check --delimiter"),
        ("sight,flow\na,1\n", "no field 'site'"),
        ("sites,flow\na,1\n", "did you mean 'sites'"),
        ('{"sites": "a", "flow": 1}\n', "did you mean 'sites'"),
        (PLAIN.partition("\n")[2], "pass --no-header"),
        (PLAIN.encode("cp1252"), "line 2 is not UTF-8 text: pass --encoding"),
        (PLAIN.encode("utf-16"), "line 1 is not UTF-8 text"),
        ("site;flow\na;1.234\n", "1.234 on line 2 may be a decimal or thousands: pass --decimal"),
        ("site\tflow\n" + "a\t1\n" * 300 + "a\t1,234\n", "1,234 in row 300 may be a decimal"),
        (json.dumps({"rows": RECORDS}, indent=2), "one JSON object"),
        (json.dumps(RECORDS).replace("998", "9 98"), "item 2 of its array is not valid JSON"),
        (json.dumps(RECORDS)[:-5], "item 3 of its array is not valid JSON"),
        ("[ ]", "it is empty"),
        ("time flow\n" + "2024-01-01 08:00 7\n" * 3, "line 1 has 2 names, and line 2 has 3 cells"),
        (b"PK\x03\x04rest", "workbook"),
        (b"PAR1 and no more", "cannot read"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], "cannot read"),
        (",".join(f"c{i}" for i in range(20_001)) + "\n" + "1," * 20_000 + "1\n", "the limit is 20,000"),
        ("x" * (messages.MAX_MESSAGE_BYTES + 10), "line 1 is longer than the limit"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_hopeless_file_gets_one_clear_line(file, content, message):
    with pytest.raises(StreamError, match=message) as error:
        read(file(content))
    assert "\n" not in str(error.value)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "nowhere.csv", tmp_path):
        with pytest.raises(StreamError, match=f"cannot read {path}"):
            read(path)


def _parquet():
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(RECORDS), sink)
    return sink.getvalue().to_pybytes()


def _arrow():
    sink, table = pa.BufferOutputStream(), pa.Table.from_pylist(RECORDS)
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "sample", [PLAIN.encode(), SEMICOLONS.encode(), JSON_LINES.encode(), _parquet(), _arrow()], ids=range(5)
)
def test_damaged_input_is_read_or_refused_and_no_row_vanishes(file, sample):
    rng = random.Random(0)
    pieces = [*(bytes([byte]) for byte in b'",;\n\r\t\0{}[]:-.e\\ \xff'), b"", b"9" * 400, b"\xef\xbb\xbf"]
    finished = 0
    for _ in range(FUZZ_CASES):
        data = bytearray(sample)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 1, 1])] = rng.choice(pieces)
        try:
            out, dead = run_file(Monitor(key="site", emit="all"), file(bytes(data)))
        except StreamError:
            continue
        finished += 1
        rows = {line["row"] for line in out + dead}  # one with text for a number is in both
        assert rows == set(range(len(rows)))
    assert finished
