import gzip
import json
import os
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrobust_connectors import StreamError, run
from streamrobust_connectors.files import sequence
from tests.streaming import Counter, run_file


@pytest.fixture(autouse=True)
def days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "days").mkdir()
    for day in (10, 1, 2):
        (folder / f"day{day}.csv").write_text(f"x,y\n{day}1,0\n{day}2,0\n")
    return folder


def resume(source="days", **options):
    """Run with state, and return all that has been written so far."""
    run(Counter(), source, "out.jsonl", state="state", **options)
    with open("out.jsonl") as file:  # noqa: PTH123
        lines = list(map(json.loads, file))
    assert [line["row"] for line in lines] == [line["count"] for line in lines] == list(range(len(lines)))
    return [int(line["x"]) for line in lines]


ALL = [11, 12, 21, 22, 101, 102]


@pytest.mark.parametrize(
    "source", ["days", "days/*.csv", "**/day*.csv", ["days/day2.csv", "days/day1*", "days/day1.csv"]]
)
def test_files_are_one_stream_in_order_of_name(source):
    assert resume(source) == ALL


def test_each_file_has_its_own_format_and_what_is_not_data_is_left_out(days):
    (days / "day2.csv").write_text("Pump room\ny;x\n0;21\n0;22")
    (days / "day3.csv").write_text("")
    (days / "day4.csv").write_text("x,y\n")
    (days / "month=2").mkdir()
    pq.write_table(pa.table({"x": [201]}), days / "month=2" / "part-0.parquet")
    for name in ("_SUCCESS", ".day1.csv.crc", "day5.csv.tmp"):
        (days / name).write_text("junk")
    assert resume() == [*ALL, 201]


def test_a_bad_row_is_placed_in_its_file(days):
    (days / "day2.csv").write_text("x,y\n21,0\n22\n23,0\n")
    places = []
    _, (letter,) = run_file(Counter(), "days", on_reject=lambda place, _: places.append(place))
    assert (letter["row"], letter["file"], letter["line"]) == (3, "days/day2.csv", 3)
    assert places == ["days/day2.csv, line 3"]


def test_a_later_run_opens_only_the_last_file_and_new_ones(days, monkeypatch):
    resume()
    (days / "day11.csv").write_text("x\n111\n")
    opened, real = [], sequence.open_source
    monkeypatch.setattr(sequence, "open_source", lambda p, *a, **k: opened.append(p.name) or real(p, *a, **k))
    assert (resume(), opened) == ([*ALL, 111], ["day10.csv", "day11.csv"])


def test_old_files_may_grow_go_or_be_compressed(days):
    resume()
    (days / "day1.csv").unlink()
    (days / "day2.csv.gz").write_bytes(gzip.compress((days / "day2.csv").read_bytes()))
    (days / "day2.csv").unlink()
    with (days / "day10.csv").open("a") as file:
        file.write("103,0\n")
    assert resume() == [*ALL, 103]
    os.utime(days / "day2.csv.gz", (0, 0))
    assert resume(days.rename("moved")) == [*ALL, 103]


def test_one_file_may_become_several_and_one_again(days):
    assert resume("days/day1.csv") == ALL[:2]
    assert resume(["days/day1.csv", "days/day2.csv"]) == ALL[:4]
    assert resume("days/day10.csv") == resume() == ALL


def test_a_file_that_comes_late_is_read_with_a_note(days):
    resume()
    (days / "day3.csv").write_text("x\n31\n")
    notes = []
    assert resume(on_progress=lambda progress: notes.extend(progress.notes)) == [*ALL, 31]
    assert notes == ["days/day3.csv came late, so it was read after files that follow it."]


def test_a_last_line_without_its_end_is_read_once(days):
    (days / "day10.csv").write_text("x\n101\n102")
    assert resume() == ALL
    (days / "day11.csv").write_text("x\n111")
    assert resume() == resume() == [*ALL, 111]


def test_a_run_stopped_after_any_row_goes_on():
    for rows in range(1, 7):
        stop = threading.Event()
        assert resume(checkpoint_every=1, stop=stop, on_progress=lambda _, s=stop: s.set()) == ALL[:rows]


def test_an_old_file_that_has_changed_is_refused_by_name(days):
    resume()
    (days / "day1.csv").write_text("x,y\n7,0\n")
    with pytest.raises(StreamError, match=r"day1\.csv: it has changed since the checkpoint"):
        resume()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("days/*.tsv", {}, "no file matches it"),
        (["days", "nowhere.csv"], {}, "cannot read nowhere.csv"),
        (["days", "-"], {}, "one pipe, or one or more files"),
        ("days", {"dead_letter": "days/dead.csv"}, "would be read as a part of days"),
        ("days/*.csv", {"dead_letter": "days/dead.csv"}, "would be read as a part of"),
        ("days", {"state": "days/state"}, "would be read as a part of days"),
    ],
)
def test_a_source_that_cannot_be_one_stream_is_refused(source, options, message):
    with pytest.raises(StreamError, match=message):
        run(Counter(), source, "out.csv", **options)
