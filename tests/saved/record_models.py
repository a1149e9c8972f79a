"""Saves every estimator, with the answers that it goes on to give: `python -m tests.saved.record_models`.

Run it once for each new format version. The files of a released version never change.
"""

import json
from pathlib import Path

from streamrobust import save
from streamrobust.saving.envelope import FORMAT_VERSION
from tests.conformance.cases import CASES, flatten

MODELS = Path(__file__).parent / "models"


def record(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for case in CASES:
        model, events = case.trained(1200), case.events(100, seed=1)
        save(model, folder / f"{case.name}.model")
        sequel = {"events": events, "answers": flatten(case.follow(model, events)).tolist()}
        (folder / f"{case.name}.json").write_text(json.dumps(sequel) + "\n")


if __name__ == "__main__":
    record(MODELS / str(FORMAT_VERSION))
