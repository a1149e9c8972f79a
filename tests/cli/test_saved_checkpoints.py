"""Checkpoints and models of every release resume to the results that were recorded with them."""

import json
import shutil
from pathlib import Path

import pytest

import streamrobust

SAVED = Path(__file__).parents[1] / "saved" / "checkpoints"
CASES = [
    pytest.param(path.parent, name, line, id=f"{path.parent.name}-{name}")
    for path in sorted(SAVED.glob("*/commands.json"))
    for name, line in json.loads(path.read_text()).items()
]


def read(path):
    """Allow for the last digits, in which the logarithms of two systems may differ."""
    return [
        json.loads(line, parse_float=lambda text: pytest.approx(float(text)))
        for line in path.read_text().splitlines()
    ]


def test_this_release_has_its_checkpoints():
    assert (SAVED / streamrobust.__version__ / "commands.json").exists()


@pytest.mark.parametrize(("folder", "name", "line"), CASES)
def test_a_saved_checkpoint_resumes_to_the_recorded_results(command, folder, name, line):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    done = command(line)
    assert done.status == 0, done.err
    assert "Rows: 80 in" in done.err
    found = [json.loads(line) for line in Path(f"{name}.jsonl").read_text().splitlines()]
    assert found == read(folder / f"{name}.jsonl")
    assert found[-1]["row"] >= 220
