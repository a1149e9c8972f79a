"""From scored rows to records of incidents.

`stage.py` drives the steps, in this order:

1. `tracker.py`, a kernel, goes through the rows and keeps the `episodes.py` of each key and field up to date.
   It draws on `departures.py`, `recovery.py`, `stuck.py` and `silence.py`, and `severity.py` weighs them.
2. `life_cycle.py` gathers a key's episodes into incidents.
3. `fleet/groups.py` gathers the critical incidents into outages, and `recorder.py` gives out each
   `record.py`.

`absence.py` decides what becomes of a key that is overdue, and `state.py` is what is saved.
"""
