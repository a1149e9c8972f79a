"""The learners and the statistics. A stored model keeps the meaning that it was trained with."""

from typing import Any

import numpy as np

from ..versions import Export, Migration, chain, renamed


def _trained_with(**earlier: Any) -> Migration:
    """Give parameters that a release did not have the values that describe what it did."""
    return lambda saved: saved | {"parameters": earlier | saved["parameters"]}


def _note_sign(saved: Export) -> Export:
    return saved | {"signed": bool((saved["scaler"]["targets"] < 0.0).any())}


def _fence_residuals(saved: Export) -> Export:
    """Fences around the targets serve as generous ones around the residuals, until they have faded."""
    centre, tied = saved.pop("centre"), np.zeros(saved["counts"].shape[1])
    tied[0] = max(0.0, saved["events"] - saved["counts"].sum())
    return saved | {"tied": tied, "low": saved["low"] - centre, "high": saved["high"] - centre}


def _widen_categories(saved: Export) -> Export:
    """Put the 4,096 cells of the categories last, and repeat them, so that each hash finds its old sums."""
    overall, categories, leaves = np.split(saved["values"]["levels"]["sums"], [2, 2 + 4096])
    categories = np.tile(categories, (8 * int(categories.any()), 1, 1))
    levels = {"sums": np.concatenate([overall, leaves, categories])}
    sizes = saved["sizes"] | {"buckets": len(categories)}
    return saved | {"sizes": sizes, "values": saved["values"] | {"levels": levels}}


def _size_short_memory(saved: Export) -> Export:
    return saved | {"sizes": saved["sizes"] | {"dense": 1 + saved["sizes"]["fields"]}}


CLASSIFIER = (_trained_with(denoise=True),)
REGRESSOR = (_trained_with(estimate="typical", follow_bursts=False),)
BOOSTED_CLASSIFIER = (chain(*CLASSIFIER, _widen_categories),)
BOOSTED_REGRESSOR = (chain(*REGRESSOR, _widen_categories, _size_short_memory),)
HUBER_OF_MEANS = (_trained_with(estimate="typical"),)

FENCES_STATE = (_fence_residuals,)
RIDGE_STATE = (renamed({"restraint": "base"}),)
SCALER_STATE = (renamed({"strays": "far_events"}),)
LINEAR_STATE = (renamed({"watch": "trigger", "frame": "scaler", "next_election": "next_selection"}),)
REGRESSION_STATE = (
    *LINEAR_STATE,
    chain(renamed({"calm_sigma": "reference_sigma", "heaviest": "largest_weight"}), _note_sign),
)
