"""Arrays that were saved in double precision, and are now kept in single."""

import numpy as np

from ..versions import Export


def with_single_anchors(old: Export) -> Export:
    """The norms aᵀPa must be those of the rounded anchors, since distances are small differences of them."""
    anchors = old["anchors"].astype(np.float32)
    norms = np.einsum("ja,jk,ka->a", anchors, old["covariance"]["precision"], anchors)
    return old | {"anchors": anchors, "norms": norms}


def with_single_histogram(old: Export) -> Export:
    return old | {name: old[name].astype(np.float32) for name in ("counts", "scores")}
