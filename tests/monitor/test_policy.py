"""What the person on call can set: --for, --min-change, --planned, and settings for some keys."""

import numpy as np
import pyarrow as pa
import pytest

from streamrobust.monitor import Monitor
from streamrobust.monitor.incidents.record import pages
from streamrobust_connectors import StreamError, transform
from tests.monitor.support import long, servers, turn_of, watch
from tests.streaming import MONDAY


def faults():
    """Host 1 has a fault of three rows, and host 2 one of twenty."""
    fields = servers(600, 4)
    fields["ms"][300:303, 1] *= 4
    fields["ms"][450:470, 2] *= 4
    return fields


def paged(columns, **settings):
    return [(it.key, turn_of(it)) for it in pages(watch(columns, **settings))]


def test_a_fault_pages_only_once_it_has_lasted():
    assert paged(long(**faults())) == [("h001", 300), ("h002", 450)]
    assert paged(long(**faults()), lasting="5m") == [("h002", 455)]


def test_a_silence_must_last_too():
    present = np.ones((600, 4), bool)
    present[300:320, 0] = present[400:, 3] = False
    assert paged(long(present, **servers(600, 4)), lasting="1h") == [("h003", pytest.approx(459, abs=1))]


@pytest.mark.parametrize(
    "own",
    [
        {"lasting": "5m"},
        {"sensitivity": 0.01},
        {"direction": "down"},
        {"direction": {"ms": "down"}},
        {"min_change": "400%"},
        {"min_change": {"ms": 200}},
    ],
)
def test_a_pattern_sets_only_its_own_keys(own):
    assert paged(long(**faults()), key_settings={"h*1": own, "db-*": {"lasting": "1d"}}) == [("h002", 450)]


@pytest.mark.parametrize("time", ["at", None])
@pytest.mark.parametrize(
    ("settings", "alerted"),
    [
        ({"min_change": "20%"}, {"h001", "h002"}),
        ({"min_change": {"ms": "400%", "mb": "20%"}}, set()),
        ({"min_change": "20%", "key_settings": {"h001": {"min_change": {"ms": 200}}}}, {"h002"}),
    ],
)
def test_a_change_below_the_smallest_gives_no_alert(settings, alerted, time):
    monitor = Monitor(key="host", time=time, fields=["ms", "mb"], **settings)
    batches = transform(monitor, pa.table(long(**faults())))
    assert {key for batch in batches for key in batch["key"].to_pylist()} == alerted


def test_the_first_pattern_that_matches_counts():
    assert len(paged(long(**faults()), key_settings={"h001": {}, "*": {"lasting": "1h"}})) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"key_settings": {"a*": {"rate": 0.1}}}, r"rate cannot be set for the keys 'a\*'"),
        ({"key_settings": {"a*": {"sensitivity": 0}}}, "sensitivity must be"),
        ({"lasting": "soon"}, "--for must be a length"),
        ({"min_change": "much"}, "min_change must be"),
        ({"peers": "host"}, "the peers name the whole key"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(ValueError, match=message):
        Monitor(key="host", **settings)


@pytest.fixture
def planned(tmp_path):
    def write(first, last, host=""):
        (path := tmp_path / "planned.csv").write_text(
            f"start,end,host\n{MONDAY + 60 * first},{MONDAY + 60 * last},{host}\n"
        )
        return path

    return write


def test_planned_work_does_not_page_for_the_keys_that_it_names(planned):
    assert paged(long(**faults()), planned=planned(280, 500)) == []
    assert paged(long(**faults()), planned=planned(280, 500, "h002")) == [("h001", 300)]


def test_a_planned_outage_is_not_learned(planned):
    fields = servers(2000, 1)
    fields["ms"][300:1700] *= 4
    fields["ms"][1900:1910] *= 4
    assert paged(long(**fields), planned=planned(300, 1699)) == [("h000", 1900)]


@pytest.mark.parametrize(("back", "pages_at"), [(400, []), (600, [pytest.approx(415, abs=10)])])
def test_a_key_may_be_down_for_planned_work_but_no_longer(planned, back, pages_at):
    present = np.ones((600, 4), bool)
    present[300:back, 0] = False
    found = paged(long(present, **servers(600, 4)), planned=planned(300, 400, "h000"))
    assert [turn for _, turn in found] == pages_at


def test_planned_work_by_a_column_that_is_not_the_key_is_refused(tmp_path):
    (path := tmp_path / "planned.csv").write_text(f"rack,start,end\nr2,{MONDAY},{MONDAY + 60}\n")
    with pytest.raises(StreamError, match="'rack' is not the key: add a column 'host'"):
        Monitor(key="host", time="at", planned=path)


def test_a_pattern_that_no_key_matches_is_noted():
    monitor = Monitor(key="host", time="at", key_settings={"h*": {}, "wbe-*": {}})
    list(transform(monitor, pa.table(long(**servers(30, 2)))))
    assert [it for it in monitor.summary() if "settings" in it] == [
        "Note: No key has the settings for 'wbe-*'."
    ]
