"""The heads and parts of a pipeline's state, as earlier releases laid them out.

In 0.1.0 a processor had one state, which is shared out here among the stages as version 1 of each one's. In
0.2.0 a part was a list, and could be newer than its head.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..versions import Export


def upgraded_head(layout: int, old: Export, settings: Mapping[str, Any]) -> Export:
    states = _shared_out(old, settings) if layout == 1 else old
    if layout < 3 and "waiting" in states:
        states["waiting"]["names"] = states["fields"]["names"]
    if layout < 3 and (scores := states.get("scores")):
        rows = states["intervals"]["rows"] if "intervals" in states else states["reader"]["accepted"]
        states["alerts"] = {"judged": scores["judged"], "count": scores["evicted_alerts"], "rows": rows}
        states["tracking"] = {"keys": {}, "dropped_incidents": states["incidents"]["evicted_incidents"]}
    return states


def _shared_out(old: Export, settings: Mapping[str, Any]) -> Export:
    reader = old["reader"]
    states = {
        "reader": _named("rows accepted unseen unmatched", [*reader["counts"], *reader["unseen"]]),
        "fields": _fields(reader["fields"]),
        "key columns": {"names": [settings["key"]] if settings["key"] else []},  # a key was one column
        "keys": _named("last_seen evictions", old["keys"]),
    }
    return states | (_monitor(old) if "retired" in old else _supervised(old))


def upgraded_part(key: str, part: list[Any], head: Export | None) -> Export:
    """Return a key's part, and move to the head what the key used to count and follow for itself."""
    upgraded = (
        _named("learned_to states fields", part[:3]) if len(part) > 2 else _first_part(*part, head=head)
    )
    if head and "scores" in upgraded["states"]:
        head["alerts"]["count"] += upgraded["states"]["scores"]["alerts"]
    if incidents := upgraded["states"].pop("incidents", None):
        if head:
            head["tracking"]["keys"][key] = upgraded["fields"], incidents
        else:
            upgraded["states"]["habits"] = habits(upgraded["fields"], incidents)
    return upgraded


def habits(fields: list[str], incidents: Export) -> Export:
    """Return what a key knew of its usual pauses, from the state in which it followed its incidents."""
    if watch := incidents.get("watch"):
        runs, pulse, age = (watch["values"][name] for name in ("runs", "pulse", "age"))
    else:
        runs, pulse, age = incidents["runs"]["values"], {"gaps": incidents["silences"]["values"]}, 86_400.0
    pauses = pulse["gaps"], pulse.get("absences", {})
    ended, longest, totals = ([it.get(name, 0.0) for it in pauses] for name in ("ended", "longest", "total"))
    return {
        "fields": fields[: len(runs["value"])],
        "age": age,
        "totals": np.array(totals),
        "ended": np.vstack([ended, runs["ended"].T]),
        "longest": np.vstack([longest, runs["longest"].T + 1]),
    }


def _first_part(learned_to: int, old: Export, *, head: Export | None) -> Export:
    states = {"predictions": old}
    if "detectors" in old:
        states = {"scores": _named("across along held", old["detectors"]) | {"alerts": old["alerts"]}}
        states |= {"incidents": old["incidents"]} if old["incidents"] else {}
    return {"learned_to": learned_to, "states": states, "fields": head["fields"]["names"] if head else []}


def unlearned_rows(rows: Any, learned_to: dict[str, int]) -> Any:
    """Leave out the rows that a part which was newer than its head has learned, and forget it once past."""
    if not (learned_to and len(rows)):
        return rows
    limits = np.array([learned_to.get(key, -1) for key in rows.keys.texts])
    if rows.positions[-1] > max(learned_to.values()):
        learned_to.clear()
    return rows.take(np.flatnonzero(rows.positions > limits[rows.keys.codes]))


def with_row_count(old: Export) -> Export:
    """Version 1 of the table of keys went by positions, from the last of which the count of rows goes on."""
    return old | {"rows": 1 + max(old["last_seen"].values(), default=-1)}


def named_columns(old: Export) -> Export:
    """Version 1 of a learner's held rows had its columns in dicts, by name."""
    extras, texts = old["extras"], old["texts"]
    names = {"time": "times", "offset": "offsets", "target": "targets", "origin": "events"}
    columns = {names.get(name, name): column for name, column in extras.items() if name not in texts}
    return old | columns | {f"{name}s": (extras[name], texts[name]) for name in texts}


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
