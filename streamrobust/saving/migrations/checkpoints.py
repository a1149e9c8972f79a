"""The head and parts of release 0.1.0, shared out among the stages as version 1 of each one's state."""

from typing import Any

import numpy as np

from ..versions import Export


def head(old: Export) -> Export:
    reader = old["reader"]
    states = {
        "reader": _named("rows accepted unseen unmatched", [*reader["counts"], *reader["unseen"]]),
        "fields": _fields(reader["fields"]),
        "key columns": {"single": True},
        "keys": _named("last_seen evictions", old["keys"]),
    }
    return states | (_monitor(old) if "retired" in old else _supervised(old))


def part(learned_to: int, old: Export) -> tuple[int, Export, list[str], int]:
    if "detectors" not in old:
        return learned_to, {"predictions": old}, [], 0
    states = {"scores": _named("across along held", old["detectors"]) | {"alerts": old["alerts"]}}
    return learned_to, states | ({"incidents": old["incidents"]} if old["incidents"] else {}), [], 0


def _named(names: str, values: Any) -> Export:
    return dict(zip(names.split(), values, strict=True))


def _fields(old: Export) -> Export:
    columns = old.get("columns", {}).items()
    members = "numbers texts passed rejected word sightings"
    return old | {"columns": {name: _named(members, values) for name, values in columns}}


def _monitor(old: Export) -> Export:
    alerts, incidents = old["retired"]
    states = {"scores": {"judged": old["judged"], "evicted_alerts": alerts}}
    states["incidents"] = {"evicted_incidents": incidents}
    return states | ({"clock": old["clock"]} if old["clock"] else {})


def _supervised(old: Export) -> Export:
    states = {"targets": {"classes": old["classes"]}, "predictions": {"outcomes": old["outcomes"]}}
    if "task" not in old:
        return states
    trial_rows, unusable, learned = old["counts"]
    states["targets"] |= {
        "task": old["task"],
        "trial": old["trial"] and _named("texts numbers distinct words", old["trial"]),
        "trial_rows": trial_rows,
        "unusable": unusable,
        "held": [_rows(*held) for held in old["held"]],
    }
    states["predictions"] |= {"learned": learned, "runs": _named("counts changes last", old["runs"])}
    if old["waiting"]:
        joined, dropped, events, answers = old["waiting"]
        by_id = {id: event for id, *event in events}
        states["waiting"] = {"joined": joined, "dropped": dropped, "events": by_id, "answers": answers}
    return states


def _rows(positions: Any, keys: Any, fields: Any, extras: Export, partition: int | None) -> Export:
    extras, texts = extras | {"key": keys[0]}, {"key": keys[1]}
    if "id" in extras:
        texts["id"] = [id or "" for id in extras["id"]]
        extras["id"] = np.array([-1 if id is None else i for i, id in enumerate(extras["id"])], np.int64)
    rows = {"positions": positions, "partition": partition, "extras": extras, "texts": texts}
    return rows | _named("names joined columns", fields)
