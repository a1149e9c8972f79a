"""When a run of alerts is over, and whether it was a glitch or the start of a new normal."""

import math

import msgspec

FEWEST_QUIET, MOST_QUIET = 30, 300  # rows without an alert end a run: as many as it has lasted
LASTING_ALERTS = 30  # on one side, after which a run that is still going is called a change of regime
REGIME_ALERTS = 3  # after fewer, a value that stays near theirs is as likely to be wandering
REGIME_SHARE = 0.75  # of the later rows, nearer to the alerts than to what was expected
KEPT_SHARE = 1 / 3  # of the mean departure: a field with less left of it has come back
NEXT_ROWS = 5  # over which a cycle does not move far


class Burst(msgspec.Struct):
    """A run of alerts, seen through the field that led the first of them.

    The rows after it are compared with `baseline` and `level`. Without a time, those are the first expected
    value and the mean of the alerts. With one the baseline moves, so they are those of the last alert that
    came right after another, and only the next few rows are compared.
    """

    timed: bool
    baseline: float
    rising: bool
    level: float = math.nan
    departure: float = 0.0  # from the expected value: its mean over the alerts
    alerts: int = 0  # that the field led
    rows: int = 0
    quiet: int = 0
    compared: int = 0
    away: int = 0

    def add_alert(self, value: float, expected: float, *, leads: bool) -> None:
        """Take in an alert: the field's value and expected value, and whether it leads this one too."""
        if leads and not (self.timed and self.quiet):
            self.alerts, self.compared, self.away = self.alerts + 1, 0, 0
            self.departure += (abs(value - expected) - self.departure) / self.alerts
            if self.timed or self.alerts == 1:
                self.level, self.baseline = value, expected
            else:
                self.level += value / self.alerts - self.level / self.alerts
        else:
            self._compare([value])
        self.rows, self.quiet = self.rows + self.quiet + 1, 0

    def add_quiet(self, values: list[float]) -> None:
        """Take in the field's values in rows that are no alerts."""
        self.quiet += len(values)
        self._compare(values)

    def _compare(self, values: list[float]) -> None:
        middle, above = self.level / 2 + self.baseline / 2, self.level > self.baseline
        sides = [value > middle for value in values if value == value]
        sides = sides[: NEXT_ROWS - self.compared] if self.timed else sides
        self.compared += len(sides)
        self.away += sides.count(above)

    @property
    def quiet_needed(self) -> int:
        """How many more quiet rows end the run."""
        return min(max(self.rows, FEWEST_QUIET), MOST_QUIET) - self.quiet

    @property
    def is_lasting(self) -> bool:
        return self.alerts >= LASTING_ALERTS and self._keeps_side

    @property
    def stayed(self) -> bool:
        """Whether the field has stayed where the alerts found it."""
        return self.alerts >= REGIME_ALERTS and self._keeps_side and self.away > REGIME_SHARE * self.compared

    @property
    def _keeps_side(self) -> bool:
        shift = self.level - self.baseline
        return (shift if self.rising else -shift) >= KEPT_SHARE * self.departure
