"""An event's image in the kernel's feature space.

A field's deviation u is wrapped onto a circle, at the angle θ = 2 arctan u. The features are Fourier waves
of θ, so they are bounded, and every wild value lands at the same point, θ = π. The kernel is the sum of
one for each field, one for each field's residual on the others, and one for each pair of fields.
"""

import math

from streamrobust.compiler.jit import Floats, Matrix, compiled, inline
from streamrobust.compiler.state import State, array, scratch

from ..anomaly.covariance import Covariance, fit_covariance
from ..anomaly.field_scale import FieldScales, deviations, fit_scales
from ..core.algebra import dot
from ..core.fields import ABSENT, Fields
from ..core.reservoir import Reservoir, partition

# The rows of an image. Row `PAIRS + k` pairs each field with the one k + 1 slots before it.
SINE, COSINE, SINE_2, COSINE_2, RESIDUAL_SINE, RESIDUAL_COSINE, PAIRS = range(7)
MOST_PARTNERS = 24
IMAGE = (f"{PAIRS}+partners", "fields")

RADIUS = 2.0  # deviations at a quarter turn: sin θ then follows a mean, and cos θ a spread, at little loss
NORMAL_BULK = 2.69  # the width of a normal field's bulk, on its ruler
NARROWEST_BULK = 2.0  # for flags and counts, whose bulk is often one value
WILD = 3.0  # in radii


class Embedding(State):
    """Fitted once, to the `events` that a reservoir chose."""

    reservoir: Reservoir
    ruler: FieldScales
    shape: Covariance
    events: Matrix = array("capacity", "fields", fill=ABSENT)
    rows: Matrix = scratch("capacity", "fields")
    point: Floats = scratch("fields")
    image: Matrix = scratch(*IMAGE)


@compiled
def fit_embedding(embedding: Embedding, fields: Fields) -> None:
    order, shape = partition(embedding.reservoir), embedding.shape
    rows = embedding.rows[: len(order)]
    varying = fit_scales(embedding.ruler, fields, embedding.events, order, rows, shape.weights, shape.work)
    fit_covariance(shape, rows, embedding.ruler.noise, varying)


@compiled
def embed(embedding: Embedding, fields: Fields) -> bool:
    """Write the `image` of `fields.row`, and say whether the event has a wild or missing value."""
    ruler, point, image, row = embedding.ruler, embedding.point, embedding.image, fields.row
    odd = False
    for j in range(len(row)):
        judged, present = ruler.scale[j] > 0.0, row[j] == row[j]
        point[j] = sine = cosine = 0.0
        if judged and present:
            # A flag needs no ruler, and may never have been set while its ruler was fitted.
            point[j] = deviations(ruler, j, row[j]) if fields.graded[j] else row[j] - ruler.centre[j]
            bulk = max(ruler.high[j] - ruler.low[j], NARROWEST_BULK)
            radii = (point[j] - 0.5 * (ruler.high[j] + ruler.low[j])) * NORMAL_BULK / (RADIUS * bulk)
            sine, cosine = _wrap(radii)
            odd |= abs(radii) > WILD
        elif present and row[j] != 0.0:  # a field that had no values to fit
            cosine = -1.0
        odd |= judged and not present
        image[SINE, j], image[COSINE, j] = sine, cosine
        image[SINE_2, j], image[COSINE_2, j] = 2.0 * sine * cosine, cosine * cosine - sine * sine
    for j in range(len(row)):
        precision = embedding.shape.precision[j]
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
