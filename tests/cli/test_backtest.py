import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from tests.dashboard.support import unpacked
from tests.streaming import MONDAY, write_csv

ROWS = 2 * 5040  # two hosts, for half a week
FLAGS = "backtest history.csv --key host --time at"


def stamp(row):
    return datetime.fromtimestamp(MONDAY + 60 * (row // 2), UTC).isoformat()


@pytest.fixture
def history(command):
    """Host a has a large fault and an unseen one, and host b a spike that is no fault."""
    cpu, faulty = np.random.default_rng(0).normal(20, 1, ROWS), np.zeros(ROWS, int)
    cpu[4004:4020:2] += 60
    cpu[7001] += 60
    cpu[9001] += 11
    faulty[4000:4020:2] = faulty[8000:8020:2] = 1
    columns = {"at": list(map(stamp, range(ROWS))), "host": ["a", "b"] * (ROWS // 2), "cpu": cpu}
    write_csv(Path("history.csv"), columns)
    write_csv(Path("labelled.csv"), columns | {"fault": faulty})
    write_csv(
        Path("faults.csv"),
        {"host": "aa", "start": [stamp(4000), stamp(8000)], "end": [stamp(4018), stamp(8018)]},
    )


def test_labels_as_a_column_or_a_file_give_the_same_table(command, history):
    done = command(f"{FLAGS} --labels faults.csv")
    assert [line["sensitivity"] for line in done.lines] == [0.5, 0.7, 1, 1.4, 2]
    counts = {"pages": 2, "caught": 1, "missed": 1, "false_pages": 1}
    assert done.lines[2] == {"sensitivity": 1, **counts, "false_per_key_week": 1, "delay_seconds": 120}
    assert done.lines[4]["false_pages"] == 2
    assert command("backtest labelled.csv --key host --time at --labels fault").lines == done.lines


def test_faults_that_name_no_key_are_pointed_out(command, history):
    assert "every key" not in command(f"{FLAGS} --labels faults.csv").err
    Path("faults.csv").write_text(Path("faults.csv").read_text().replace("host", "machine"))
    assert "names no host, so each fault" in command(f"{FLAGS} --labels faults.csv").err


def test_without_labels_it_prints_the_pages_of_the_monitor(command, history):
    done = command(FLAGS)
    assert [(line["row"], line["key"]) for line in done.lines] == [
        (4005, "a"),
        (7001, "b"),
    ]  # as the step ends
    assert "Pages at a sensitivity of 1: 2," in done.err
    lines = command("monitor history.csv --key host --time at --emit incidents --sensitivity 2").lines
    critical = {line["group"] for line in lines if line["severity"] == "critical"}
    assert f"Pages at a sensitivity of 2: {len(critical)}," in done.err


def test_the_report_has_each_mistake_with_its_rows_and_the_terminals_warnings(command, history):
    Path("faults.csv").write_text(Path("faults.csv").read_text() + f"z,{stamp(0)},{stamp(2)}\n")
    assert command(f"{FLAGS} --labels faults.csv --report test.html").status == 0
    overview = unpacked(Path("test.html"), "overview")
    (missed,), (false,) = overview["missed"], [card for card in overview["incidents"] if card["false"]]
    assert (missed["key"], missed["start"], false["key"]) == ("a", MONDAY + 60 * 4000, "b")
    for card in (missed, false):
        (rows,) = unpacked(Path("test.html"), dict(overview["excerpts"])[card["id"]])
        assert rows["at"][0] < card["start"] <= card["end"] < rows["at"][-1]
    assert overview["table"][overview["chosen"]]["false_pages"] == 1
    assert overview["notes"][-1].startswith("Note: Not counted (no such key, or outside the history): z at")


@pytest.mark.parametrize("flaw", ["1970 first", "1970 later", "gap"])
def test_a_wrong_time_or_a_gap_changes_no_count(command, history, flaw):
    lines = Path("history.csv").read_text().splitlines()
    if flaw == "gap":
        lines[1:1] = [f"{stamp(row - 2 * 10**6)},{host},20" for row, host in enumerate("abab")]
    else:
        lines.insert(1 if flaw == "1970 first" else 9000, "1970-01-01T00:00:00+00:00,b,20")
    Path("history.csv").write_text("\n".join([*lines, ""]))
    faults = f"b,{stamp(1000)},{stamp(1002)}\na,{stamp(-200_000)},{stamp(-199_000)}\n"
    Path("faults.csv").write_text(Path("faults.csv").read_text() + faults)
    figures = command(f"{FLAGS} --labels faults.csv").lines[2]
    assert [figures[it] for it in ("caught", "missed", "false_pages", "false_per_key_week")] == [1, 2, 1, 1]


def test_an_outage_typed_as_a_date_lasts_that_day(command, history):
    Path("faults.csv").write_text(f"host,start,end\na,{stamp(4000)[:10]},{stamp(4000)[:10]}\n")
    assert command(f"{FLAGS} --labels faults.csv").lines[2]["caught"] == 1


@pytest.mark.parametrize(
    ("text", "labels", "message"),
    [
        ("", "fautl", "--labels is no file, and there is no field 'fautl'"),
        ("", "host", "a label must be 1 or true"),
        ("begin,end\n1,2\n", "bad.csv", "there is no field 'start'"),
        ("start,end\n2024-01-02,2024-01-01\n", "bad.csv", "line 2: it ends before it starts"),
    ],
)
def test_bad_labels(command, history, text, labels, message):
    Path("bad.csv").write_text(text)
    done = command(f"backtest history.csv --time at --labels {labels}")
    assert (done.status, message in done.err) == (1, True), done.err


def test_the_faults_that_were_missed_or_left_out_are_named(command, history):
    Path("faults.csv").write_text(Path("faults.csv").read_text().replace("a,", "A,", 1))
    said = " ".join(command(f"{FLAGS} --labels faults.csv").err.split())
    assert re.search(r"Not counted \(no such key, or outside the history\): A at [-\dT:]+Z", said)
    assert "Missed at a sensitivity of 1: a at " in said
