"""An event's image in the kernel's feature space.

A field's deviation u is wrapped onto a circle, at the angle θ = 2 arctan u. The features are Fourier waves
of θ, so they are bounded, and every wild value lands at the same point, θ = π. The kernel is the sum of
one for each field, one for each field's residual on the others, and one for each pair of fields.
"""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch
from streamrobust.saving.versions import renamed

from ..anomaly.covariance import Covariance, fit_covariance
from ..anomaly.field_scale import FieldScales, fit_scales, standardise
from ..anomaly.sample import Sample
from ..core.algebra import dot
from ..core.fields import ABSENT, Fields
from ..core.reservoir import Reservoir, partition

# The rows of an image. Row `PAIRS + k` pairs each field with the one k + 1 slots before it.
SINE, COSINE, SINE_2, COSINE_2, RESIDUAL_SINE, RESIDUAL_COSINE, PAIRS = range(7)
MOST_PARTNERS = 24
IMAGE = (f"{PAIRS}+partners", "fields")

RADIUS = 2.0  # deviations at a quarter turn: sin θ then follows a mean, and cos θ a spread, at little loss
NORMAL_BULK = 2.69  # the width of a normal field's bulk, in its scale
NARROWEST_BULK = 2.0  # for flags and counts, whose bulk is often one value
WILD = 3.0  # in radii


class Embedding(State):
    """Fitted once, to the `events` that a reservoir chose."""

    _migrations = (renamed({"ruler": "scales", "shape": "covariance"}),)

    reservoir: Reservoir
    scales: FieldScales
    covariance: Covariance
    events: Matrix = array("capacity", "fields", fill=ABSENT)
    sample: Sample
    point: Floats = scratch("fields")
    image: Matrix = scratch(*IMAGE)


@compiled
def fit_embedding(embedding: Embedding, fields: Fields) -> None:
    order, sample = partition(embedding.reservoir), embedding.sample
    varying = fit_scales(embedding.scales, fields, embedding.events, order, sample)
    fit_covariance(embedding.covariance, sample, embedding.scales.noise, varying)


@compiled
def embed(embedding: Embedding, fields: Fields) -> bool:
    """Write the `image` of `fields.row`, and say whether the event has a wild or missing value."""
    scales, point, image, row = embedding.scales, embedding.point, embedding.image, fields.row
    odd = False
    for j in range(len(row)):
        judged, present = scales.scale[j] > 0.0, row[j] == row[j]
        point[j] = sine = cosine = 0.0
        if judged and present:
            # A flag needs no scale, and may never have been set while the scales were fitted.
            point[j] = standardise(scales, j, row[j]) if fields.graded[j] else row[j] - scales.centre[j]
            bulk = max(scales.high[j] - scales.low[j], NARROWEST_BULK)
            radii = (point[j] - 0.5 * (scales.high[j] + scales.low[j])) * NORMAL_BULK / (RADIUS * bulk)
            sine, cosine = _wrap(radii)
            odd |= abs(radii) > WILD
        elif present and row[j] != 0.0:  # a field that had no values to fit
            cosine = -1.0
        odd |= judged and not present
        image[SINE, j], image[COSINE, j] = sine, cosine
        image[SINE_2, j], image[COSINE_2, j] = 2.0 * sine * cosine, cosine * cosine - sine * sine
    for j in range(len(row)):
        precision = embedding.covariance.precision[j]
        sine, cosine = 0.0, 0.0
        if precision[j] > 0.0:
            sine, cosine = _wrap(dot(precision, point) / (RADIUS * math.sqrt(precision[j])))
        image[RESIDUAL_SINE, j], image[RESIDUAL_COSINE, j] = sine, cosine
    for lag in range(1, len(image) - PAIRS + 1):
        for j in range(lag, len(row)):
            image[PAIRS + lag - 1, j] = image[SINE, j] * image[SINE, j - lag]
    return odd


@inline
def _wrap(radii: float) -> tuple[float, float]:
    """Return sin θ and cos θ."""
    twice = 2.0 / (1.0 + radii * radii)
    return radii * twice, twice - 1.0
