"""The selection of blocks and the steps of the descents, against plain NumPy."""

import itertools
from typing import get_args

import numpy as np
import pytest
from scipy import integrate, optimize, special

from streamrobust.batch import robust_risk
from streamrobust.batch.arrays import new_selection, select_rows
from streamrobust.batch.linear import _whiten, descend
from streamrobust.batch.network import backward, forward
from streamrobust.core.descent import Descent
from streamrobust.core.fourier import Fourier, embed
from streamrobust.core.losses import LOSSES, ClassLoss
from streamrobust.core.random import seeded
from streamrobust.core.selection import AGGREGATORS, derivatives


def bump(x):
    return np.exp(-4 / (1 - 4 * x * x))


def smooth(function, x):
    """Convolve with the bump of §6.2.1."""
    kinks = [k for k in (x - 1.5, x + 1.5) if abs(k) < 0.5] or None
    total = integrate.quad(lambda u: function(x - u) * bump(u), -0.5, 0.5, points=kinks)[0]
    return total / integrate.quad(bump, -0.5, 0.5)[0]


def huber_root(means, window):
    return optimize.brentq(lambda z: np.clip((means - z) / window, -1, 1).sum(), means.min(), means.max())


def plain_losses(loss, scores, targets):
    if loss in ("squared", "absolute"):
        return np.abs(scores[:, 0] - targets) ** (2 if loss == "squared" else 1)
    own = np.arange(scores.shape[1]) == targets[:, None]
    if loss == "logistic":
        return special.logsumexp(scores, axis=1) - scores[own]
    return np.maximum(0, (loss == "hinge") + np.where(own, -np.inf, scores).max(axis=1) - scores[own])


def numeric_gradient(function, at):
    return optimize.approx_fprime(at.ravel(), lambda flat: function(flat.reshape(at.shape))).reshape(at.shape)


def selected(aggregator, losses, groups=None, **settings):
    """Return the risk, the rows' weights and the six blocks of the last group."""
    groups = np.zeros(len(losses)) if groups is None else groups
    selection = new_selection(groups, 6, 0, aggregator=AGGREGATORS[aggregator], **settings)
    return select_rows(selection, losses), selection.weights, selection.order.reshape(6, -1)


@pytest.mark.parametrize("x", [-3, -1.7, 0.4, 1.1, 1.5, 1.93, 2.5])
def test_smoothed_huber_function(x):
    expected = smooth(lambda u: np.clip(u, -1.5, 1.5), x), smooth(lambda u: abs(u) <= 1.5, x)
    assert derivatives(AGGREGATORS["smooth-huber"], x) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_selected_blocks(seed):
    losses = np.random.default_rng(seed).pareto(2, 24)
    risk, weights, blocks = selected("median", losses)
    means = losses[blocks].mean(axis=1)
    assert sorted(blocks.ravel()) == list(range(24))
    assert risk == pytest.approx(np.sort(means)[2])
    np.testing.assert_allclose(weights, np.isin(np.arange(24), blocks[np.argsort(means)[2]]) / 4)

    mad = np.median(np.abs(means - np.median(means))) / special.ndtri(0.75)
    for delta, window in ((1.6, 0.8), (0.0, mad)):
        risk, weights, _ = selected("huber", losses, delta=delta)
        inside = np.isin(np.arange(24), blocks[np.abs(means - risk) <= window])
        assert risk == pytest.approx(huber_root(means, window))
        np.testing.assert_allclose(weights, inside / inside.sum())

    risk, weights, _ = selected("smooth-huber", losses, delta=0.6)
    pulls = [smooth(lambda u: np.clip(u, -1.5, 1.5), gap) for gap in (means - risk) / 0.3]
    bends = np.array([smooth(lambda u: abs(u) <= 1.5, gap) for gap in (means - risk) / 0.3])
    assert sum(pulls) == pytest.approx(0, abs=1e-3)
    np.testing.assert_allclose(weights[blocks].sum(axis=1), bends / bends.sum(), atol=1e-4)


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_a_rare_class_keeps_its_share(aggregator):
    rare = np.arange(120) % 20 == 0
    risk, weights, _ = selected(aggregator, np.where(rare, 50.0, 0.0), rare)
    assert (risk, weights[rare].sum(), weights.sum()) == pytest.approx((2.5, 0.05, 1))


def test_algorithm_2_reaches_the_estimate_over_all_blocks():
    losses = np.random.default_rng(0).pareto(1, 15)
    exact = huber_root(np.mean(list(itertools.combinations(losses, 3)), axis=1), 2 / np.sqrt(3))

    def worst_error(permutations):
        options = {"n_blocks": 5, "delta": 2, "n_permutations": permutations}
        return max(abs(robust_risk(losses, random_state=seed, **options) / exact - 1) for seed in range(10))

    assert worst_error(5000) < 0.02 < 0.1 < worst_error(0)


@pytest.mark.parametrize(
    ("loss", "classes"), [("squared", 1), ("absolute", 1), *itertools.product(get_args(ClassLoss), (2, 4))]
)
def test_a_step_follows_the_whitened_gradient_of_the_median_block(loss, classes):
    rng = np.random.default_rng(1)
    inputs = np.column_stack([np.ones(60), rng.normal(size=(60, 10)).cumsum(axis=1)])
    targets, start = rng.integers(max(classes, 2), size=60).astype(float), rng.normal(size=(classes, 11))
    selection = new_selection(np.zeros(60), 5, 0, aggregator=AGGREGATORS["median"])
    sizes = {"rows": 60, "features": 10, "whitened": 10, "classes": classes}
    descent = Descent(loss=LOSSES[loss], selection=selection, **sizes)
    descent.inputs[:], descent.targets[:], descent.coefficients[:] = inputs, targets, start
    _whiten(descent, 60, 0.1)
    descend(descent, 1, 1.0, False, 1)

    def block_loss(coefficients):
        return plain_losses(loss, inputs @ coefficients.T, targets)[descent.visits > 0].mean()

    np.testing.assert_allclose(selection.losses, plain_losses(loss, inputs @ start.T, targets), atol=1e-14)
    direction = numeric_gradient(block_loss, start) @ np.linalg.inv(inputs.T @ inputs / 60 + 0.1 * np.eye(11))
    move = start - descent.coefficients
    np.testing.assert_allclose(move / np.linalg.norm(move), direction / np.linalg.norm(direction), atol=1e-5)
    assert block_loss(descent.coefficients) < block_loss(start)
    if loss == "squared":
        assert optimize.minimize_scalar(lambda t: block_loss(start - t * move)).x == pytest.approx(1)


def test_backpropagation():
    rng = np.random.default_rng(0)
    layers, inputs = [rng.normal(size=shape) for shape in ((4, 5), (6, 4), (5, 2))], rng.normal(size=(7, 3))
    values = forward(layers, inputs)
    for depth, gradient in enumerate(backward(layers, values, 2 * values[-1])):

        def squares(layer, depth=depth):
            return np.sum(forward([*layers[:depth], layer, *layers[depth + 1 :]], inputs)[-1] ** 2)

        np.testing.assert_allclose(gradient, numeric_gradient(squares, layers[depth]), atol=1e-3)


def test_fourier_features_approximate_the_gaussian_kernel():
    fourier, features = Fourier(waves=4000, random=seeded(0)), np.empty((4, 8000))
    for fields in (1, 3):
        fourier.resize("fields", fields)
        fourier.draw()
    points = np.random.default_rng(0).normal(size=(4, 3))
    for point, into in zip(points, features, strict=True):
        embed(fourier, point, 1.5, into)
    exact = np.exp(-np.square(points[:, None] - points).sum(axis=2) / (2 * 1.5**2))
    np.testing.assert_allclose(features @ features.T, exact, atol=0.04)
