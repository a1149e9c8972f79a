"""A model of any release gives its recorded answers on loading, and is as accurate afterwards."""

import json

import numpy as np
import pytest

from streamrobust import __version__, load
from tests.conformance.cases import CASES
from tests.saved.knowledge import assert_as_accurate, assert_recorded_answers
from tests.saved.record_models import MODELS

each_file = pytest.mark.parametrize(
    "path", sorted(MODELS.glob("*/*.model")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)


def recorded(path):
    """Return a file's case, the events that follow it, and their answers without learning and with it."""
    (case,) = (case for case in CASES if case.name == path.stem)
    sequel = json.loads(path.with_suffix(".json").read_text())
    on_loading = json.loads(path.with_name("on_loading.json").read_text())[case.name]
    return case, sequel["events"], np.array(on_loading), np.array(sequel["answers"])


def test_this_release_has_its_files():
    assert (MODELS / __version__ / "on_loading.json").exists()


@each_file
def test_a_saved_model_gives_its_recorded_answers_on_loading(path):
    case, events, on_loading, _ = recorded(path)
    assert_recorded_answers(case, load(path), events, on_loading, path.parent.name)


@each_file
def test_a_saved_model_is_as_accurate_afterwards(path):
    case, events, _, afterwards = recorded(path)
    assert_as_accurate(case, load(path), events, afterwards)


@each_file
def test_a_model_that_has_forgotten_is_caught(path):
    case, events, _, afterwards = recorded(path)
    with pytest.raises(AssertionError):
        assert_as_accurate(case, case.make(), events, afterwards)


def test_a_model_that_keeps_its_answers_but_not_its_evidence_is_caught():
    case, events, on_loading, afterwards = recorded(path := MODELS / "1" / "MedianOfMeans.model")
    model = case.make()
    model.update(load(path).get())
    assert_recorded_answers(case, model, events, on_loading, "1")
    with pytest.raises(AssertionError):
        assert_as_accurate(case, model, events, afterwards)


@pytest.mark.parametrize("release", ["1", "0.2.0"])
@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("HuberOfMeans", {"estimate": "typical"}),
        ("RobustRegressor", {"estimate": "typical", "follow_bursts": False}),
        ("BoostedRegressor", {"estimate": "typical", "follow_bursts": False}),
        ("RobustClassifier", {"denoise": True}),
        ("BoostedClassifier", {"denoise": True}),
    ],
)
def test_a_saved_model_keeps_the_meaning_that_it_was_trained_with(release, name, meaning):
    path = MODELS / ("0.2.0" if "Boosted" in name else release) / f"{name}.model"
    assert load(path).clone()._get_params().items() >= meaning.items()
