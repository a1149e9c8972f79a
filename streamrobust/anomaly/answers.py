"""Where a detector's kernel writes what it makes of a batch."""

import math

from streamrobust.compiler.jit import Cube, Floats, Matrix
from streamrobust.compiler.state import State, scratch


class Answers(State):
    """Built with the arrays that are wanted, each with a row for each event. The others stay empty.

    `RobustDetector` fills in `expected` and `shares` only for scores that reach the `threshold`. A normal
    value lies further than its margin from what is expected as rarely as the threshold says.
    """

    threshold: float = math.nan  # No score reaches this, not even one from a damaged model.
    scores: Floats = scratch(0)
    expected: Matrix = scratch(0, 0)
    shares: Matrix = scratch(0, 0)
    margins: Matrix = scratch(0, 0)
    details: Cube = scratch(0, 0, 0)


NO_ANSWERS = Answers()
