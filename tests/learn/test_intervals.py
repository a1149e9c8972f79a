"""Intervals hold what they claim when the model is stale."""

import numpy as np
import pytest

import streamrobust
from streamrobust.learn.intervals import REACH, SAMPLED, Margin, Sample
from streamrobust.monitor import Learner, Predictor
from streamrobust.pipeline.read.cells import Labels
from tests.learn.test_learner import with_late_labels
from tests.streaming import as_batches, feed


def wandering(rows, memory=0.98, seed=0):
    """A target whose error lasts some 50 events, so that the next one is far easier than a later one."""
    rng, level = np.random.default_rng(seed), np.zeros(rows)
    for row, step in enumerate(rng.normal(size=rows - 1), 1):
        level[row] = memory * level[row - 1] + step
    x = rng.normal(size=rows)
    return {"x": x, "y": 100 + 10 * x + level}


def held(lines, targets):
    return np.mean([line["lower"] <= y <= line["upper"] for line, y in zip(lines, targets, strict=True)])


@pytest.mark.parametrize("learner", ["linear", "boosted"])
@pytest.mark.parametrize("prompt", [0, 500])
def test_late_labels_are_covered_even_if_the_first_were_prompt(learner, prompt):
    columns = wandering(6000)
    late = with_late_labels({name: it[prompt:] for name, it in columns.items()}, "y", 24)
    rows = {name: [*columns.get(name, [None] * prompt)[:prompt], *late[name]] for name in late}
    lines, _ = feed(model := Learner(target="y", id="id", learner=learner, coverage=0.9), as_batches(rows))
    assert 0.86 < held(lines[2000:], columns["y"][2000:]) < 0.94
    assert model.model().models[""].horizon == (0 if prompt else 24)
    (reported,) = [line for line in model.summary() if line.startswith("Coverage: ")]
    assert 85 < float(reported[10:14]) < 93


@pytest.mark.parametrize("learner", ["linear", "boosted"])
@pytest.mark.parametrize("memory", [0, 0.98])
def test_a_saved_model_covers_what_comes_and_ignores_gross_errors(learner, memory):
    columns = wandering(8000, memory)
    past, future = ({name: it[part].copy() for name, it in columns.items()} for part in np.s_[:4000, 4000:])
    past["y"][::20] = -9999
    feed(model := Learner(target="y", learner=learner), as_batches(past))
    saved = streamrobust.loads(streamrobust.dumps(model.model()))
    lines, _ = feed(Predictor(saved, coverage=0.9), as_batches({"x": future["x"]}))
    assert 0.85 < held(lines, future["y"]) < 0.96


def test_a_margin_moves_no_bound_of_an_amount_below_zero():
    margin, answer = Margin(0.9), np.array([2.0, 1.0, 3.0, np.nan, np.nan])
    margin.fit(np.arange(99.0), np.tile([40.0, 58.0], (99, 1)))
    margin.widen(answer)
    assert answer[3:].tolist() == [0, 3 + 36]  # The 90th of the 99 scores is that of the targets 4 and 94.


def test_the_sample_spans_its_reach_however_it_is_fed():
    targets, samples = np.arange(30_000.0), [Sample(), Sample()]
    for sample, pieces in zip(samples, (1, 77), strict=True):
        for piece in np.array_split(targets, pieces):
            sample.add(("x",), piece[:, None], piece, Labels.none(), np.arange(len(piece)))
    assert samples[0].values[:, 0].tolist() == samples[1].targets.tolist()
    assert len(set(samples[0].targets)) == SAMPLED
    assert 30_000 - samples[0].targets.mean() == pytest.approx(REACH / 2, rel=0.15)
