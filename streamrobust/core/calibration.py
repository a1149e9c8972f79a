"""Calibration: from a distance, in deviations, to −log10 of the chance that a normal event lies as far.

Recent distances are counted in a fading histogram of log(1 + distance). Its body gives scores directly.
A separated group at the top is set aside as faults, which would otherwise mask each other, and the rest of
the tail gets a Weibull law, −log(chance) ∝ distanceᵖ, fitted by maximum likelihood: p = 2 is a Gaussian
tail, and the limit p = 0 a power law.
"""

import math

import numpy as np

from streamrobust.compiler.jit import Floats, Singles, compiled, inline
from streamrobust.compiler.records import Record, on_stack
from streamrobust.compiler.state import State, array, setting
from streamrobust.saving.migrations.singles import with_single_histogram

BINS = 320
PER_UNIT = 32.0  # bins for each factor of e, so the histogram reaches 22,000 deviations
WARM_UP = 32  # distances before the first score
MEMORY = 8000.0  # the mean age of the distances, and at most half of the stream's
LONGEST_INTERVAL = 512  # distances between fits

TAIL_SHARE, TAIL_COUNT = 0.04, 16.0  # the law is fitted to this share of the distances, or this many
POWERS = 7  # −log(chance) grows as the distance to a power of 0 (its logarithm), ½, 1, … or 3
POWER_PENALTY = 0.25  # in log-likelihood for each step, so that little evidence means a heavy tail
STEEPEST = 1.5  # the most that log(chance) may fall in one bin
LAST_CURVED = 8.0  # the score from which it grows only with the logarithm of the distance

GAP_FALL = 1.5  # a gap is a stretch over which log(chance) should fall by this much,
GAP_EVIDENCE = 7.0  # and by this much for all the events above it together,
GAP_SURVIVORS = 0.75  # but which this share of them outlast
VALLEY_BINS, VALLEY_DEPTH = 4, 10.0  # a short gap has this many times fewer events than the group above it
NEAREST_FAULTS = 4.0  # deviations: a group that lies nearer is the rare side of a flag or a rounded value
TIED_SHARE = 0.25  # in one bin: the distances are steps, not a continuum

# A run of high scores is one excursion, which must not fill the histogram.
RUN_START, RUN_END = 2.0, 1.0  # for the running mean of the scores, which is 0.43 on normal events
RUN_MEMORY = 16.0  # events
RUN_CAP = 4.0  # no score adds more to that mean, so a lone spike is no run
RUN_LASTING = 1000  # events, after which a run is counted after all

_LN_10 = math.log(10.0)


class Calibration(State):
    """Built as `Calibration(contamination=...)`, the largest share that may be set aside as faults."""

    _migrations = (with_single_histogram,)

    contamination: float = setting()
    seen: int
    fitted: int  # `seen` at the last fit
    level: float  # the running mean of the scores
    run: int
    tied: bool
    counts: Singles = array(BINS)
    scores: Singles = array(BINS + 1)  # at the lower edge of each bin


class _Totals(Record):
    above: Floats = array(BINS + 1)  # the count from each bin up


_new_totals = on_stack(_Totals)


@inline
def calibrated_score(calibration: Calibration, distance: float) -> float:
    """Return the score of a finite distance of 0 or more. It is 0 during the warm-up."""
    position = PER_UNIT * math.log(1.0 + distance)
    index = int(position) if 0.0 <= position < BINS else BINS - 1
    low, high = np.float64(calibration.scores[index]), np.float64(calibration.scores[index + 1])
    score = low + (high - low) * (position - index)
    # Steps leave gaps that say nothing of faults, so there a distance is no rarer than a normal deviation.
    return min(score, distance * distance / (2.0 * _LN_10)) if calibration.tied else score


@compiled
def distance_at(calibration: Calibration, score: float) -> float:
    """Return the distance that gets a positive score. It is infinite during the warm-up."""
    if calibration.fitted == 0:
        return math.inf
    index = 0
    while index < BINS - 1 and np.float64(calibration.scores[index + 1]) < score:
        index += 1
    low, high = np.float64(calibration.scores[index]), np.float64(calibration.scores[index + 1])
    position = index + (score - low) / (high - low)
    distance = math.exp(min(position / PER_UNIT, 700.0)) - 1.0
    return max(distance, math.sqrt(2.0 * _LN_10 * score)) if calibration.tied else distance


@inline
def learn_distance(calibration: Calibration, distance: float, score: float) -> None:
    """Count the distance of an event that the model had not yet learned, given its `calibrated_score`."""
    calibration.level += (min(score, RUN_CAP) - calibration.level) / RUN_MEMORY
    calibration.run = (
        calibration.run + 1 if calibration.level > (RUN_END if calibration.run else RUN_START) else 0
    )
    if 0 < calibration.run < RUN_LASTING:
        return
    position = PER_UNIT * math.log(1.0 + distance)
    calibration.counts[int(position) if 0.0 <= position < BINS else BINS - 1] += 1.0
    calibration.seen += 1
    if calibration.seen - calibration.fitted >= min(max(WARM_UP, calibration.fitted // 8), LONGEST_INTERVAL):
        _fit(calibration)


@compiled
def _fit(calibration: Calibration) -> None:
    counts, above = calibration.counts, _new_totals().above
    total = fullest = 0.0
    for index in range(BINS - 1, -1, -1):
        count = np.float64(counts[index])
        total, fullest = total + count, max(fullest, count)
        above[index] = total
    calibration.tied = fullest > TIED_SHARE * above[0]
    faults = max(
        _above_gap(above, calibration.contamination), _above_valley(above, calibration.contamination)
    )
    normal = above[0] - faults
    start, stop = 0, 0
    while stop < BINS - 1 and above[stop] > faults:
        above[stop] -= faults
        if above[stop] >= max(TAIL_SHARE * normal, TAIL_COUNT):
            start = stop
        stop += 1
    above[stop] = max(0.0, above[stop] - faults)
    fall, growth = _fit_law(above[start : stop + 1])
    for index in range(start):
        calibration.scores[index] = math.log(normal / above[index]) / _LN_10
    score, rise = math.log(normal / above[start]) / _LN_10, fall / _LN_10
    for index in range(start, BINS + 1):
        calibration.scores[index] = score
        score, rise = score + rise, min(rise * growth, STEEPEST / _LN_10) if score < LAST_CURVED else rise
    kept = math.exp((calibration.fitted - calibration.seen) / min(MEMORY, 0.5 * calibration.seen + WARM_UP))
    for index in range(BINS):
        counts[index] = kept * np.float64(counts[index])
    calibration.fitted = calibration.seen


@inline
def _first_fault_bin() -> int:
    return int(PER_UNIT * math.log(1.0 + NEAREST_FAULTS))


@inline
def _above_gap(above: Floats, contamination: float) -> float:
    """Return the count above the lowest gap that has no more than `contamination` of the events over it."""
    lower = 0
    for index in range(1, BINS):
        count = above[index]
        if not count > 0.05:  # all that is left has faded
            return count
        if count <= contamination * above[0]:
            while lower + 1 < index and above[lower + 1] >= 3.0 * count:
                lower += 1
            fall = math.log(above[lower] / count) / (index - lower)
            width = max(GAP_FALL, GAP_EVIDENCE / max(count, 1.0)) / fall
            end = index + 1 + int(width) if 0.0 <= width < BINS - 2 - index else BINS - 1
            end = max(end, _first_fault_bin())
            if above[end] >= GAP_SURVIVORS * count:
                return above[end]
    return 0.0


@inline
def _above_valley(above: Floats, contamination: float) -> float:
    """Like `_above_gap`, for a large group that lies close to the rest."""
    faults, peak, bottom = 0.0, 0.0, math.inf
    for index in range(BINS - VALLEY_BINS, _first_fault_bin() - VALLEY_BINS, -1):
        if above[index] > contamination * above[0]:
            break
        count = above[index] - above[index + VALLEY_BINS]
        if count > peak:
            peak, bottom = count, math.inf
        elif count < bottom and VALLEY_DEPTH * (count + 1.0) <= peak:
            faults, bottom = above[index + VALLEY_BINS // 2], count
    return faults


@inline
def _fit_law(above: Floats) -> tuple[float, float]:
    """Return the fall of log(chance) over the first bin, and its growth for each bin, of most likelihood."""
    ended = above[0] - above[len(above) - 1] + 1e-3
    best, best_fall, best_growth = -math.inf, STEEPEST, 1.0
    for step in range(POWERS):
        slope = 0.5 * step / PER_UNIT
        growth, factor, exposure, gain = math.exp(slope), 1.0, 0.0, 0.0
        for index in range(len(above) - 1):
            exposure += 0.5 * (above[index] + above[index + 1]) * factor
            gain += (above[index] - above[index + 1]) * slope * index
            factor *= growth
        fall = min(ended / (exposure + 1e-3), STEEPEST)
        likelihood = ended * math.log(fall) + gain - POWER_PENALTY * step
        if likelihood > best:
            best, best_fall, best_growth = likelihood, fall, growth
    return best_fall, best_growth
