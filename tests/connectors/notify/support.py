"""A processor whose incidents are scripted."""

import msgspec

from streamrobust.monitor import Incident


def record(row, status, number=1, *, key="a", severity="warning", kind="outlier", **more):
    start = 1_772_352_000_000_000  # 2026-03-01 08:00 UTC
    members = {
        "row": row,
        "key": key,
        "labels": {"host": key},
        "id": f"{key}/0/{number}",
        "status": status,
        "kind": kind,
        "first_kind": kind,
        "severity": severity,
        "start": start,
        "end": start + 60_000_000 if status == "closed" else None,
        "start_row": number,
        "fields": [{"field": "heat", "value": 95.0, "expected": 60.25, "share": 1.0}],
        "end_row": None,
        "time": start,
        "incident": number,
        "group": f"{key}/0/{number}",
    }
    return msgspec.convert(members | more, Incident)


class Scripted:
    """Is followed by a notifier, and has caught up unless it is told where earlier runs `reached`."""

    def __init__(self, notifier, *, reached=None, still_open=()):
        self._open, self._latest = still_open, ()
        self.follower = notifier.follow(self)
        self.follower.restored(reached or 0)
        if reached is None:
            self.follower.publish(lag=0)

    def latest_incidents(self):
        return self._latest

    def open_incidents(self):
        return self._open

    def gives(self, *records, lag=0):
        self._latest = records
        self.follower.collect()
        self.follower.publish(lag)


def told(webhook):
    return [(it["labels"]["host"], it["status"], it["severity"]) for it in webhook.bodies]
