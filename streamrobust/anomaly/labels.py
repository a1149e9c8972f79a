"""Calibration for labels: the chance that a good example of a class gets so low a probability for it.

Each class has a fading histogram of the probabilities that the model gave it, whatever the label was.
Weighted by those probabilities, it is the law of the class's good examples, and wrong labels cannot distort
it. Labels only say how far to temper a model that is too sure of itself: a wrong label is as likely at any
probability, while a model's own mistakes thin out.
"""

import math

from streamrobust.compiler.jit import Column, Floats, Ints, Matrix, Table, compiled, inline, kernel
from streamrobust.compiler.state import State, array, scratch, setting

from ..core.algebra import dot, multiply
from ..core.calibration import MEMORY

PER_UNIT = 20.0  # A unit of asinh(log-odds / 2) has this many bins, so they are finest near even odds.
EVEN, BINS = 132, 192  # The first `EVEN` bins lie below even odds.
LEAST_PROBABILITY, MOST_PROBABILITY = 1e-300, 1.0 - 1e-8
WARM_UP, LONGEST_INTERVAL = 64, 512  # The first fit, and each later one, waits this many events.
POWERS = 8  # Long odds against a class are raised to a power of 1/8, 2/8, … or 1.
POWER_PENALTY = 0.25  # Each step costs this much log-likelihood, so little evidence means little trust.
FIRST_WRONG_RATE, RATE_STEPS = 0.01, 12  # Expectation-maximisation starts here and takes so many steps.


class Labels(State):
    """Built as `Labels(contamination=...)`, the largest share of wrong labels."""

    contamination: float = setting()
    seen: int
    fitted: int  # This was `seen` at the last fit.
    examples: Ints = array("classes")
    given: Matrix = array("classes", BINS)
    offered: Floats = array(EVEN)  # This is the sum of all the classes' histograms.
    taken: Floats = array(EVEN)  # This is the part of it in which the class was the label.
    power: float = 1.0
    trusted: Floats = array(BINS)  # These are the bins' probabilities, tempered.
    probabilities: Floats = scratch("classes")  # These are of the event at hand.


@inline
def _log_odds(probability: float) -> float:
    bounded = min(probability, MOST_PROBABILITY) if probability > LEAST_PROBABILITY else LEAST_PROBABILITY
    return math.log(bounded / (1.0 - bounded))


@inline
def _bin(log_odds: float) -> int:
    return min(int(EVEN + PER_UNIT * math.asinh(0.5 * log_odds)), BINS - 1)


@compiled
def _tempered(log_odds: float, power: float) -> float:
    """Return a probability, after a Box–Cox transform of any odds against."""
    against = ((1.0 - log_odds) ** power - 1.0) / power if log_odds < 0.0 else -log_odds
    return 1.0 / (1.0 + math.exp(min(against, 690.0)))


@compiled
def _judge(labels: Labels, label: int, learn: bool) -> float:
    """Score the `probabilities` with a label, which is −1 if it has no index, and learn them if asked."""
    score = 0.0
    if labels.fitted and label >= 0 and labels.examples[label]:
        log_odds, given = _log_odds(labels.probabilities[label]), labels.given[label]
        own = _tempered(log_odds, labels.power)
        as_low = dot(given[: _bin(log_odds) + 1], labels.trusted)
        score = max(0.0, math.log10(dot(given, labels.trusted) + own) - math.log10(as_low + own))
    elif labels.fitted:  # a class that has not come in so many events
        score = math.log10(labels.seen + 1.0)
    if learn:
        _learn(labels, label)
    return score


@inline
def _learn(labels: Labels, label: int) -> None:
    for c in range(len(labels.examples)):
        if labels.examples[c]:  # the model has had a chance to learn it
            index = _bin(_log_odds(labels.probabilities[c]))
            labels.given[c, index] += 1.0
            if index < EVEN:
                labels.offered[index] += 1.0
                labels.taken[index] += int(c == label)
    labels.examples[label] += 1
    labels.seen += 1
    if labels.seen - labels.fitted >= min(max(WARM_UP, labels.fitted // 8), LONGEST_INTERVAL):
        _fit(labels)


@compiled
def _fit(labels: Labels) -> None:
    best = -math.inf
    for step in range(1, POWERS + 1):
        _trust(labels, step / POWERS)
        likelihood = _log_likelihood(labels) - POWER_PENALTY * step
        if likelihood > best:
            best, labels.power = likelihood, step / POWERS
    _trust(labels, labels.power)
    fading = math.exp((labels.fitted - labels.seen) / min(MEMORY, 0.5 * labels.seen))
    multiply(labels.offered, fading)
    multiply(labels.taken, fading)
    for c in range(len(labels.given)):
        multiply(labels.given[c], fading)
    labels.fitted = labels.seen


@compiled
def _trust(labels: Labels, power: float) -> None:
    for index in range(BINS):
        labels.trusted[index] = _tempered(2.0 * math.sinh((index + 0.5 - EVEN) / PER_UNIT), power)


@inline
def _log_likelihood(labels: Labels) -> float:
    """Return that of the labels under `trusted`, at the rate of wrong labels that suits it best."""
    offered, taken, trusted, rate = labels.offered, labels.taken, labels.trusted, FIRST_WRONG_RATE
    others = -1
    for c in range(len(labels.examples)):
        others += int(labels.examples[c] > 0)
    most = labels.contamination / max(others, 1)
    for _ in range(RATE_STEPS):
        wrong, chances = 0.0, 1.0
        for index in range(EVEN):
            wrong += taken[index] * rate / (rate + (1.0 - rate) * trusted[index])
            chances += offered[index]
        rate = min(wrong / chances, most)
    likelihood = 0.0
    for index in range(EVEN):
        chance = rate + (1.0 - rate) * trusted[index]
        likelihood += taken[index] * math.log(chance) + (offered[index] - taken[index]) * math.log1p(-chance)
    return likelihood


@kernel
def judge_one(labels: Labels, label: int, learn: bool) -> float:
    return _judge(labels, label, learn)


@kernel
def judge_many(
    labels: Labels, probabilities: Table, indices: Column, weights: Column, scores: Floats
) -> None:
    """Score each row, then learn it if its weight is above 0. A missing label's index is NaN."""
    for i in range(len(indices)):
        for c in range(len(labels.probabilities)):
            labels.probabilities[c] = probabilities[i, c]
        scores[i] = 0.0 if math.isnan(indices[i]) else _judge(labels, int(indices[i]), weights[i] > 0.0)
