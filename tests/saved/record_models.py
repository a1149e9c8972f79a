"""Saves every estimator, with the answers that it goes on to give: `python -m tests.saved.record_models`.

Run it once for each release. The files of a released version never change.
"""

import json
import lzma
import pickle
from pathlib import Path

from streamrobust import __version__, save
from tests.conformance.cases import CASES, flatten

MODELS = Path(__file__).parent / "models"
PICKLES = Path(__file__).parent / "pickles"


def record(folder):
    folder.mkdir(parents=True, exist_ok=True)
    on_loading, pickles = {}, {}
    for case in CASES:
        model, events = case.trained(1200), case.events(100, seed=1)
        save(model, folder / f"{case.name}.model")
        pickles[case.name] = pickle.dumps(model)
        on_loading[case.name] = flatten([case.ask(model, x, y) for x, y in events[:20]]).tolist()
        sequel = {"events": events, "answers": flatten(case.follow(model, events)).tolist()}
        (folder / f"{case.name}.json").write_text(json.dumps(sequel) + "\n")
    (folder / "on_loading.json").write_text(json.dumps(on_loading) + "\n")
    (PICKLES / f"{folder.name}.pickles.xz").write_bytes(lzma.compress(pickle.dumps(pickles)))


if __name__ == "__main__":
    record(MODELS / __version__)
