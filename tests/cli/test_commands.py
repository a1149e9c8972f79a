import io
import re
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rich.console import Console

import streamrobust
from streamrobust import anomaly
from streamrobust.cli import table, terminal
from streamrobust.monitor import Monitor
from streamrobust_connectors import transform
from tests.monitor.support import long, servers
from tests.streaming import write_csv


def test_monitor_writes_explained_alerts_and_a_summary(command, monkeypatch):
    for wait in ("QUIET_SECONDS", "LOG_SECONDS"):  # as after a slow start
        monkeypatch.setattr(terminal, wait, 0)
    done = command("monitor pumps.csv --key pump --rate 1e-6")
    (alert,) = done.lines
    assert (done.status, list(alert)) == (0, ["row", "key", "score", "alert", "fields"])
    assert (alert["row"], alert["fields"][0]["field"], alert["fields"][0]["value"]) == (2500, "heat", 200)
    assert re.match(
        r"Rows: 3,000 in .*\nAlerts: 1 .*\nFields used: heat, load, rpm\nKeys: 2 of pump\n", done.err
    )


def test_flags_choose_fields_and_the_smallest_change(command):
    assert "Fields used: load, rpm\n" in command("monitor pumps.csv --fields load,rpm").err
    assert "Fields used: load\n" in command("monitor pumps.csv --ignore heat --ignore rpm").err
    assert not command("monitor pumps.csv --rate 1e-6 --min-change heat=500 --min-change load=500").lines
    assert not command("monitor pumps.csv --rate 1e-6 --missing 200").lines
    assert not command("monitor pumps.csv --rate 1e-6 --missing -1,off,200").lines
    assert command("monitor pumps.csv --missing 200,5").status == 2


def test_out_picks_its_format(command):
    lines = command("monitor pumps.csv --emit all").lines
    assert command("monitor pumps.csv --emit all --out scores.parquet").out == ""
    assert pq.read_table("scores.parquet")["score"].to_pylist() == [line["score"] for line in lines]


def test_bad_rows_are_counted_reported_and_kept(command):
    with Path("pumps.csv").open("a") as file:
        file.write("p0,1,\x1b[2Jhot,3\n" * 12)
    done = command("monitor pumps.csv --dead-letter dead.csv")
    assert "line 3002: 'heat' is not a number: '\\x1b[2Jhot'\n" in done.err
    assert (done.status, done.err.count("is not a number")) == (0, 10)
    assert "Bad rows: 12, kept in dead.csv" in done.err
    assert Path("dead.csv").read_text().count("hot") == 2 * 12


@pytest.mark.parametrize("line", ["monitor --emit all", "learn --target heat", "learn --target state"])
def test_a_file_from_polars_reads_like_any_other(command, line):
    frame = pl.read_csv("pumps.csv").head(400)
    frame = frame.with_columns(
        pl.col("load").cast(str).replace(str(frame["load"][300]), "broken"),
        state=pl.when(pl.col("heat") > 70).then(pl.lit("hot")).when(pl.col("heat") > 55).then(pl.lit("warm")),
    )
    frame.write_csv("plain.csv")
    frame.with_columns(
        pl.col("pump", "state").cast(pl.Categorical),
        notes=pl.Series([[{"text": str(i)}] for i in range(400)]),
        raw=pl.Series([b"\xff%d" % i for i in range(400)]),
    ).write_ipc("views.arrow")
    plain, views = (
        command(f"{line} {name} --key pump --dead-letter bad.jsonl") for name in ("plain.csv", "views.arrow")
    )
    assert (views.status, len(views.lines)) == (0, 399 + ("monitor" in line))
    assert views.lines == plain.lines
    assert "broken" in Path("bad.jsonl").read_text()


@pytest.mark.parametrize("flags", ["--key site,pump", "--key site --key pump"])
def test_a_key_of_several_columns_has_labels(command, flags):
    write_csv(Path("sites.csv"), {"site": ["north"], "pump": ["p1"], "heat": [60]})
    (line,) = command(f"monitor sites.csv {flags} --emit all").lines
    assert (line["key"], line["labels"]) == ("north,p1", {"site": "north", "pump": "p1"})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("monitor pumps.csv --key pmup", "there is no field 'pmup': did you mean 'pump'?"),
        ("monitor pumps.csv --min-change haet=3", "there is no field 'haet'"),
        ("monitor pumps.csv --fields pump", "there are no numbers in pump"),
        ("monitor pumps.csv --time pump", "no row could be used: 'pump' is not a time"),
        ("monitor pumps.csv --rate 2", "rate must be"),
        ("monitor pumps.csv --encoding martian", "there is no encoding named 'martian'"),
        ("monitor pumps.csv --out pumps.csv", "pumps.csv is the input"),
        ("monitor nothing.csv", "cannot read nothing.csv: No such file"),
        ("learn pumps.csv --target haet", "did you mean 'heat'?"),
        ("learn pumps.csv --target heat --save pumps.csv", "pumps.csv is named twice"),
        ("learn pumps.csv --target heat --save nowhere/model", "there is no folder nowhere"),
        ("predict pumps.csv --model pumps.csv", "pumps.csv was not saved by streamrobust"),
        ("predict pumps.csv --model .", ". is a folder: --model takes the file that learn --save writes"),
        ("inspect nothing", "cannot read nothing"),
        ("inspect .", "holds no checkpoint"),
    ],
)
def test_a_mistake_gets_one_line_and_harms_nothing(command, line, message):
    before = Path("pumps.csv").read_bytes()
    done = command(line)
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
    assert message in done.err
    assert (list(Path().iterdir()), Path("pumps.csv").read_bytes()) == ([Path("pumps.csv")], before)


def test_a_run_whose_settings_change_may_write_to_a_new_file(command):
    whole = Path("pumps.csv").read_text()
    Path("pumps.csv").write_text("".join(whole.splitlines(keepends=True)[:1001]))
    line = "monitor pumps.csv --key pump --state state"
    command(f"{line} --out alerts.csv --emit incidents")
    before = Path("alerts.csv").read_bytes()
    Path("pumps.csv").write_text(whole)
    assert "give --out a new name" in command(f"{line} --out alerts.csv --emit all").err
    for _ in range(2):
        assert command(f"{line} --out scores.csv --emit all").status == 0
        assert len(Path("scores.csv").read_text().splitlines()) == 1 + 2000
    assert before.startswith(Path("alerts.csv").read_bytes())


def test_a_state_folder_resumes_refuses_and_can_be_inspected(command):
    line = "monitor pumps.csv --key pump --state state --out alerts.jsonl"
    command(line)
    assert "Rows: 0 in" in command(line).err
    assert "Rows: 0 in" in command(f"{line} --rate 0.01").err
    assert "key was 'pump' and is now 'pump,load'" in command(f"{line} --key load").err
    shown = command("inspect state").out
    assert "Command: monitor\nSettings: key pump," in shown
    assert "Rows: 3,000, of which 0 were bad\n" in shown
    assert "Keys: 2 of pump" in shown


def test_learn_save_inspect_and_predict(command):
    learned = command("learn pumps.csv --target heat --key pump --save model --state state")
    assert list(learned.lines[-1]) == ["row", "key", "prediction", "target"]
    assert re.search(r"(?s)robust MAE 0\.[78].*\nCoefficients of p0: \(intercept\) (19|20)\.", learned.err)
    slope = streamrobust.load("model").models["p1"].weights["load"]
    assert slope == pytest.approx(1, abs=0.02)
    for path in ("model", "state"):
        assert re.search(rf"key p1 .*\n.*\nload +{slope:.6g}\n", command(f"inspect {path} --key p1").out)
    Path("new.csv").write_text("serial,pump,load,rpm\nA7,p0,40,1500\n")
    (line,) = command("predict new.csv --model model --id serial").lines
    assert line == {"row": 0, "key": "p0", "id": "A7", "prediction": pytest.approx(60, abs=0.3)}
    Path("model").write_bytes(Path("model").read_bytes()[:-1])
    assert "model is damaged" in command("predict new.csv --model model").err


def test_any_saved_estimator_can_be_inspected(command):
    streamrobust.save(anomaly.RobustDetector(seed=3), "detector")
    assert re.match(r"Model: RobustDetector\(.*seed=3\)", command("inspect detector").out)
    assert "not a regressor or a classifier" in command("predict pumps.csv --model detector").err


def test_the_demo_pages_for_the_documented_faults(command):
    done = command("demo")
    assert all(line["fields"] for line in done.lines)
    assert done.err.count("critical in its hour") >= 3
    assert "Pages outside those: 0" in done.err


def test_a_terminal_gets_a_table_in_which_data_is_only_text(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(table, "Console", lambda **_: Console(file=screen, width=80))
    reasons = [
        {"field": "heat", "value": 60.004, "expected": 60.0},
        {"field": "x" * 60, "value": 1, "expected": 2},
    ]
    rows = [{"row": 7, "key": "[red]\x1b[2J", "score": 4.25, "alert": True, "fields": reasons}]
    table.TableOutput().write(pa.RecordBatch.from_pylist(rows))
    assert screen.getvalue().splitlines() == [
        "    row  key            score  fields",
        "      7  [red]\\x1b[2J     4.2  heat 60.004 ↑ expected 60  +1",
    ]


def test_a_terminal_shows_an_outage_as_its_page_and_one_line_for_its_members(monkeypatch):
    screen, fields = io.StringIO(), servers(300, 12)
    monkeypatch.setattr(table, "Console", lambda **_: Console(file=screen, width=300))
    fields["ms"][200:220, :11] *= 5
    fields["ms"][200:220, 4] *= 3
    monitor = Monitor(key="host", time="at", emit="incidents", rate=1e-9)
    for lines in transform(monitor, pa.table(long(zone=["east"] * 12, **fields))):
        table.TableOutput().write(lines)
    _, page, members, *_ = screen.getvalue().splitlines()
    group = re.search(r"h004 \+10 \[(\w+)\] .* critical", page)[1]
    assert re.fullmatch(
        rf"  ↳ group {group} \(11 keys, zone=east\), also: (h0\d\d,? ){{8}}and 2 more", members
    )


def test_several_files_give_the_lines_of_one(command):
    header, *rows = Path("pumps.csv").read_text().splitlines(True)
    Path("a.csv").write_text("".join([header, *rows[:1000]]))
    Path("b.csv").write_text("".join([header, *rows[1000:]]))
    whole = command("monitor pumps.csv --key pump --emit all").lines
    assert command("monitor b.csv a.csv --key pump --emit all").lines == whole
    assert command("monitor ?.csv --key pump --emit all").lines == whole
