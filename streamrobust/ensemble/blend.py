"""Stacking (Wolpert 1992): the shares in which the trees and the levels correct the linear learner.

They are a Bayesian regression, with forgetting, on each event's terms from before it was learned. So trees
count only as far as they have helped on new events, and the later ones, which overfit, can count for less.
"""

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from ..core.algebra import add_scaled, cholesky, clear, copy, dot, fill, multiply, solve_factored
from .levels import KINDS

CONSTANT, LINEAR, EARLY, MIDDLE, LATE, LEVELS = range(6)
TERMS = LEVELS + KINDS
BATCH = 8  # events between solves
MEMORY, SHORTEST_MEMORY = 2000.0, 100.0  # events
TREE_SHARE = 0.5  # the prior's mean for trees; for the other terms it is 0
TREE_PRIOR, OTHER_PRIOR = 4.0, 20.0  # its precisions


class Blend(State):
    shares: Floats = array(TERMS)
    information: Matrix = array(TERMS, TERMS)
    evidence: Floats = array(TERMS)
    seen: int
    terms: Matrix = scratch("classes", TERMS)
    centred: Floats = scratch(TERMS)
    mean: Floats = scratch(TERMS)
    factor: Matrix = scratch(TERMS, TERMS)


@inline
def add_evidence(blend: Blend, terms: Floats, gradient: float, curvature: float) -> None:
    """Add an event's loss, as its quadratic form around the present shares."""
    add_scaled(blend.evidence, terms, gradient + curvature * dot(terms, blend.shares))
    for j in range(TERMS):
        add_scaled(blend.information[j], terms, curvature * terms[j])


@compiled
def add_label(blend: Blend, chances: Floats, label: int, weight: float) -> None:
    """The same for the log loss, whose curvature is the covariance of the terms over the classes."""
    fill(blend.mean, 0.0)
    for k in range(len(chances)):
        add_scaled(blend.mean, blend.terms[k], chances[k])
    for k in range(len(chances)):
        copy(blend.centred, blend.terms[k])
        add_scaled(blend.centred, blend.mean, -1.0)
        add_evidence(blend, blend.centred, weight if k == label else 0.0, weight * chances[k])


@compiled
def forget_blend(blend: Blend) -> None:
    blend.seen = 0
    fill(blend.evidence, 0.0)
    clear(blend.information)


@compiled
def update_shares(blend: Blend) -> None:
    blend.seen += 1
    if blend.seen % BATCH:
        return
    kept = 1.0 - BATCH / min(MEMORY, SHORTEST_MEMORY + 0.5 * blend.seen)
    multiply(blend.evidence, kept)
    for j in range(TERMS):
        multiply(blend.information[j], kept)
        copy(blend.factor[j], blend.information[j])
        prior = TREE_PRIOR if EARLY <= j <= LATE else OTHER_PRIOR
        blend.factor[j, j] += prior
        blend.shares[j] = blend.evidence[j] + (prior * TREE_SHARE if EARLY <= j <= LATE else 0.0)
    cholesky(blend.factor)
    solve_factored(blend.factor, blend.shares)
