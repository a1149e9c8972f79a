"""From the measures of a departure to one magnitude, and from that to a level.

| Measure | What it is | Where it is taken |
|---|---|---|
| size | The error over the field's noise and range. One that lasts a few rows counts for more. | detector |
| fall | How far below all its recent values a field is. | `collapse.py` |
| routine | The fleet's usual largest departure of that length. | `fleet/routine.py` |
| breadth | How many of the key's fields depart together. | `magnitude_of` |
| length | How long a field has been stuck or missing,, or a score high. | `stuck.py`, `tracker.py` |

A *magnitude* includes the sensitivity, so an incident is critical from 1.
"""

from streamrobust.anomaly.series.magnitude import row_magnitude
from streamrobust.compiler.jit import Floats, inline

from .record import Severity

CRITICAL_MAGNITUDE = 1.0
CRITICAL_SIZE = 2.05  # A lone field is critical at this size, which did best on five labelled sets.
CRITICAL_RUN = 6.0  # A stuck or missing field is critical at this many times the run that makes it a fault.
LASTING_SCORE = 5.0  # A broken relation or a rare category is critical at this running mean of its score.
GROSS_SCORE = 7.0  # Where there is no time to take a size by, one score this high is critical too.
FACTORS = (0.5, 0.7, 1.0, 1.4, 2.0)  # A backtest tries the sensitivity times each of these.
NOTICED_MAGNITUDE = CRITICAL_MAGNITUDE / max(FACTORS)  # From here a departure is an incident, alert or not.


@inline
def beyond_routine(magnitude: float, departure: float, routine: float) -> float:
    """Limit a magnitude to the departure's multiple of what is routine, where that is the less."""
    return magnitude if departure >= magnitude * routine else departure / routine


@inline
def magnitude_of(sizes: Floats, among: int) -> float:
    """Join the sizes of a row's fields. Those that depart together count more, and many chances less."""
    return row_magnitude(sizes, among) / CRITICAL_SIZE


@inline
def grade(magnitude: float) -> int:
    """Count the factors at which a magnitude is critical. Only a rise of this can change a severity."""
    count = 0
    for factor in FACTORS:
        count += int(magnitude * factor >= CRITICAL_MAGNITUDE)
    return count


def severity(magnitude: float) -> Severity:
    return "critical" if magnitude >= CRITICAL_MAGNITUDE else "warning"
