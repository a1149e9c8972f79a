"""A run's settings, as earlier releases saved them. The connectors use this, so it imports nothing."""

from collections.abc import Mapping
from typing import Any


def upgraded_settings(saved: Mapping[str, Any], current: Mapping[str, Any]) -> Mapping[str, Any]:
    """Spell saved settings as the command line that gave them does today.

    Releases 0.1.0 and 0.2.0 saved a default of `learn` as nothing. Their `estimate` was "typical", whether or
    not the flag said so, and their classifiers denoised. The saved models keep both.
    """
    if saved.get("processor") != "learn" or "denoise" in saved:
        return saved
    return dict(saved) | {
        "learner": saved.get("learner") or "linear",
        "horizon": saved.get("horizon") or 0,
        "estimate": saved.get("estimate") or ("auto" if current.get("estimate") == "auto" else "typical"),
        "denoise": current.get("denoise"),
    }
