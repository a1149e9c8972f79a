"""The trees' parts against slow, plain versions. Called from here they run as Python."""

import itertools

import numpy as np
import pytest

from streamrobust.core.random import seeded
from streamrobust.ensemble import BoostedRegressor, bins, blend, splits, trees
from streamrobust.ensemble.categories import as_number_or_code


def with_fields(state, count=1):
    state.resize("fields", count)
    state.resize("classes", 1)
    return state


def test_bins_are_quantiles_and_common_categories():
    numbers = np.random.default_rng(0).lognormal(size=400)
    a, b, rare = (as_number_or_code(text, "x") for text in ("a", "b", "rare"))
    found = with_fields(bins.Bins())
    bins.measure_bins(found, 0, np.r_[numbers, [a] * 9, [b] * 9, rare], 10)
    places = [bins.bin_of(found, 0, value) for value in np.sort(numbers)]
    assert places == np.repeat(np.arange(1, 9), 50).tolist()
    assert sorted(bins.bin_of(found, 0, code) for code in (a, b)) == [9, 10]
    assert [bins.bin_of(found, 0, value) for value in (rare, np.nan, -1e300, 1e300)] == [0, 0, 1, 8]


@pytest.mark.parametrize("numeric", [0, 6])
def test_a_split_has_the_greatest_gain(numeric):
    rng = np.random.default_rng(numeric)
    column = rng.integers(1, 7, 300).astype(np.uint8)
    gradients = (rng.normal(size=300) + rng.normal(size=7)[column]).astype(np.float32)
    tree, splitter = with_fields(trees.Trees()), with_fields(splits.Splitter(300))
    tree.bins.numeric[0], tree.bins.used[0] = numeric, 6
    splitter.slopes[:, 0], splitter.slopes[:, 1], splitter.nodes[:] = gradients, 1, 1
    splits.split_level(splitter, tree, 0, column[None], np.arange(300), 1.0, seeded(0))

    def gain(right):
        sides = gradients[np.isin(column, right)], gradients[~np.isin(column, right)]
        return sum(it.sum() ** 2 / (len(it) + 1) for it in sides) - gradients.sum() ** 2 / 301

    subsets = (it for size in range(1, 6) for it in itertools.combinations(range(1, 7), size))
    best = max(map(gain, [range(cut, 7) for cut in range(2, 7)] if numeric else subsets))
    chosen = [index for index in range(1, 7) if trees.child(tree, 0, 1, index) == 3]
    assert (gain(chosen), splitter.gains[0]) == pytest.approx((best, best), rel=1e-4)


def test_the_leaves_are_those_of_a_plain_descent():
    X, model = np.random.default_rng(0).normal(size=(400, 3)), BoostedRegressor(seed=0)
    model.learn_many(X, X[:, 0] * X[:, 1])
    model.predict_one(dict(enumerate(X[0])))
    grown, wanted = model._state.trees, []
    for tree in range(grown.count):
        node = 1
        while node < trees.LEAVES:
            field = grown.field[tree, node]
            index = 1 + np.searchsorted(grown.bins.edges[field], X[0, field])
            node = 2 * node + int(np.unpackbits(grown.right[tree, node], bitorder="little")[index])
        wanted.append(node - trees.LEAVES)
    assert model._state.leaves.tolist() == wanted


def test_the_shares_are_a_bayesian_regression():
    rng, state = np.random.default_rng(0), blend.Blend(seen=blend.BATCH - 1)
    terms, y = rng.normal(size=(50, blend.TERMS)), rng.normal(size=50)
    for row, target in zip(terms, y, strict=True):
        blend.add_evidence(state, row, target, 1.0)
    blend.update_shares(state)
    is_tree, kept = np.isin(np.arange(blend.TERMS), [2, 3, 4]), 1 - 8 / 104
    prior = np.where(is_tree, 4.0, 20.0)
    wanted = np.linalg.solve(kept * terms.T @ terms + np.diag(prior), kept * terms.T @ y + 2 * is_tree)
    assert state.shares == pytest.approx(wanted)
