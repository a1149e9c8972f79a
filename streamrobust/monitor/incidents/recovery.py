"""When a field that has departed is back.

Its *reference* is what was expected of it at the start, carried on along its cycle. Its *depth* is how far
from that it went. A CUSUM test (Page, 1954) weighs "at the reference" against "at the depth": each row adds
(½ − departure / depth) · (depth / spread)², the log-likelihood ratio for normal noise.
"""

import math

from streamrobust.anomaly.series.cycles import DAY
from streamrobust.anomaly.series.scoring import SPREAD
from streamrobust.compiler.jit import compiled, inline

from .episodes import ENDED, HOURS, SETTLED, Episodes, extend, is_critical, note_update
from .readings import Readings, detail

WEEK = 7 * DAY
CALM_ROWS = 30.0  # An episode ends after so many rows in which its field is back.
BACK = 3.0  # A field is back at this sum of evidence, to which a row adds at most 1,
ROW_EVIDENCE = 3.0  # for this log-likelihood ratio.
CLEAR = 3.0  # A reading counts towards the depth from so many deviations off the reference.
DEPTH_ROWS = 8.0  # The depth is a geometric mean of about so many readings,
DEPTH_SECONDS = DAY / 4  # and once the departure stands, a plain mean over this long.
SEASON_HOLDS = 3 * DAY  # After this, the median of seven days would take in the departure itself.
STANDS_FOR = WEEK  # A critical departure that does not go back stays open for so long,
GROWTH = 1.05  # and then for as long as it grows by this factor in a day, as a leak does.
LATELY_ROWS = 16.0  # This is long beside the few rows that it takes to judge a jump.
VALUE, DEPARTURE = range(2)


@compiled
def start_departure(episodes: Episodes, episode: int, level: float, depth: float) -> None:
    """Set the reference, less its season, and the first depth. They are NaN for a category."""
    episodes.level[episode], episodes.depth[episode], episodes.depth_samples[episode] = level, depth, 1.0
    episodes.depth_reference[episode] = episodes.depth_before[episode] = episodes.back[episode] = 0.0
    episodes.lately[episode, VALUE] = episodes.lately[episode, DEPARTURE] = math.nan
    for hour in range(HOURS):
        episodes.profile[episode, hour] = math.nan


@inline
def reference_of(episodes: Episodes, episode: int, rows: Readings, season: float) -> float:
    """Return the reference now. The detector's season gives it at first, and then its first days' profile."""
    time, reference = rows.times[rows.i], season + episodes.level[episode]
    hour = int(time % DAY * (HOURS / DAY)) % HOURS if time == time else 0
    kept = episodes.profile[episode, hour]
    if rows.age - episodes.born[episode] > SEASON_HOLDS and kept == kept:
        return kept
    episodes.profile[episode, hour] = reference if kept != kept else 0.5 * (kept + reference)
    return reference


@inline
def _depth_at(episodes: Episodes, episode: int, reference: float) -> float:
    """Return the depth, less where the cycle is lower: traffic that falls to a tenth loses less by night."""
    share = abs(reference) / episodes.depth_reference[episode]
    return episodes.depth[episode] * (share if share < 1.0 else 1.0)


@compiled
def weigh_evidence(
    episodes: Episodes, episode: int, departure: float, reference: float, spread: float
) -> None:
    if departure == departure:
        depth = _depth_at(episodes, episode, reference)
        sharpness = min(abs(depth) / spread, 1e6) if spread > 0.0 else 1e6
        evidence = (0.5 - departure / depth) * sharpness * sharpness / ROW_EVIDENCE
        back = episodes.back[episode] + max(-1.0, min(evidence, 1.0)) if evidence == evidence else BACK
        episodes.back[episode] = max(0.0, min(back, 2.0 * BACK))
    elif episodes.depth[episode] != episodes.depth[episode]:
        episodes.back[episode] = BACK


@compiled
def follow(episodes: Episodes, episode: int, rows: Readings, departure: float, reference: float) -> None:
    """Count a reading as away or calm, by the evidence so far, and end the episode if it is over."""
    if episodes.back[episode] > 0.0:
        episodes.calm[episode] += 1.0
    elif departure == departure:
        extend(episodes, episode, rows)
        if episodes.stands[episode]:
            _follow_depth(episodes, episode, rows, departure, reference)
    if episodes.calm[episode] >= CALM_ROWS and episodes.back[episode] >= BACK:
        note_update(episodes, episode, ENDED)
    else:
        _review(episodes, episode, rows)


@compiled
def note_move(episodes: Episodes, episode: int, value: float, departure: float) -> float:
    """Return how far a field has just moved, both in itself and against its reference."""
    move = math.inf
    for which, now in ((VALUE, value), (DEPARTURE, departure)):
        lately = episodes.lately[episode, which]
        if abs(now) < math.inf:
            move = min(move, abs(now - lately)) if lately == lately else 0.0
            episodes.lately[episode, which] = (
                lately + (now - lately) / LATELY_ROWS if lately == lately else now
            )
    return move


@compiled
def deepen(episodes: Episodes, episode: int, departure: float, reference: float, is_old: bool) -> None:
    """Take in a reading that is clearly away, and that the detector still finds wrong.

    One spike must not make an old departure so deep that its usual readings pass for a recovery.
    """
    size, depth = abs(departure), abs(_depth_at(episodes, episode, reference))
    samples = episodes.depth_samples[episode] = min(episodes.depth_samples[episode] + 1.0, DEPTH_ROWS)
    if is_old:
        size, samples = min(size, CLEAR * depth), DEPTH_ROWS
    depth = depth * math.exp(math.log(size / depth) / samples) if 0.0 < size / depth < math.inf else size
    episodes.depth[episode], episodes.depth_reference[episode] = (
        math.copysign(depth, departure),
        abs(reference),
    )
    episodes.back[episode] = 0.0


@inline
def _follow_depth(
    episodes: Episodes, episode: int, rows: Readings, departure: float, reference: float
) -> None:
    depth, rate = episodes.depth[episode], min(rows.elapsed / DEPTH_SECONDS, 0.5)
    episodes.depth[episode] *= 1.0 + rate * (max(0.0, min(departure / depth, CLEAR)) - 1.0)
    episodes.depth_reference[episode] += rate * (abs(reference) - episodes.depth_reference[episode])


@inline
def _review(episodes: Episodes, episode: int, rows: Readings) -> None:
    """Make a departure that has lasted the baseline. A warning then ends, and a critical one *stands*.

    A warning that still grows is left open, since a leak that became the baseline would never page.
    """
    age, period = rows.age - episodes.born[episode], rows.table.baseline_after[rows.policy]
    if not episodes.stands[episode]:
        if 2.0 * age // period > 2.0 * (age - rows.elapsed) // period:
            depth, spread = (
                abs(episodes.lately[episode, DEPARTURE]),
                detail(rows, episodes.slot[episode], SPREAD),
            )
            episodes.grows[episode] = depth > GROWTH * episodes.depth_before[episode] + 0.5 * spread
            episodes.depth_before[episode] = depth
        is_leak = episodes.grows[episode] and not is_critical(episodes, episode)
        if age >= period and episodes.rows[episode] >= CALM_ROWS and not is_leak:
            is_away = episodes.back[episode] < BACK and episodes.depth[episode] == episodes.depth[episode]
            episodes.stands[episode] = is_away
            stays = is_away and is_critical(episodes, episode)
            note_update(episodes, episode, SETTLED * is_away + ENDED * (not stays))
    elif age // DAY > (age - rows.elapsed) // DAY:
        depth = abs(episodes.depth[episode])
        if age >= STANDS_FOR and depth < GROWTH * episodes.depth_before[episode]:
            note_update(episodes, episode, ENDED)
        episodes.depth_before[episode] = depth
