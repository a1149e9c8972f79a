"""What `learn` makes of real kinds of table."""

import csv
import json
import re
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import streamrobust
from tests.streaming import write_csv

ROWS = 4000


def last_error(lines):
    return np.mean([abs(line["prediction"] - line["target"]) for line in lines[-1000:]])


@pytest.fixture
def traffic(command):
    rng, times = (
        np.random.default_rng(0),
        [datetime(2024, 1, 1) + timedelta(hours=i // 2) for i in range(ROWS)],
    )
    road = np.tile(["north", "south"], ROWS // 2)
    is_rush = np.array([time.weekday() < 5 and time.hour in (7, 8, 17) for time in times])
    cars = 100 + 400 * is_rush + 50 * (road == "north") + rng.normal(0, 5, ROWS)
    write_csv(Path("traffic.csv"), {"at": times, "road": road, "cars": cars})


@pytest.mark.parametrize("learner", ["linear", "boosted"])
def test_times_become_calendar_fields_in_learn_and_predict(command, traffic, learner):
    done = command(f"learn traffic.csv --target cars --time at --learner {learner} --save model")
    assert last_error(done.lines) < 7
    lines = command("predict traffic.csv --model model --coverage 0.9").lines
    assert last_error(lines) < 7  # the noise alone gives 4, and missing the rush hours 60
    assert 0.8 < np.mean([line["lower"] <= line["target"] <= line["upper"] for line in lines]) < 0.97
    assert ("at.hour" if learner == "boosted" else "at.Mon-Fri 07h") in command("inspect model").out


def test_times_are_no_flags(command, traffic):
    done = command("learn traffic.csv --target cars")
    assert "at=2024" not in done.err
    assert "The times in at were not used. Pass a column of times to --time." in done.err


def test_claims_are_a_quantity_and_the_summary_tells_the_truth(command):
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 70, ROWS).round()
    cost = rng.lognormal(7, 0.5, ROWS).round() * (rng.random(ROWS) < 0.04)
    write_csv(Path("claims.csv"), {"age": age, "cost": cost.astype(int)})
    typical, mean = (
        command(f"learn claims.csv --target cost {flag}").err
        for flag in ("--estimate typical", "--estimate mean")
    )
    assert "Task: regression" in typical
    assert float(re.search(r"RMSE ([\d.]+)", typical)[1]) == pytest.approx(
        np.sqrt(np.mean(cost**2)), rel=0.01
    )
    assert "no better than a constant guess" in typical
    assert "use --estimate auto" in typical
    predicted, true = map(float, re.search(r"Total: (\S+) predicted, against (\S+)", mean).groups())
    assert (predicted, true) == (pytest.approx(true, rel=0.15), pytest.approx(cost.sum(), rel=0.02))
    by_default = [line["prediction"] for line in command("learn claims.csv --target cost").lines[-2000:]]
    assert np.mean(by_default) == pytest.approx(cost.mean(), rel=0.15)


def test_rows_get_their_weights_and_intervals(command):
    done = command("learn pumps.csv --target heat --weights --coverage 0.9")
    assert done.lines[2500]["weight"] < 0.01 < 0.9 < np.mean([line["weight"] for line in done.lines])
    assert done.lines[2500]["lower"] < done.lines[2500]["prediction"] < done.lines[2500]["upper"] < 150
    assert "no better" not in done.err
    assert "have no mean, horizon or interval" in command("learn pumps.csv --target pump --coverage 0.9").err


@pytest.mark.parametrize("learner", ["linear", "boosted"])
def test_numbers_that_are_names_become_categories(command, learner):
    rng = np.random.default_rng(0)
    zones, area = rng.permutation(90_000)[:40] + 10_000, rng.integers(40, size=ROWS)
    write_csv(
        Path("rents.csv"), {"zip": zones[area], "rent": rng.normal(100, 10, 40)[area] + rng.normal(size=ROWS)}
    )
    done = command(f"learn rents.csv --target rent --learner {learner} --categories ZIP --save model")
    assert "Text encoded: zip" in done.err
    assert last_error(command("predict rents.csv --model model").lines) < 1.2  # the noise alone gives 0.8


def test_each_format_has_the_chances_by_name_also_of_a_class_that_comes_late(command):
    kinds = ["ok", "fraud", 'a "b"'] * 100
    kinds[:200] = ["ok", "fraud"] * 100
    Path("cases.jsonl").write_text("".join(json.dumps({"x": len(it), "kind": it}) + "\n" for it in kinds))
    line = "learn cases.jsonl --target kind --checkpoint-every 50"
    last = command(line).lines[-1]["probabilities"]
    assert list(last) == ["ok", "fraud", 'a "b"']
    assert command(f"{line} --out all.parquet").status == command(f"{line} --out all.csv").status == 0
    assert dict(pyarrow.parquet.read_table("all.parquet")["probabilities"][-1].as_py()) == last
    first, *_, row = csv.DictReader(Path("all.csv").read_text().splitlines())
    assert (json.loads(row["probabilities"]), float(row["probabilities.fraud"])) == (last, last["fraud"])
    assert first["probabilities"] == first["probabilities.ok"] == ""


def test_a_saved_model_is_trained_further_in_place(command):
    assert (
        command("learn pumps.csv --target heat --key pump --ignore rpm --estimate typical --save m").status
        == 0
    )
    done = command("learn pumps.csv --model m --save m --state state")
    assert abs(done.lines[0]["prediction"] - done.lines[0]["target"]) < 4
    assert "Fields used: load\n" in done.err
    models = streamrobust.load("m").models.values()
    assert (sum(it.n_learned for it in models), {it.estimate for it in models}) == (6000, {"typical"})
    assert "trained with target 'heat', not 'rpm'" in command("learn pumps.csv --model m --target rpm").err
    assert command("learn pumps.csv").status == 2
