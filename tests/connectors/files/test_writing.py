import csv
import errno
import json
import os
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrobust_connectors import Progress, StreamError, run
from streamrobust_connectors.files import sinks
from tests.streaming import Counter, run_file

TEXTS = ["=1+1", "+cmd", "-x", "@sum", "\tx", 'say "hi", twice', "two\nlines", "é\\\x01", "-5", None]
ROWS = pa.record_batch(
    {
        "row": range(len(TEXTS)),
        "key": TEXTS,
        "time": pa.array([datetime(2024, 3, 1, 8, 30, tzinfo=UTC)] * len(TEXTS)),
        "score": [-0.1, 1e-300, 1e308, 1 / 3, None, 0, 1, 2, 3, 4],
        "fields": [[{"field": "=a", "value": 1.5}]] + [None] * (len(TEXTS) - 1),
    }
)


def write(path, *batches, ok=True):
    sink = sinks.open_sink(path, Progress())
    for batch in batches:
        sink.write(batch)
    sink.close(ok)
    return path


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.csv").write_text("x\n1\n2\n")
    return tmp_path / "in.csv"


def test_json_lines_hold_every_value_exactly(tmp_path):
    found = [json.loads(line) for line in write(tmp_path / "o.jsonl", ROWS[:3], ROWS[3:]).open()]
    right = [{name: value for name, value in row.items() if value is not None} for row in ROWS.to_pylist()]
    assert found == [row | {"time": "2024-03-01T08:30:00Z"} for row in right]


@pytest.mark.parametrize(("name", "delimiter"), [("o.csv", ","), ("o.TSV", "\t")])
def test_text_in_csv_stays_text_in_a_spreadsheet(tmp_path, name, delimiter):
    with write(tmp_path / name, ROWS[:3], ROWS[3:]).open(newline="") as file:
        found = list(csv.DictReader(file, delimiter=delimiter))
    assert [row["key"] for row in found] == ["'" + text for text in TEXTS[:5]] + TEXTS[5:-1] + [""]
    assert [float(row["score"]) for row in found[:4]] == [-0.1, 1e-300, 1e308, 1 / 3]
    assert json.loads(found[0]["fields"]) == [{"field": "=a", "value": 1.5}]


def test_parquet_and_arrow_keep_the_types(tmp_path):
    provisional = pa.record_batch({"row": pa.array([], pa.int64())})
    table = pq.read_table(write(tmp_path / "o.parquet", provisional, ROWS[:3], ROWS[3:]))
    assert table.to_pylist() == ROWS.to_pylist()
    assert pa.ipc.open_file(write(tmp_path / "o.arrow", ROWS)).read_all() == pa.table(ROWS)


def test_an_empty_output_has_its_columns(tmp_path):
    assert write(tmp_path / "o.csv", ROWS[:0]).read_text() == "row,key,time,score,fields\n"
    assert pq.read_table(write(tmp_path / "o.parquet", ROWS[:0])).column_names == ROWS.schema.names


@pytest.mark.parametrize("name", ["o.jsonl", "o.parquet"])
def test_only_a_run_that_ends_well_replaces_an_earlier_result(tmp_path, name):
    earlier = write(tmp_path / name, ROWS).read_bytes()
    assert write(tmp_path / name, ROWS[:1], ok=False).read_bytes() == earlier
    assert len(write(tmp_path / name, ROWS[:2]).read_bytes()) < len(earlier)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def run_until_stopped(source, out, **options):
    stop = threading.Event()
    return run(Counter(), source, out, stop=stop, on_progress=lambda _: stop.set(), **options)


@pytest.mark.parametrize("name", ["o.jsonl", "o.csv", "o.parquet"])
def test_a_stopped_run_leaves_earlier_results_as_they_were(tmp_path, source, name):
    out, dead = tmp_path / name, tmp_path / f"dead-{name}"
    source.write_text("x,y\n1,1\n2\n3,3\n4\n5,5\n")
    run(Counter(), source, out, dead_letter=dead)
    earlier = out.read_bytes(), dead.read_bytes()
    progress = run_until_stopped(source, out, dead_letter=dead, checkpoint_every=2)
    assert (progress.stopped, out.read_bytes(), dead.read_bytes()) == (True, *earlier)
    assert any(f"output is in {out}.partial" in note for note in progress.notes)
    assert len(run_file(Counter(), f"{out}.partial")[0]) == 1


def test_a_stopped_first_run_leaves_a_table_that_can_be_read(tmp_path, source):
    run_until_stopped(source, tmp_path / "o.parquet", checkpoint_every=1)
    assert pq.read_table(tmp_path / "o.parquet")["x"].to_pylist() == ["1"]


@contextmanager
def pipe(folder, text, *, ends):
    os.mkfifo(path := folder / "pipe")
    ended = threading.Event()

    def feed():
        with path.open("w") as file:
            print(text, end="", file=file, flush=True)
            ends or ended.wait()

    (writer := threading.Thread(target=feed, daemon=True)).start()
    yield path
    ended.set()
    writer.join()
    path.unlink()


def values(path):
    return [line["x"] for line in run_file(Counter(), path)[0]]


@pytest.mark.parametrize("name", ["o.jsonl", "o.csv"])
def test_an_open_pipe_adds_to_the_earlier_lines_at_once(tmp_path, name):
    out, seen = tmp_path / name, []
    for text in ("x\n1\n", "x\n2\n3\n"):
        stop = threading.Event()

        def look(progress, stop=stop):
            seen.append((values(out), progress.lag))
            stop.set()

        with pipe(tmp_path, text, ends=False) as source:
            run(Counter(), source, out, stop=stop, on_progress=look)
    assert seen == [(["1"], 0), (["1", "2", "3"], 0)]
    assert (values(out), list(tmp_path.iterdir())) == (["1", "2", "3"], [out])


@pytest.mark.parametrize("name", ["o.jsonl", "o.csv", "o.parquet"])
@pytest.mark.parametrize("second", ["x\n2\n", "y,x\n0,2\n"])
def test_a_pipe_that_ends_sets_the_earlier_lines_aside(tmp_path, name, second):
    for text in ("x\n1\n", second):
        with pipe(tmp_path, text, ends=True) as source:
            run(Counter(), source, tmp_path / name)
    assert {path.name: values(path) for path in tmp_path.iterdir()} == {
        name: ["2"],
        f"{name}.previous": ["1"],
    }


def test_output_reaches_the_disk_before_it_replaces_anything(tmp_path, monkeypatch):
    out, synced = write(tmp_path / "o.parquet", ROWS), []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file), out.stat())))
    write(out, ROWS[:1])
    ((new, earlier),) = synced
    assert (
        (new.st_ino, new.st_size)
        == (out.stat().st_ino, out.stat().st_size)
        != (earlier.st_ino, earlier.st_size)
    )


def test_the_input_is_never_written_to(tmp_path, source):
    (tmp_path / "link.csv").symlink_to(source)
    (tmp_path / "twin.csv").hardlink_to(source)
    for name in ("in.csv", "link.csv", "twin.csv"):
        with pytest.raises(StreamError, match="is the input"):
            run(Counter(), source, tmp_path / name)
        with pytest.raises(StreamError, match="is the input"):
            run(Counter(), source, tmp_path / "o.csv", dead_letter=tmp_path / name)
    assert source.read_text() == "x\n1\n2\n"


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("dead.csv", "named twice"),
        ("nowhere/o.csv", "there is no folder"),
        (".", "it is a folder"),
        ("o.xlsx", "cannot tell the format"),
    ],
)
def test_a_bad_place_for_the_output_is_refused_at_the_start(tmp_path, source, out, message):
    counter = Counter()
    with pytest.raises(StreamError, match=message):
        run(counter, source, tmp_path / out, dead_letter=tmp_path / "dead.csv")
    assert counter.count == 0


def test_an_unwritable_folder_is_refused_at_the_start(tmp_path, source, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # no mode keeps root out
    with pytest.raises(StreamError, match=r"cannot write .*o\.csv: Permission denied"):
        run(Counter(), source, tmp_path / "o.csv")


def test_a_state_folder_that_cannot_be_made_is_named(tmp_path, source):
    with pytest.raises(StreamError, match=f"cannot write .*state: {os.strerror(errno.ENOTDIR)}"):
        run(Counter(), source, tmp_path / "o.csv", state=source / "state")
