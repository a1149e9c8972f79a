"""Random Fourier features: a fixed number of waves whose inner product approximates the Gaussian kernel."""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix, compiled
from streamrobust.compiler.state import State, array

from .algebra import add_scaled, fill
from .random import Random, normal


class Fourier(State):
    """Built as `Fourier(waves=..., random=...)`. Its owner calls `draw` once new fields have come."""

    random: Random
    frequencies: Matrix = array("fields", "waves")

    def draw(self) -> None:
        """Give frequencies to the fields that have none."""
        for slot in np.flatnonzero(~self.frequencies.any(axis=1)):
            self.frequencies[slot] = [normal(self.random) for _ in self.frequencies[slot]]


@compiled
def embed(fourier: Fourier, point: Floats, bandwidth: float, into: Floats) -> None:
    """Write each wave's cosine, then each wave's sine, as a vector of length 1."""
    waves = len(into) // 2
    angles, norm = into[:waves], 1.0 / math.sqrt(waves)
    fill(angles, 0.0)
    for j in range(len(point)):
        add_scaled(angles, fourier.frequencies[j], point[j] / bandwidth)
    for i in range(waves):
        angle = angles[i]
        into[i], into[waves + i] = norm * math.cos(angle), norm * math.sin(angle)
