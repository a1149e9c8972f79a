"""Takes over the incidents of 0.1.0 and 0.2.0, which each key followed for itself, in its own part."""

import hashlib
import math

import numpy as np

from streamrobust.monitor.fleet.groups import Group, GroupsState, Paged
from streamrobust.monitor.incidents import episodes as pool
from streamrobust.monitor.incidents.life_cycle import IncidentState, Moment
from streamrobust.monitor.incidents.pauses import ABSENCES, fault_length
from streamrobust.monitor.incidents.readings import WHOLE_ROW
from streamrobust.monitor.incidents.recovery import BACK, STANDS_FOR, start_departure
from streamrobust.monitor.incidents.tracker import Tracker
from streamrobust.monitor.scoring.explanations import Reason

from ..structs import export_struct
from ..versions import Export
from .checkpoints import habits


def gathered_from_keys(old: Export) -> Export:
    """`old["keys"]` has each key's fields and state. A critical incident becomes a group of its own."""
    fields = tuple(dict.fromkeys(name for names, _ in old["keys"].values() for name in names))
    tracker, groups, incidents = Tracker(), GroupsState(), dict[str, list[IncidentState]]()
    tracker.resize("fields", len(fields))
    tracker.resize("keys", len(old["keys"]))
    for index, (key, (names, state)) in enumerate(old["keys"].items()):
        slots = [WHOLE_ROW, *(1 + fields.index(name) for name in names)]
        _take_pauses(tracker, index, slots, names, state)
        alerting = state.get("excursions", (state.get("alerting") or [])[:1])
        for incident in filter(None, [*alerting, *state["faults"], state.get("silence")]):
            id = hashlib.blake2b(repr((key, incident["number"], incident["start"])).encode(), digest_size=8)
            taken = IncidentState(id.hexdigest(), incident["number"], -math.inf)
            _take_episodes(tracker, index, slots, names, state, incident, taken)
            if not taken.open:
                continue
            incidents.setdefault(key, []).append(taken)
            if taken.magnitude:
                groups.groups[taken.id] = Group(taken.id, 0, -math.inf, {}, {key: {"": -math.inf}}, open=1)
                groups.paged[taken.id] = Paged(taken.id, incident.get("first_kind") or incident["kind"], "")
    row, time = max((state["last"] for _, state in old["keys"].values()), default=(0, 0.0))
    at = Moment(row, time if time == time else 0.0)
    state = {"keys": list(old["keys"]), "fields": fields, "watch": tracker, "incidents": incidents, "at": at}
    state["indices"] = {key: index for index, key in enumerate(old["keys"])}
    return export_struct(state | {"groups": groups, "dropped_incidents": old["dropped_incidents"]})


def _take_pauses(tracker: Tracker, key: int, slots: list[int], names: list[str], state: Export) -> None:
    known, arrivals, runs = habits(names, state), tracker.arrivals, np.asarray(tracker.runs)[key]
    slots = slots[: len(known["ended"])]
    tracker.pauses.ended[key, slots], tracker.pauses.longest[key, slots] = known["ended"], known["longest"]
    arrivals.age[key], arrivals.totals[key], arrivals.last[key] = known["age"], known["totals"], state["last"]
    arrivals.rows[key], arrivals.heard_at[key] = known["ended"].max(initial=1.0), 0.0
    tracker.incidents[key] = state["count"]
    old = state["watch"]["values"]["runs"] if "watch" in state else state["runs"]["values"]
    runs["length"][slots[1:]], runs["value"][slots[1:]] = old["length"].T, old["value"]
    runs["start"][slots[1:]] = np.dstack([old["start_row"].T, old["start_time"].T])
    runs["lowest"][slots[1:]] = old.get("lowest", math.inf)
    step = known["totals"][ABSENCES] / max(known["ended"][WHOLE_ROW, ABSENCES], 1.0)
    patience = fault_length(tracker.pauses, key, WHOLE_ROW, ABSENCES, step)
    arrivals.deadline[key], arrivals.is_expected[key] = min(patience, STANDS_FOR), patience < math.inf
    if "watch" in state:
        muted = state["watch"]["values"]["excursions"]["muted"]
        np.asarray(tracker.departures.courses)["muted"][key, slots] = muted


def _take_episodes(
    tracker: Tracker,
    key: int,
    slots: list[int],
    names: list[str],
    state: Export,
    incident: Export,
    taken: IncidentState,
) -> None:
    """Give an incident an episode for each field that it held. Those of 0.1.0 are all on their way back."""
    episodes, held = tracker.episodes, state.get("watch", {}).get("values", {}).get("excursions")
    kind, own = pool.DEPARTED, [1 + column for column in incident["slots"]]
    if incident is state.get("silence"):
        kind, own = pool.SILENT, [WHOLE_ROW]
    elif any(incident is fault for fault in state["faults"]):
        kind = pool.STUCK if incident["kind"] == "stuck" else pool.MISSING
    else:
        own = np.flatnonzero(held["holder"] == incident["number"]).tolist() if held else own[:1]
    taken.magnitude = float(incident.get("critical", False))
    items = {item["field"]: item for item in incident["fields"]}
    weights = dict(zip(items, incident.get("weights") or [], strict=False))
    episodes.make_room(len(own))
    row, time = incident["start"]
    for slot in own:
        episode = pool.begin(episodes, key, slots[slot], kind, row, time, tracker.arrivals.age[key])
        name = names[slot - 1] if slot else next((n for n in items if items[n].get("category")), "")
        item = items.get(name, {})
        episodes.end[episode] = incident["end"] if kind == pool.DEPARTED else state["last"]
        episodes.peak[episode] = episodes.magnitude[episode] = taken.magnitude
        episodes.value[episode], episodes.expected[episode] = item.get("value"), item.get("expected")
        episodes.told[episode] = np.nan_to_num(abs(episodes.value[episode] - episodes.expected[episode]))
        episodes.weight[episode], episodes.peak_score[episode] = weights.get(name, 1.0), incident["peak"]
        episodes.alerts[episode] = 0 if taken.open else incident["alerts"]
        taken.category = Reason(**item) if item.get("category") else taken.category
        start_departure(episodes, episode, math.nan, math.nan)
        episodes.back[episode] = BACK
        if held and kind == pool.DEPARTED:
            episodes.end[episode] = max(tuple(held["end"][slot]), tuple(incident["end"]))
            episodes.level[episode], episodes.depth[episode] = held["level"][slot], held["depth"][slot]
            episodes.back[episode], episodes.calm[episode] = held["back"][slot], held["calm"][slot]
            episodes.depth_reference[episode] = held["reference"][slot] if "reference" in held else 0.0
            episodes.rows[episode] = held["away"][slot]
        taken.open.append(episode)
    pool.clear_updates(episodes)
