"""Columns that mix numbers and texts, and keys that mix series."""

import numpy as np
import pytest

from streamrobust.monitor import Monitor
from streamrobust_connectors import StreamError
from tests.streaming import MONDAY, as_batches, feed, pumps


@pytest.mark.parametrize("order", ["sorted", "mixed"])
@pytest.mark.parametrize("cuts", [(), range(0, 900, 37)])
def test_a_column_may_be_text_for_one_key_and_numbers_for_another(order, cuts):
    is_door = np.arange(900) < 450 if order == "sorted" else np.arange(900) % 2 == 0
    heat = np.random.default_rng(0).normal(20, 0.1, 900)
    heat[801] = 60
    columns = {
        "entity": np.where(is_door, "door", "room"),
        "state": np.where(is_door, "on", heat.astype(str)),
    }
    lines, rejects = feed(Monitor(key="entity", rate=1e-5), as_batches(columns, cuts))
    assert ([line["row"] for line in lines], rejects) == ([801], [])


def test_the_rest_of_a_row_with_text_is_judged_and_the_cell_reported():
    columns = pumps(1000, keys=1)
    columns["heat"][900] = 900
    columns["rpm"] = np.where(np.arange(1000) == 900, "timed out", columns["rpm"].astype(str))
    lines, rejects = feed(Monitor(rate=1e-5), as_batches(columns))
    assert [line["row"] for line in lines] == [900]
    assert rejects == [(900, "'rpm' is not a number: 'timed out'")]


def test_a_run_whose_only_column_turns_out_to_be_text_fails():
    with pytest.raises(StreamError, match="there are no numbers in state"):
        feed(Monitor(), as_batches({"state": ["1", "on", "off"] * 100}))


def test_a_no_break_space_makes_no_second_key():
    lines, _ = feed(
        Monitor(key="room", emit="all"), as_batches({"room": ["hall 1", "hall\u00a01"], "x": [1, 2]})
    )
    assert {line["key"] for line in lines} == {"hall 1"}


@pytest.mark.parametrize("rows", [600, 6000])
@pytest.mark.parametrize("key", ["host", "host,metric"])
def test_repeated_times_name_the_column_that_parts_them(rows, key):
    i = np.arange(rows)
    columns = {"at": MONDAY + i // 6, "host": np.array(["a", "b"])[i // 3 % 2], "value": np.sqrt(i) % 1}
    columns |= {"metric": np.array(["cpu", "net", "ms"])[i % 3], "site": ["x"] * rows}
    feed(monitor := Monitor(key=key, time="at"), as_batches(columns, [100, 101]))
    assert [line for line in monitor.summary() if "Times repeat" in line] == [
        "Note: Times repeat within a key, so it may mix several series. Add metric to --key."
    ] * (key == "host")


def test_a_row_counter_hides_no_spike():
    heat = np.random.default_rng(0).normal(20, 0.1, 400)
    heat[250] += 3
    lines, _ = feed(Monitor(), as_batches({"n": np.arange(400), "heat": heat}))
    assert 250 in [line["row"] for line in lines if line["fields"][0]["field"] == "heat"]


def test_a_word_in_every_field_opens_the_incident_that_blanks_do():
    def incidents(word):
        columns, is_out = pumps(1000, keys=1), np.arange(1000) // 100 == 8
        for name in ("load", "heat", "rpm"):
            columns[name] = np.where(is_out, word, columns[name].astype(str))
        return feed(Monitor(key="pump", emit="incidents"), as_batches(columns))

    lines, rejects = incidents("ERR")
    assert "missing" in [line["kind"] for line in lines]
    assert (lines, []) == incidents("")
    assert rejects == [(row, "'heat' is not a number: 'ERR'") for row in range(800, 900)]


def test_a_column_that_some_rows_lack_is_not_advised_for_the_key():
    i = np.arange(600)
    columns = {"at": MONDAY + i // 2, "value": np.sqrt(i) % 1, "name": np.where(i % 2, "cpu", "disk")}
    feed(monitor := Monitor(time="at"), as_batches(columns | {"path": np.where(i % 2, None, "/")}))
    assert "Add name to --key." in " ".join(monitor.summary())
