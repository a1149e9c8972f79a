"""Checkpoints and models of every release resume, and go on as accurately as that release did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import streamrobust
from streamrobust.monitor.scoring.detectors import Detectors
from streamrobust.saving.estimators import Saved
from tests.saved.record_checkpoints import CHECKPOINTED, ROWS

SAVED = Path(__file__).parents[1] / "saved" / "checkpoints"
CASES = [
    pytest.param(path.parent, name, line, id=f"{path.parent.name}-{name}")
    for path in sorted(SAVED.glob("*/commands.json"))
    for name, line in json.loads(path.read_text()).items()
]


SPIKE = CHECKPOINTED + 2  # too soon after the checkpoint for a model that starts afresh


def read(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def add_spike():
    lines = Path("source.jsonl").read_text().splitlines(keepends=True)
    lines[SPIKE] = json.dumps(json.loads(lines[SPIKE]) | {"heat": 900.0}) + "\n"
    Path("source.jsonl").write_text("".join(lines))


def loss(lines):
    """Return the mean squared error of the predicted wear, or of the probability of being worn."""
    source, errors = read("source.jsonl"), []
    for line in lines:
        event = source[line["row"]]
        if "probability" in line:
            errors.append((line["prediction"] == json.dumps(event["worn"])) - line["probability"])
        else:
            errors.append(line["prediction"] - event["heat"] / 2)
    return np.mean(np.square(errors))


def assert_goes_on(found, recorded):
    """Earlier lines stay as they are. Later ones may have new columns, and other values that are as good."""
    kept = sum(line["row"] < CHECKPOINTED for line in recorded)
    assert [line["row"] for line in found[:kept]] == [line["row"] for line in recorded[:kept]]
    found, recorded = found[kept:], recorded[kept:]
    if "incident" in recorded[0]:  # the one that was open at the checkpoint closes
        (closed,), (expected,) = [line for line in found if line["status"] == "closed"], recorded
        assert closed.keys() >= expected.keys()
        for name in ("key", "incident", "start_row", "peak_score"):
            assert closed[name] == pytest.approx(expected[name])
        assert closed["fields"][0]["field"] == expected["fields"][0]["field"]
        return
    for line, expected in zip(found, recorded, strict=True):
        assert line.keys() >= expected.keys() - {"fields"}  # which only alerts have
        assert all(line[name] == expected[name] for name in expected.keys() & {"row", "key", "time", "id"})
    if "alert" in recorded[0]:
        alerts = [line["row"] for line in found if line["alert"]]
        assert SPIKE in alerts
        assert len(alerts) <= 4 + sum(line["alert"] for line in recorded)
    else:
        assert loss(found) <= 1.25 * loss(recorded) + 0.005


def test_this_release_has_its_checkpoints():
    assert (SAVED / streamrobust.__version__ / "commands.json").exists()


def resume(command, folder, name, line):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    if name == "scores":
        add_spike()
    done = command(line)
    assert done.status == 0, done.err
    assert f"Rows: {ROWS - CHECKPOINTED} in" in done.err
    unbroken = f"{name}.jsonl" if folder.name == "0.1.0" else f"{name}.whole.jsonl"
    return read(f"{name}.jsonl"), read(folder / unbroken)


@pytest.mark.parametrize(("folder", "name", "line"), CASES)
def test_a_saved_checkpoint_resumes_with_what_it_had_learned(command, folder, name, line):
    found, recorded = resume(command, folder, name, line)
    if name != "intervals":
        assert_goes_on(found, recorded)
        return
    assert [line["time"] for line in found] == [line["time"] for line in recorded]
    assert np.mean([line["score"] > 0 for line in found[-30:]]) > 0.5  # new models would still be warming up
    assert streamrobust.load(folder / "fleet.model").models


@pytest.mark.parametrize(
    ("folder", "name", "line"), [case for case in CASES if case.values[1] in ("scores", "regression")]
)
def test_a_checkpoint_whose_models_forget_is_caught(command, folder, name, line, monkeypatch):
    monkeypatch.setattr(Saved, "_rebuild", classmethod(lambda kind, _, given, saved: kind(**given)))
    monkeypatch.setattr(Detectors, "restore", lambda self, saved: None)
    found, recorded = resume(command, folder, name, line)
    with pytest.raises(AssertionError):
        assert_goes_on(found, recorded)


@pytest.mark.parametrize(
    ("folder", "name", "line"),
    [it for it in CASES if it.values[1] in ("regression", "classification") and it.values[0].name < "0.3"],
)
@pytest.mark.parametrize("flag", ["", "--estimate typical"])
def test_a_learner_keeps_the_meaning_that_it_was_trained_with(command, folder, name, line, flag):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    assert "estimate was 'typical' and is now 'mean'" in command(f"{line} --estimate mean").err
    for _ in range(2):
        assert command(f"{line} {flag}").status == 0
        (model,) = streamrobust.load("wear.model" if name == "regression" else "worn.model").models.values()
        assert model.estimate == "typical" if name == "regression" else model.denoise
        with Path("source.jsonl").open("a") as source:
            print(json.dumps(read("source.jsonl")[-1] | {"id": "last"}), file=source)


def test_keys_that_join_an_old_run_get_its_meaning_and_held_labels_find_their_events(command):
    """The run stopped while its first targets had yet to show the task."""
    shutil.copytree(SAVED.parent / "trial-0.2.0", ".", dirs_exist_ok=True)
    with Path("source.jsonl").open("a") as source:
        for id in range(6, 40):
            print(
                json.dumps({"id": id, "city": "new", "km": id}),
                json.dumps({"id": id - 2, "fare": 2.5 * id - 5}),
                sep="\n",
                file=source,
            )
    done = command("learn source.jsonl --target fare --key city --id id --state state --save model")
    models = streamrobust.load("model").models
    assert {key: (it.estimate, it.n_learned) for key, it in models.items()} == {
        "old": ("typical", 6),
        "new": ("typical", 32),
    }
    assert [line["id"] for line in done.lines] == list(map(str, range(40)))


def test_events_that_waited_in_an_old_run_get_labels_from_a_second_file(command):
    shutil.copytree(SAVED / "0.2.0", ".", dirs_exist_ok=True)
    rows = read("source.jsonl")
    Path("source.jsonl").write_text("".join(Path("source.jsonl").read_text().splitlines(True)[:CHECKPOINTED]))
    waiting = {row["id"] for row in rows[:CHECKPOINTED]} - {
        it["id"] for it in rows[:CHECKPOINTED] if it.get("wear")
    }
    Path("labels.csv").write_text("id,wear\n" + "".join(f"{id},35\n" for id in waiting))
    done = command(json.loads(Path("commands.json").read_text())["regression"] + " --labels labels.csv")
    assert waiting
    assert "Events: 0 still wait" in done.err
