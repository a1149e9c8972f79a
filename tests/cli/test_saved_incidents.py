"""A fleet's checkpoint of any release goes on with its open incidents, and with no storm of pages."""

import json
import shutil
from pathlib import Path

import pytest

from tests.connectors.servers import Server
from tests.saved.record_incidents import CHECKPOINTED, COMMAND, FAULTS, TURNS, source

SAVED = sorted((Path(__file__).parents[1] / "saved" / "incidents").iterdir())
each_release = pytest.mark.parametrize("folder", SAVED, ids=lambda path: path.name)


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def row_of(turn):
    return source(turn).count("\n")


@each_release
def test_open_incidents_close_when_their_faults_end_and_only_new_faults_page(command, folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    cut, end = row_of(CHECKPOINTED), row_of(FAULTS.stop)
    last = {(it["key"], it["incident"]): it for it in lines("out.jsonl")}
    was_open = {name: it for name, it in last.items() if it["status"] != "closed"}
    Path("source.jsonl").write_text(source(TURNS))
    assert command(COMMAND).status == 0

    later = [it for it in lines("out.jsonl") if it["row"] >= cut]
    closed = {(it["key"], it["incident"]): it for it in later if it["status"] == "closed"}
    assert len(was_open) >= 6
    for name, before in was_open.items():
        assert closed[name]["start_row"] == before["start_row"]
        assert closed[name]["severity"] == before.get("severity", closed[name]["severity"])
    lasted = {
        (key, it["kind"])
        for (key, n), it in closed.items()
        if (key, n) in was_open and abs(it["end_row"] - end) < 9
    }
    assert {("h1", "stuck")} <= lasted
    assert folder.name == "0.1.0" or {("h0", "outlier"), ("h2", "missing")} <= lasted

    old_groups = {it["group"] for it in later if (it["key"], it["incident"]) in was_open}
    paged = {it["key"] for it in later if it["severity"] == "critical" and it["group"] not in old_groups}
    assert {"h3"} <= paged <= {"h0", "h3"}
    assert folder.name == "0.1.0" or paged == {"h3"}


@pytest.mark.parametrize("folder", SAVED[2:], ids=lambda path: path.name)
def test_undelivered_pages_are_sent_and_then_resolved(command, folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    Path("source.jsonl").write_text(source(FAULTS.stop + 100))
    paged = {it["group"] for it in lines("out.jsonl") if it["severity"] == "critical"}
    with Server() as server:
        assert command(f"{COMMAND} --notify {server.url}").status == 0
    assert paged
    assert {it["id"]: it["status"] for it in server.bodies} == dict.fromkeys(paged, "resolved")


@pytest.mark.parametrize("folder", SAVED[1:], ids=lambda path: path.name)
def test_a_saved_model_knows_at_once_when_a_key_is_silent_for_too_long(command, folder):
    later = source(TURNS).splitlines()[row_of(500) :]
    Path("live.jsonl").write_text("\n".join(later[:16] + [it for it in later[16:400] if '"h5"' not in it]))
    done = command(f"monitor live.jsonl --key host --time at --emit incidents --model {folder}/fleet.model")
    assert {it["key"] for it in done.lines if it["severity"] == "critical"} == {"h5"}
