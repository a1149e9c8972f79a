"""What has been learned outlives a change of settings."""

import numpy as np
import pytest

from streamrobust.monitor import Monitor
from streamrobust_connectors import StreamError
from streamrobust_connectors.protocol import check_settings
from tests.streaming import HOUR, MONDAY, as_batches, feed, pumps

ROWS, RESTART = 1500, 1200


def readings():
    return pumps(ROWS, keys=1) | {"at": MONDAY + HOUR * np.arange(ROWS)}


def restarted(columns, before, after):
    """Return the lines after a restart with other settings, and the monitor that wrote them."""
    early, late = as_batches(columns, [RESTART])
    first, second = (Monitor(**{"time": "at", "rate": 1e-5} | settings) for settings in (before, after))
    feed(first, [early], finish=False)
    head, changed = first.snapshot()
    check_settings(first.settings(), second.settings(), "the test")
    second.restore(head, [(name, first.part(name)) for name in changed])
    return feed(second, [late])[0], second


@pytest.mark.parametrize("before", [{"rate": 0.05}, {"min_change": 1e6}, {"emit": "incidents"}])
def test_an_earlier_policy_leaves_no_trace(before):
    right = feed(Monitor(time="at", rate=1e-5, emit="all"), as_batches(readings()))[0][RESTART:]
    assert restarted(readings(), before, {"emit": "all"})[0] == right


def test_a_smallest_change_takes_effect_at_a_restart():
    columns = readings()
    columns["heat"][RESTART + 2] += 100
    assert [line["row"] for line in restarted(columns, {}, {})[0]] == [RESTART + 2]
    assert restarted(columns, {}, {"min_change": 5000})[0] == []


@pytest.mark.parametrize("emit", ["alerts", "incidents"])
@pytest.mark.parametrize(
    ("before", "after", "used"),
    [
        ({}, {"ignore": "rpm"}, "heat, load"),
        ({}, {"fields": ["load", "heat"]}, "heat, load"),
        ({"ignore": "rpm"}, {}, "heat, load, rpm"),
        ({"fields": ["load", "heat"]}, {"fields": ["rpm", "heat", "load"]}, "heat, load, rpm"),
        ({}, {"categories": "pump"}, "heat, load, rpm"),
    ],
)
def test_other_fields_keep_what_was_learned_of_them(before, after, used, emit):
    columns = readings()
    columns["load"][RESTART + 2], columns["heat"][RESTART + 2] = 45, 85  # each alone is usual
    lines, monitor = restarted(columns, before | {"emit": emit}, after | {"emit": emit})
    assert {line.get("start_row", line["row"]) for line in lines} == {RESTART + 2}
    assert f"Fields used: {used}" in monitor.summary()


def test_the_incident_of_a_dropped_field_closes():
    columns = readings()
    columns["rpm"][RESTART - 100 :] = np.nan
    lines, _ = restarted(columns, {"emit": "incidents"}, {"emit": "incidents", "ignore": "rpm"})
    assert [(line["kind"], line["status"]) for line in lines] == [("missing", "closed")]


def test_a_field_that_is_misspelt_at_a_restart_is_refused():
    with pytest.raises(StreamError, match="did you mean 'heat'"):
        restarted(readings(), {}, {"fields": ["haet"]})


def test_a_change_of_identity_is_refused_by_name():
    with pytest.raises(StreamError, match="key was not set and is now 'pump'"):
        restarted(readings(), {}, {"key": "pump"})
