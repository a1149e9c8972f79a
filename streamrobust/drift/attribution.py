"""Which fields account for the features that moved."""

import numpy as np

from streamrobust.compiler.jit import Matrix

from .embedding import PAIRS, RESIDUAL_SINE

MOVED = 1.0  # in margins


def moved_slots(departures: Matrix) -> list[int]:
    """Return the fewest fields that account for the departures, clearest first.

    A field that moves drags along its pairs and the residuals of the others. So fields are named for their
    own features first, then for the pairs that are still unexplained, and for a residual last of all.
    """
    if not departures.any():
        return []
    bar = min(MOVED, departures.max())
    own, width = departures[:RESIDUAL_SINE].max(axis=0), departures.shape[1]
    slots = [int(slot) for slot in np.argsort(-own, kind="stable") if own[slot] >= bar]
    pairs = np.zeros((width, width))
    for lag, row in enumerate(departures[PAIRS:], start=1):
        pairs += np.diag(row[lag:], lag) + np.diag(row[lag:], -lag)
    pairs[pairs < bar] = 0.0
    while True:
        pairs[slots, :] = pairs[:, slots] = 0.0
        if not pairs.any():
            return slots or [int(departures[RESIDUAL_SINE:PAIRS].max(axis=0).argmax())]
        hub = int(pairs.sum(axis=0).argmax())
        partners = np.flatnonzero(pairs[hub]).tolist()
        slots += [hub, *partners] if len(partners) == 1 else [hub]  # a lone pair does not say which moved
