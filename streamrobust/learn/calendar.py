"""A column of times as fields that a learner can use: the hour, the day of the week and the season."""

import numpy as np

from streamrobust.pipeline.read.cells import Cells, Floats
from streamrobust.pipeline.read.times import DAY, NO_TIME, SECOND
from streamrobust.pipeline.rows import Rows
from streamrobust.pipeline.stages import Models, ReadStage

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
DAY_KINDS = ("Mon-Fri", "Sat", "Sun")
THURSDAY = 3  # the first day of 1970
YEAR = 365.2425
HOURS = [f"{kind} {start:02}h" for kind in DAY_KINDS for start in range(24)]
SHARES = {hour: (5 if i < 24 else 1) / (7 * 24) for i, hour in enumerate(HOURS)} | dict.fromkeys(
    DAYS[:5], 1 / 7
)


class Calendar(ReadStage[Rows]):
    """Puts them before the other fields, in local time. List it after the clock and the fields.

    Trees split on the numbers as they are. A `linear` model gets a flag for each hour of each kind of day.
    Leave out the `season` where the model must predict far beyond what it has learned: a yearly wave that is
    fitted to a few weeks is a steep trend.
    """

    name = "calendar"

    def __init__(self, column: str, *, linear: bool, season: bool = True) -> None:
        self._column, self._linear, self._season = column, linear, season

    def read(self, cells: Cells, rows: Rows) -> None:
        times = rows.times
        days = np.where(times == NO_TIME, np.nan, (times + SECOND * rows.offsets) / DAY)
        hour, weekday, season = np.round(24 * (days % 1), 6), (days // 1 + THURSDAY) % 7, days / YEAR % 1
        found = (
            _flags(hour, weekday, season)
            if self._linear
            else {"hour": hour, "weekday": weekday, "season": season}
        )
        found = {name: it for name, it in found.items() if self._season or not name.startswith("season")}
        rows.names = (*(f"{self._column}.{name}" for name in found), *rows.names)
        rows.joined, rows.columns = [0] * len(found) + rows.joined, [*found.values(), *rows.columns]

    def summary(self, models: Models) -> list[str]:
        return [f"Calendar fields from: {self._column}"]


def _flags(hour: Floats, weekday: Floats, season: Floats) -> dict[str, Floats]:
    absent, slot = 0 * hour, 24 * np.maximum(weekday - 4, 0) + hour // 1
    found = {name: absent + (slot == number) for number, name in enumerate(HOURS)}
    found |= {name: absent + (weekday == number) for number, name in enumerate(DAYS[:5])}
    return found | {"season.sin": np.sin(2 * np.pi * season), "season.cos": np.cos(2 * np.pi * season)}
