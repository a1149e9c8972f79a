"""What the learners tell of the events that they distrusted, and of their predictions."""

import math

import numpy as np
import pytest
from river import preprocessing

from streamrobust import dumps
from tests.conformance.cases import each_case

weighing = each_case(lambda case: hasattr(case.make(), "weight_one"))
explaining = each_case(lambda case: hasattr(case.make(), "debug_one"))


@weighing
def test_the_weight_that_is_told_is_the_one_that_is_counted(case):
    model, events = case.trained(), case.events(600, seed=1)
    events[::10] = [(x, {"low": "high", "high": "low"}.get(y, y)) for x, y in events[::10]]
    before, weights = model.n_downweighted, []
    for x, y in events:
        saved = dumps(model) if not weights else None
        weights.append(model.weight_one(x, y))
        assert saved in (None, saved and dumps(model))
        case.learn(model, x, y)
    assert 15 < model.n_downweighted - before == pytest.approx(np.sum(np.array(weights) < 0.5), abs=2)
    assert model.n_learned == 1300
    assert math.isnan(model.weight_one(events[0][0], None))


@explaining
def test_a_clipped_field_and_each_fields_part_are_told(case):
    model, x = case.trained(), {"heat": 110.0, "load": -0.03, "rpm": 6000.0}
    parts = model.contributions_one(x)
    assert parts["heat"] > 5 * max(abs(parts["load"]), abs(parts["rpm"]))
    assert model.clipped_one(x) == {}
    assert 6000 < model.clipped_one(x | {"rpm": 20_000.0})["rpm"] < 20_000
    assert model.debug_one(x).splitlines()[1].split()[0] == "heat"


@each_case(lambda case: hasattr(case.make(), "predict_interval_one"))
def test_an_interval_comes_through_a_pipeline(case):
    model, (x, _) = case.trained(), case.events(1)[0]
    interval = (preprocessing.StatImputer() | model).predict_one(x, with_interval=True)
    assert (interval.lower, interval.upper) == model.predict_interval_one(x)
