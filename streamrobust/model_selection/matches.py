"""Matches between the leading model and each other one, on the latest events.

Losses are first bounded, so that an event on which both models fail decides nothing. Their paired differences
are then averaged by HOME within each class, over a few long blocks, so that a burst decides nothing either.
Short blocks of unbounded losses would not do: their median prefers an overconfident classifier even on clean
data, and outliers on one side move it by more than close rivals differ.
"""

import sys

from streamrobust.compiler.jit import Floats, compiled, kernel
from streamrobust.compiler.state import State, below, scratch, setting
from streamrobust.saving.versions import renamed

from ..core.algebra import add_scaled, copy, fill, multiply
from ..core.order import quantile
from ..core.reservoir import held
from ..core.risk import LEAST_PROBABILITY, Losses, log_loss, next_place, relative_loss, robust_mean
from ..core.schedule import Schedule, is_due

ROUNDS_PER_WINDOW = 32
MARGIN = 2.5  # times the contamination may be outliers, in a window that has caught several bursts
CAP = 2.5**2  # on a squared error, over the leader's largest that is surely clean: about 3 deviations
EM_STEPS = 20
_SMALLEST = sys.float_info.min


class Matches(State):
    """`losses` holds regressors' absolute errors, or the probabilities that classifiers gave the labels."""

    _migrations = (renamed({"due": "schedule.next"}),)

    classifier: bool = setting()
    contamination: float = setting()
    leader: int = below("candidates")
    schedule: Schedule
    losses: Losses
    latest: Floats = scratch("candidates")
    leaders: Floats = scratch("window")
    differences: Floats = scratch("window")
    rates: Floats = scratch("classes")
    next_rates: Floats = scratch("classes")


@compiled
def _log_losses_with_noise(state: Matches, probabilities: Floats, into: Floats) -> None:
    """Let each label also come at random, at the rate that suits this model best, found by EM.

    The true model then has the least loss whether or not labels are wrong. Flipping a share of two labels
    is drawing twice that share at random.
    """
    groups, rates, next_rates, count = state.losses.groups, state.rates, state.next_rates, len(into)
    noise = most = 2.0 * state.contamination
    fill(rates, 0.0)
    for i in range(count):
        rates[groups[i]] += most / count
    for _ in range(EM_STEPS):
        fill(next_rates, 0.0)
        found = 0.0
        for i in range(count):
            rate = rates[groups[i]]
            share = rate / (rate + (1.0 - noise) * probabilities[i] + LEAST_PROBABILITY) / count
            next_rates[groups[i]] += share
            found += share
        noise = min(found, most)
        copy(rates, next_rates)
        multiply(rates, noise / max(found, _SMALLEST))
    for i in range(count):
        into[i] = log_loss(rates[groups[i]] + (1.0 - noise) * probabilities[i])


@compiled
def _bounded_losses(state: Matches, model: int, unit: float, into: Floats) -> None:
    values = state.losses.values[model]
    if state.classifier:
        _log_losses_with_noise(state, values, into)
    else:
        for i in range(len(into)):
            into[i] = min(relative_loss(values[i], unit), CAP)


@compiled
def _winner(state: Matches) -> int:
    """Return the model that beats the leader by most, or the leader."""
    count = held(state.losses.reservoir)
    leaders, differences = state.leaders[:count], state.differences[:count]
    copy(leaders, state.losses.values[state.leader])
    unit = max(quantile(leaders, max(0.5, 1.0 - MARGIN * state.contamination)), _SMALLEST)
    _bounded_losses(state, state.leader, unit, leaders)
    least, winner = 0.0, state.leader
    for model in range(len(state.latest)):
        if model != state.leader:
            _bounded_losses(state, model, unit, differences)
            add_scaled(differences, leaders, -1.0)
            excess = robust_mean(state.losses, differences, count, True)
            if excess < least:
                least, winner = excess, model
    return winner


@kernel
def play(state: Matches, group: int) -> None:
    """Record the `latest` results, for an event of that class, and hold a round if one is due."""
    losses = state.losses
    place = next_place(losses, group)
    for model in range(len(state.latest)):
        losses.values[model, place] = state.latest[model]
    if is_due(state.schedule, losses.reservoir.seen):
        state.leader = _winner(state)
