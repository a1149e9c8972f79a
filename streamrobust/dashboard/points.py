"""The points of a chart: single rows, and buckets that keep the extremes of many rows, so no peak is lost.

A stored point is a few scalars, and then some parts that each have a number for every field. A number that
is not finite stands for none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix

AT, POSITION, SCORE, ROW_SCALARS = range(4)  # `AT` is the row's time, or else its position.
ROW_PARTS = 4  # These are the value, the band's low and high, and the expected value if an alert blames it.

START, END, PEAK_AT, PEAK, ROWS, ALERTS, BUCKET_SCALARS = range(7)
# Lows are stored negated, so that one maximum widens both ends of a range. The last two parts are the value
# and the expected value of the alert that is furthest off, among those that blame the field.
MINUS_LOW, HIGH, MINUS_BAND_LOW, BAND_HIGH, MARKED, EXPECTED, BUCKET_PARTS = range(7)


class Layout(NamedTuple):
    scalars: int
    parts: int

    def width(self, fields: int) -> int:
        return self.scalars + self.parts * fields

    def split(self, points: Matrix) -> list[Matrix]:
        """Return a column for each scalar, and a matrix for each part."""
        return [*points.T[: self.scalars], *np.split(points[:, self.scalars :], self.parts, axis=1)]

    def aligned(self, points: Matrix, names: Sequence[str], fields: Sequence[str]) -> Matrix:
        """Give points that have the fields `names` these `fields` instead."""
        if tuple(names) == tuple(fields):
            return np.ascontiguousarray(points, float)
        starts = [self.scalars + part * len(names) for part in range(self.parts)]
        columns = [start + names.index(it) if it in names else -1 for start in starts for it in fields]
        padded = np.concatenate([points, np.full((*points.shape[:-1], 1), np.nan)], axis=-1)
        return padded.take([*range(self.scalars), *columns], axis=-1)


ROW, BUCKET = Layout(ROW_SCALARS, ROW_PARTS), Layout(BUCKET_SCALARS, BUCKET_PARTS)


class Points(NamedTuple):
    """Buckets or single rows, by name. The matrices have a column for each field."""

    start: Floats
    end: Floats
    peak_at: Floats
    peak: Floats
    rows: Floats
    alerts: Floats
    low: Matrix
    high: Matrix
    band_low: Matrix
    band_high: Matrix
    marked: Matrix
    expected: Matrix

    @classmethod
    def of_buckets(cls, buckets: Matrix) -> "Points":
        points = cls(*BUCKET.split(buckets))
        return points._replace(low=-points.low, band_low=-points.band_low)

    @classmethod
    def of_rows(cls, rows: Matrix, threshold: float) -> "Points":
        at, _, score, value, band_low, band_high, expected = ROW.split(rows)
        marked, alerts = np.where(np.isnan(expected), np.nan, value), (score >= threshold).astype(float)
        counts = np.ones(len(rows))
        return cls(at, at, at, score, counts, alerts, value, value, band_low, band_high, marked, expected)


def order(rows: Matrix) -> np.ndarray:
    """Return numbers that sort as a key's rows came: by position, and intervals that share one by time."""
    return rows[..., POSITION] + 1j * rows[..., AT]  # Complex numbers sort by their real part first.
