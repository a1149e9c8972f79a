"""The learners and the statistics. A stored model keeps the meaning that it was trained with."""

from typing import Any

from ..versions import Export, Migration, chain, renamed


def _trained_with(**earlier: Any) -> Migration:
    """Give parameters that a release did not have the values that describe what it did."""
    return lambda saved: saved | {"parameters": earlier | saved["parameters"]}


def _note_sign(saved: Export) -> Export:
    return saved | {"signed": bool((saved["scaler"]["targets"] < 0.0).any())}


def _fence_residuals(saved: Export) -> Export:
    """Fences around the targets serve as generous ones around the residuals, until they have faded."""
    centre = saved.pop("centre")
    return saved | {"low": saved["low"] - centre, "high": saved["high"] - centre}


CLASSIFIER = (_trained_with(denoise=True),)
REGRESSOR = (_trained_with(estimate="typical", follow_bursts=False),)
HUBER_OF_MEANS = (_trained_with(estimate="typical"),)

FENCES_STATE = (_fence_residuals,)
RIDGE_STATE = (renamed({"restraint": "base"}),)
SCALER_STATE = (renamed({"strays": "far_events"}),)
LINEAR_STATE = (renamed({"watch": "trigger", "frame": "scaler", "next_election": "next_selection"}),)
REGRESSION_STATE = (
    *LINEAR_STATE,
    chain(renamed({"calm_sigma": "reference_sigma", "heaviest": "largest_weight"}), _note_sign),
)
