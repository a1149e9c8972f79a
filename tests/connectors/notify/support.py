"""A processor whose incidents are scripted."""

import math

import msgspec

from streamrobust.monitor import Incident
from streamrobust_connectors.notify.follower import open_ledger

START = 1_772_352_000  # 2026-03-01 08:00 UTC
HOUR, DAY = 3600, 86_400


def record(row, status, key="a", *, at=START, **more):
    """Each key has one incident, which is its own group unless told otherwise."""
    time = None if at is None else at * 10**6
    members = {
        "row": row,
        "time": time,
        "key": key,
        "labels": {"host": key},
        "id": key,
        "incident": 1,
        "group": key,
        "status": status,
        "kind": "outlier",
        "first_kind": "outlier",
        "severity": "critical",
        "start": time or 0,
        "end": (time or 0) + 60_000_000 if status == "closed" else None,
        "start_row": row,
        "end_row": None,
        "fields": [{"field": "heat", "value": 95.0, "expected": 60.25, "share": 1.0}],
    }
    return msgspec.convert(members | more, Incident)


def fault(row, key, at=START):
    return record(row, "open", key, at=at), record(row + 1, "closed", key, at=at)


class Scripted:
    """Is followed by a notifier. Each saved ledger is added to the list `disk`, whose last is resumed."""

    def __init__(self, notifier, *, disk=None, still_open=(), endless=True, step=60.0):
        self._notifier, self._open, self._step = notifier, still_open, step
        self._latest, self._now, self.position = (), math.nan, 0
        ledger = None if disk is None else open_ledger(disk[-1] if disk else None, "the disk")
        store = None if disk is None else disk.append
        self.follower = notifier.follow(self, ledger, endless=endless, store=store)
        self.follower.dispatch()

    def latest_incidents(self):
        return self._latest

    def open_incidents(self):
        return self._open

    def latest_time(self):
        return None if self._now is None else (self._now, self._step)

    def gives(self, *records, lag=0, now=None):
        """Process a batch. The rows reach the time `now`, or that of the last record."""
        self._latest = records
        self._now = now or (records[-1].time and records[-1].time / 1e6 if records else self._now)
        self.position = max([self.position + 1, *(it.row + 1 for it in records)])
        self.follower.collect()
        self.follower.commit(self.position, lag)
        return self


def told(webhook):
    return [f"{it['id']} {it['status']}" for it in webhook.bodies]


def paged(webhook):
    return "".join(it["id"] for it in webhook.bodies if it["status"] == "firing")
