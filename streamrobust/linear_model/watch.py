"""Decides when a challenger is worth its cost: on a growing schedule, and when the loss jumps."""

from streamrobust.compiler.jit import Floats, inline
from streamrobust.compiler.state import State, scratch

from ..core.blocks import BlockMeans, add_value, closed_means, median_of_means
from ..core.schedule import Schedule, is_due, restart
from .frame import CAPACITY

BLOCKS = 16  # together as long as the reservoir, so that their median jumps when half of it is new
PATIENCE = 64  # events to the next challenge after a jump or a change of model


class Watch(State):
    losses: BlockMeans
    alarm_level: float  # set by each challenge
    schedule: Schedule
    work: Floats = scratch(BLOCKS)

    def __init__(self) -> None:
        losses = BlockMeans(blocks=BLOCKS, size=CAPACITY // BLOCKS)
        super().__init__(losses=losses, schedule=Schedule(growth=1.0, longest=16_384))


@inline
def calls_for_challenge(watch: Watch, loss: float, young: bool) -> bool:
    """Note an event's bounded loss, and say whether to challenge the model now."""
    closed, now = add_value(watch.losses, loss), watch.losses.seen
    if closed and loss_has_jumped(watch, now):
        stay_alert(watch)
        watch.schedule.next = now
    watch.schedule.growth = 0.3 if young else 1.5
    return is_due(watch.schedule, now)


@inline
def stay_alert(watch: Watch) -> None:
    """Challenge again soon. One that comes early in a change fails, and takes its losses for the usual."""
    restart(watch.schedule, watch.losses.seen, PATIENCE)


@inline
def loss_has_jumped(watch: Watch, now: int) -> bool:
    if now - watch.schedule.start < CAPACITY:  # the schedule is still brisk from the last time
        return False
    means = closed_means(watch.losses)
    newest = means[(watch.losses.closed - 1) % len(means)]
    return newest > watch.alarm_level and median_of_means(means, watch.work) > watch.alarm_level
