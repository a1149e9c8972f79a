"""One key's buckets and single rows as the JSON values that the dashboard draws."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix

from .dashboard import Dashboard
from .points import AT, END, POSITION, START, Points, order

DIGITS = 4  # Bands and buckets keep this many digits of a field's usual spread, which is finer than a pixel.
MOST_ROWS = 2_000  # A zoom that takes in more single rows than this is too wide for them to be read.
TRIMMED_SHARE = 0.02  # This share of the times at each end may be wrong.
FAR, YEAR = 10, 365 * 86_400  # A first or last time is wrong if it is 10 spans and a year from the rest.

View = dict[str, Any]


class Chart:
    """A key's points. One whose time is far from all others, as 1970 after a reboot, is drawn where it came.

    The stream's clock cannot tell which those are: it believes a first row, and it never goes back to the
    times of a key that is catching up.
    """

    def __init__(self, dashboard: Dashboard, slot: int) -> None:
        self._dashboard, self._slot = dashboard, slot
        self._buckets, self._latest = dashboard.history.whole(slot), dashboard.history.latest(slot)
        edges = self._buckets[:, [START, END]].ravel()
        self._bounds = _bounds(edges) if dashboard.timed else (-math.inf, math.inf)
        self.has_wrong_times = not (self._is_true(edges).all() and self._is_true(self._latest[:, AT]).all())

    def whole(self) -> View:
        points = Points.of_buckets(self._buckets)
        start, end = self._mended(self._buckets[:, [START, END]].ravel()).reshape(-1, 2).T
        peak_at = np.where(self._is_true(points.peak_at), points.peak_at, start)
        points = points._replace(start=start, end=end, peak_at=peak_at)
        by_time = np.argsort(start, kind="stable")  # Rows may come late.
        return _trace(Points(*(column[by_time] for column in points)))

    def latest(self) -> list[View]:
        return self._singles([self._latest])

    def near(self, zoom: Sequence[float], id: str | None) -> list[View]:
        """Return the single rows that are kept of an incident or a fault, and of a narrow zoom."""
        excerpts, is_open = self._dashboard.excerpts, id in self._dashboard.incidents.open
        own = {it.id: it for it in excerpts.kept.values() if it.slot == self._slot}
        found = [excerpts.rows(own[id])] if id in own else []
        if zoom:
            kept = [self._latest, *map(excerpts.rows, own.values())]
            inside = [rows[(zoom[0] <= (at := self._mended(rows[:, AT]))) & (at <= zoom[1])] for rows in kept]
            found += inside if sum(map(len, inside)) <= MOST_ROWS else []
        return self._singles(found + [self._latest] * is_open)

    def _singles(self, found: list[Matrix]) -> list[View]:
        """Return one trace with all these rows, or none."""
        if not any(map(len, found)):
            return []
        rows = np.concatenate(found)
        rows = rows[np.unique(order(rows), return_index=True)[1]]
        rows[:, AT] = self._mended(rows[:, AT])
        trace = _trace(Points.of_rows(rows, self._dashboard.threshold))
        return [trace | {"position": rows[:, POSITION].astype(int).tolist()}]

    def _is_true(self, at: Floats) -> Any:
        return (self._bounds[0] <= at) & (at <= self._bounds[1])

    def _mended(self, at: Floats) -> Floats:
        """Replace each wrong time by the last true one before it, or else by the first."""
        good = np.flatnonzero(self._is_true(at))
        before = np.maximum(good.searchsorted(np.arange(len(at)), "right") - 1, 0)
        return at[good[before]] if len(good) else at


def _bounds(times: Floats) -> tuple[float, float]:
    """Return the limits of a key's true times, given in the order in which they came."""
    trimmed = max(2, int(TRIMMED_SHARE * len(times)))  # a bucket of one row gives its time twice
    if len(times) < 4 * trimmed:
        return -math.inf, math.inf
    low, high = np.sort(times)[[trimmed, -1 - trimmed]].tolist()
    reach, far = high - low, max(FAR * (high - low), YEAR)
    usual = np.flatnonzero((low <= times) & (times <= high))
    before, after = times[: usual[0]], times[usual[-1] + 1 :]  # these may be in order, across a long gap
    first = before[before > low - far].min(initial=low)
    last = after[after < high + far].max(initial=high)
    return float(first - reach), float(last + reach)


def _trace(points: Points) -> View:
    """In JSON, what is not finite is null. A field has no `high` if that equals its `low` throughout."""

    def field(j: int) -> View:
        low, high = points.low[:, j], points.high[:, j]
        decimals = _decimals(np.concatenate([low, high]))
        return {
            "low": _rounded(low, decimals if (points.rows > 1).any() else None),
            "high": _rounded(high, decimals) if (high > low).any() else None,
            "marked": points.marked[:, j].tolist(),
            "expected": _rounded(points.expected[:, j], decimals),
            "band_low": _rounded(points.band_low[:, j], decimals),
            "band_high": _rounded(points.band_high[:, j], decimals),
        }

    return {
        "start": points.start.tolist(),
        "end": points.end.tolist(),
        "at": np.where(points.alerts, points.peak_at, (points.start + points.end) / 2).tolist(),
        "peak": points.peak.round(2).tolist(),
        "rows": points.rows.astype(int).tolist(),
        "alerts": points.alerts.astype(int).tolist(),
        "fields": [field(j) for j in range(points.low.shape[1])],
    }


def _decimals(values: Floats) -> int | None:
    """Return how many decimals are worth sending, going by the middle half of the values."""
    ordered = np.sort(values[np.isfinite(values)])
    spread = ordered.item(len(ordered) * 3 // 4) - ordered.item(len(ordered) // 4) if len(ordered) else 0.0
    return max(0, DIGITS - 1 - math.floor(math.log10(spread))) if 1e-15 < spread < math.inf else None


def _rounded(values: Floats, decimals: int | None) -> list[float]:
    with np.errstate(over="ignore"):
        rounded = values if decimals is None else values.round(decimals)
    return list(np.where(np.isfinite(rounded), rounded, values).tolist())
