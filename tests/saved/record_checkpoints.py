"""Record this release's checkpoints: `python tests/saved/record_checkpoints.py`.

Each run is checkpointed part of the way through its source, and keeps the output of an unbroken run.
The folder of a version that has been released is never written again.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import streamrobust

ROWS, CHECKPOINTED = 300, 220
RUNS = {
    "scores": "monitor source.jsonl --key pump --time at --fields load,heat --emit all",
    "incidents": "monitor source.jsonl --key pump --fields load,heat --emit incidents",
    "regression": "learn source.jsonl --target wear --id id --ignore at,worn --save wear.model",
    "classification": "learn source.jsonl --target worn --ignore at,id,wear --save worn.model",
    "boosted": "learn source.jsonl --target wear --id id --ignore at,worn --learner boosted",
    "intervals": "monitor source.jsonl --time at --every 20m --fields heat --emit all --save fleet.model",
    "wear": "predict source.jsonl --model wear.model",
    "worn": "predict source.jsonl --model worn.model",
}


def source_lines():
    """Readings with a spike just before the checkpoint, and some labels that come a few rows late."""
    rng, wear = random.Random(0), []
    for row in range(ROWS):
        load = round(rng.gauss(50, 10), 1)
        heat = round(load + rng.gauss(20, 1) + 100 * (row == CHECKPOINTED - 2), 1)
        event = {"id": row, "at": 1_700_000_000 + 600 * row, "pump": "ab"[row % 10 == 3], "load": load}
        wear.append(round(heat / 2, 1))
        label = {"id": row - 5, "wear": wear[-6]} if row % 2 and row >= 5 else {}
        yield json.dumps(event | {"heat": heat, "worn": load > 55} | label) + "\n"


def record(folder):
    def command(line):
        subprocess.run([sys.executable, "-m", "streamrobust", *line.split()], cwd=folder, check=True)

    lines, commands = list(source_lines()), {}
    for name, line in RUNS.items():
        commands[name] = f"{line} --out {name}.jsonl --state {name}"
        (folder / "source.jsonl").write_text("".join(lines[:CHECKPOINTED]))
        command(commands[name])
        (folder / name / "lock").unlink(missing_ok=True)
        (folder / "source.jsonl").write_text("".join(lines))
        command(f"{line} --out {name}.whole.jsonl")
    (folder / "commands.json").write_text(json.dumps(commands, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:  # a checkpoint holds its source's whole path
        record(Path(scratch))
        shutil.copytree(scratch, Path(__file__).parent / "checkpoints" / streamrobust.__version__)
