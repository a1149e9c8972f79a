"""Champion and challenger: when to fit a model afresh to the reservoir, and when it replaces the one in use.

Reweighting cannot leave a bad start or an old regime, since it distrusts the events that would show the
way out. A fit from nothing can. Each learner brings its own fitting step.
"""

import math

from streamrobust.compiler.jit import Floats, inline
from streamrobust.compiler.state import State, scratch, setting

from .blocks import BlockMeans, add_value, closed_means, median_of_means
from .schedule import Schedule, is_due, restart

HELD_OUT = 4  # every fourth event judges the challenger, which would flatter itself on its own events
TAKEOVER = 0.6  # of the champion's robust risk: a rough fit with less shows it to be stale
SIGNIFICANT = 3.0  # standard errors, in McNemar's test
BLOCKS = 16  # of losses, together as long as the reservoir, so that their median jumps when half of it is new
YOUNG_GROWTH, MATURE_GROWTH = 0.3, 1.5  # the wait for a routine challenge, over the time since a restart
PATIENCE = 64  # events to the next challenge, after a jump in the loss or a takeover


@inline
def has_lower_risk(challenger: float, champion: float) -> bool:
    """The test for a takeover among regressions."""
    return challenger < TAKEOVER * champion


@inline
def is_right_more_often(wins: int, losses: int) -> bool:
    """The test among classifiers: McNemar's, on the events that only one of the two got right."""
    return wins - losses > SIGNIFICANT * math.sqrt(wins + losses)


class RefitTrigger(State):
    """Calls for a challenge on a growing schedule, and when the MOM of the losses passes `alarm_level`."""

    window: int = setting()
    losses: BlockMeans
    alarm_level: float  # set by each challenge
    schedule: Schedule
    work: Floats = scratch(BLOCKS)

    def __init__(self, window: int) -> None:
        losses = BlockMeans(blocks=BLOCKS, size=window // BLOCKS)
        super().__init__(window=window, losses=losses, schedule=Schedule(longest=32 * window))


@inline
def calls_for_challenge(trigger: RefitTrigger, loss: float, young: bool) -> bool:
    """Note an event's bounded loss, and say whether to challenge the model now."""
    closed, now = add_value(trigger.losses, loss), trigger.losses.seen
    if closed and _loss_has_jumped(trigger, now):
        challenge_soon(trigger)
        trigger.schedule.next = now
    trigger.schedule.growth = YOUNG_GROWTH if young else MATURE_GROWTH
    return is_due(trigger.schedule, now)


@inline
def challenge_soon(trigger: RefitTrigger) -> None:
    """Restart the schedule. A challenge that comes early in a change fails, and so must be repeated."""
    restart(trigger.schedule, trigger.losses.seen, PATIENCE)


@inline
def _loss_has_jumped(trigger: RefitTrigger, now: int) -> bool:
    if now - trigger.schedule.start < trigger.window:  # the waits are still short from the last restart
        return False
    means = closed_means(trigger.losses)
    newest = means[(trigger.losses.closed - 1) % len(means)]
    return newest > trigger.alarm_level and median_of_means(means, trigger.work) > trigger.alarm_level
