"""The state of `learn` and `predict`, as releases 0.1.0 and 0.2.0 kept it."""

import numpy as np

from ..versions import Export, Migrations
from .checkpoints import named_columns


def _with_former_defaults(old: Export) -> Export:
    """Keys that come later get models of the same meaning as those that the run has trained."""
    return old | {"defaults": {"estimate": "typical", "follow_bursts": False, "denoise": True}}


def _with_answers_in_events(old: Export) -> Export:
    """An event with no answer is still among the held rows, and will be joined when those are let go."""
    answers = old.get("answers", {})
    events = {
        id: {"key": key, "values": values, "answer": answers[position]}
        for id, (position, key, values) in old.get("events", {}).items()
        if position in answers
    }
    return {name: old[name] for name in ("joined", "dropped", "names")} | {"waiting": events}


def _before_the_join(old: Export) -> Export:
    """Held rows had been joined already. A label has its event's fields, and finds the event again."""
    is_label = old["events"] >= 0 if len(old.get("events", ())) else np.zeros(0, bool)
    return {name: it for name, it in old.items() if name != "events"} | {"is_bare": is_label}


PREDICTIONS: Migrations = (_with_former_defaults,)
JOIN: Migrations = (_with_answers_in_events,)
HELD_ROWS: Migrations = (named_columns, _before_the_join)
