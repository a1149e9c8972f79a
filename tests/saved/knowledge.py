"""Whether a model from an old file still knows what it knew, by measures that any good method meets."""

import numpy as np

from tests.conformance import cases
from tests.conformance.cases import flatten

# Where a method has changed since a folder was recorded, so that its answers on loading are only close:
# by how much they may differ on average, as a share of the recorded answers' mean size.
CHANGED: dict[tuple[str, str], float] = {("1", "SeriesDetector"): 0.2, ("0.2.0", "SeriesDetector"): 1e-6}
# The detectors now keep in single precision some of what these folders have in double.
DOUBLE = {"1", "0.2.0", "0.3.0"}


def assert_recorded_answers(case, model, events, recorded, folder):
    found = flatten([case.ask(model, x, y) for x, y in events[: len(recorded)]])
    if allowed := CHANGED.get((folder, case.name)):
        assert np.abs(found - recorded).mean() <= allowed * np.abs(recorded).mean()
    else:
        is_rounded = folder in DOUBLE and isinstance(case, cases.Detector)
        np.testing.assert_allclose(found, recorded, rtol=1e-9, atol=1e-6 if is_rounded else 1e-12)


def assert_as_accurate(case, model, events, recorded):
    """Let the model go on through the events. `recorded` are the answers that its own release gave."""
    if isinstance(case, cases.Detector):
        return _assert_finds_spikes(case, model, events)
    if isinstance(case, cases.Drift):
        return _assert_finds_a_shift(case, model, events)
    found = _answers(case, model, events)
    assert found.shape == recorded.shape
    if isinstance(case, cases.Regressor):
        truth = flatten([{y: 1.0} if isinstance(y, str) else y for _, y in events])
        assert _loss(found, truth) <= 1.15 * _loss(recorded, truth)
    else:  # there is no truth to compare with, so it must be far nearer than a model that starts afresh
        afresh = _answers(case, case.make(), events)
        assert np.abs(found - recorded).mean() < 0.4 * np.abs(afresh - recorded).mean()
    return None


def _answers(case, model, events):
    return np.nan_to_num(flatten(case.follow(model, events)))


def _loss(answers, truth):
    """The squared error, capped since one target in twenty is far off. For classes it is Brier's score."""
    errors = np.minimum((answers - truth) ** 2, 9)
    return errors[errors.reshape(len(truth), -1).max(axis=1) < 9].mean() + 9 * max(
        0, (errors == 9).mean() - 0.1
    )


def _assert_finds_spikes(case, model, events):
    """From the first event on, a spike of 30 deviations scores 1 or more, and few ordinary events do."""
    ordinary, spikes = [], []
    for x, y in events:
        spike = (x, y + 80) if case.supervised else (x | {"heat": x["heat"] + 420}, y)
        spikes.append(case.ask(model, *spike))
        ordinary.append(case.ask(model, x, y))
        case.learn(model, x, y)
    assert min(spikes) >= 1
    assert np.mean(np.array(ordinary) >= 1) <= 0.15  # a score of 1 is one in ten


def _assert_finds_a_shift(case, model, events):
    """Only a detector that remembers the old stream can tell that this one differs from it."""
    answers = case.follow(model, [({name: 2 * value for name, value in x.items()}, y) for x, y in events] * 4)
    assert any(answer["drift"] for answer in answers)
