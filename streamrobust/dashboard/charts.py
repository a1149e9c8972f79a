"""One key's buckets and single rows as the JSON values that the page draws. What is not finite is null."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from streamrobust.compiler.jit import Floats, Matrix

from .dashboard import Dashboard
from .history import KeyBuckets
from .latest import AT, POSITION, Rows, widened

DIGITS = 4  # Bands and buckets keep this many digits of a field's usual spread, which is finer than a pixel.
MOST_WINDOWS = 32  # A zoom that takes in more windows than this is too wide for single rows to be read.
TRIMMED_SHARE = 0.02  # This share of the times at each end may be wrong.
FAR, YEAR = 10, 365 * 86_400  # A first or last time is wrong if it is 10 spans and a year from the rest.

View = dict[str, Any]


class Chart:
    """A copy of what the dashboard has of one key. Make it while holding the lock, and use it afterwards.

    A time that is far from all the others, as 1970 after a reboot, would flatten the chart. Such a stray is
    drawn where it came in the stream.
    """

    def __init__(self, dashboard: Dashboard, slot: int) -> None:
        history = dashboard.history
        self._fields, self._threshold = len(dashboard.fields), dashboard.threshold
        self._buckets = history.buckets(slot)
        self._latest = history.latest.copy(slot, history.latest.numbers(slot))
        self._windows = history.excerpts.windows(slot)
        self._edges = np.column_stack([self._buckets.start, self._buckets.end]).ravel()
        self._bounds = _bounds(self._edges) if dashboard.timed else (-math.inf, math.inf)
        self.strays = any(self._is_stray(at).any() for at in (self._edges, self._latest[:, AT]))

    def whole(self) -> View:
        start, end = self._mended(self._edges).reshape(-1, 2).T
        buckets = self._buckets._replace(
            start=start,
            end=end,
            peak_at=np.where(self._is_stray(at := self._buckets.peak_at), start, at),
            mark_at=np.where(self._is_stray(at := self._buckets.mark_at), start[:, None], at),
        )
        order = np.argsort(start, kind="stable")  # rows may come late
        buckets = KeyBuckets(*(column[order] for column in buckets))
        return {
            "rows": buckets.rows.astype(int).tolist(),
            "start": buckets.start.tolist(),
            "end": buckets.end.tolist(),
            "at": np.where(buckets.alerts, buckets.peak_at, (buckets.start + buckets.end) / 2).tolist(),
            "peak": buckets.peak.round(2).tolist(),
            "alerts": buckets.alerts.astype(int).tolist(),
            "fields": [_bucketed(buckets, j) for j in range(self._fields)],
        }

    def latest(self) -> list[View]:
        return self._singles([self._latest])

    def near(self, zoom: Sequence[float] | None, span: str | None, *, is_open: bool = False) -> list[View]:
        """Return the single rows that are kept of a span, by its id, and of a zoom that is narrow enough."""
        found = self._windows.get(span or "", []) + [self._latest] * is_open
        if zoom:
            windows = chain([self._latest], *self._windows.values())
            inside = [rows for rows in windows if ((zoom[0] <= rows[:, AT]) & (rows[:, AT] <= zoom[1])).any()]
            found = found + inside if len(inside) <= MOST_WINDOWS else found
        return self._singles(found)

    def _singles(self, windows: list[Matrix]) -> list[View]:
        """Return one excerpt with all these rows, or none."""
        if not any(map(len, windows)):
            return []
        stored = np.concatenate([widened(rows, self._fields) for rows in windows])
        rows = Rows.of(stored[np.unique(stored[:, [POSITION, AT]], axis=0, return_index=True)[1]])
        excerpt = {
            "at": self._mended(rows.at).tolist(),
            "position": rows.position.astype(int).tolist(),
            "score": rows.score.round(2).tolist(),
            "alerts": np.flatnonzero(rows.score >= self._threshold).tolist(),
            "fields": [_single(rows, j) for j in range(self._fields)],
        }
        return [excerpt]

    def _is_stray(self, at: Floats) -> Any:
        return (at < self._bounds[0]) | (at > self._bounds[1])

    def _mended(self, at: Floats) -> Floats:
        """Give each stray the time of the last good row before it, or else of the first."""
        good = np.flatnonzero(~self._is_stray(at))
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


def _bucketed(buckets: KeyBuckets, j: int) -> View:
    """Describe one field. A `high` that equals `low` is left out."""
    low, high = buckets.low[:, j], buckets.high[:, j]
    marked, decimals = np.flatnonzero(buckets.mark_score[:, j]), _decimals(np.concatenate([low, high]))
    return {
        "low": _rounded(low, decimals if (buckets.rows > 1).any() else None),
        "high": _rounded(high, decimals) if (high > low).any() else None,
        "band_low": _rounded(buckets.band_low[:, j], decimals),
        "band_high": _rounded(buckets.band_high[:, j], decimals),
        "marks": {
            "bucket": marked.tolist(),
            "at": buckets.mark_at[marked, j].tolist(),
            "score": buckets.mark_score[marked, j].round(2).tolist(),
            "value": buckets.mark_value[marked, j].tolist(),
            "expected": _rounded(buckets.mark_expected[marked, j], decimals),
        },
    }


def _single(rows: Rows, j: int) -> View:
    decimals, marked = _decimals(rows.values[:, j]), np.flatnonzero(~np.isnan(rows.expected[:, j]))
    return {
        "values": rows.values[:, j].tolist(),
        "band_low": _rounded(rows.band_low[:, j], decimals),
        "band_high": _rounded(rows.band_high[:, j], decimals),
        "expected": dict(zip(marked.tolist(), _rounded(rows.expected[marked, j], decimals), strict=True)),
    }


def _decimals(values: Floats) -> int | None:
    """Return how many decimals are worth sending, going by the middle half of the values."""
    ordered = np.sort(values[np.isfinite(values)]).tolist()
    spread = ordered[len(ordered) * 3 // 4] - ordered[len(ordered) // 4] if ordered else 0.0
    return max(0, DIGITS - 1 - math.floor(math.log10(spread))) if 1e-15 < spread < math.inf else None


def _rounded(values: Floats, decimals: int | None) -> list[float]:
    if decimals is not None:
        with np.errstate(over="ignore"):
            rounded = values.round(decimals)
        values = np.where(np.isfinite(rounded), rounded, values)
    return list(values.tolist())
