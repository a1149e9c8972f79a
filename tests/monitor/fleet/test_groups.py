import numpy as np
import pytest

from streamrobust.monitor import Monitor
from streamrobust.monitor.incidents.record import pages
from tests.monitor.support import long, servers, turn_of, watch
from tests.streaming import as_batches, feed, feed_with_restarts

ZONES = ["east"] * 12 + ["west"] * 18


def outage():
    fields = servers(700, 30)
    fields["ms"][400:460, :12] *= 5
    fields["ms"][400:460, 9] *= 3
    fields["mb"][420:430, 20] *= 3
    return fields


def test_an_outage_is_one_page_that_names_the_worst_key_and_what_all_share():
    found = watch(long(zone=ZONES, **outage()))
    page, other = pages(found)
    assert (page.key, page.id, turn_of(page)) == ("h009", page.group, 400)
    assert (page.members, page.shared) == (12, {"zone": "east"})
    assert page.summary.endswith("among 12 keys with zone=east")
    members = [it for it in found if it.group == page.group]
    assert {it.key for it in members if it.status == "closed"} == {f"h{key:03}" for key in range(12)}
    assert (other.key, other.members, turn_of(other)) == ("h020", 1, 420)


def test_the_page_comes_with_the_last_row_of_its_step():
    monitor, columns = Monitor(key="host", time="at"), long(**outage())
    monitor.process(as_batches(columns, [401 * 30])[0])
    assert [it.row for it in pages(monitor.latest_incidents())] == [401 * 30 - 1]


def test_a_change_that_rolls_through_the_fleet_is_one_page():
    fields = servers(600, 30)
    for key in range(30):
        fields["mb"][400 + 3 * key :, key] *= 2
    found = watch(long(**fields))
    (page,) = pages(found)
    assert (page.key, found[-1].members) == ("h000", 30)


def test_fields_that_go_missing_together_are_one_page_however_late_each_turns_critical():
    fields = servers(1200, 8)
    for key in range(8):
        fields["ms"][100 : 100 + 4 * key, key] = np.nan
    fields["ms"][400:] = np.nan
    found = watch(long(**fields))
    assert len({turn_of(it) for it in found if it.is_critical and it.status == "ongoing"}) > 3
    assert len(pages(found)) == 1


def test_a_file_that_is_sorted_by_key_pages_for_each_fault():
    fields = servers(600, 4)
    fields["ms"][200:210, 1] *= 5
    fields["ms"][500:510, 3] *= 5
    columns = long(**fields)
    by_key = {name: column[np.argsort(columns["host"], kind="stable")] for name, column in columns.items()}
    assert [(it.key, turn_of(it)) for it in pages(watch(by_key))] == [("h001", 200), ("h003", 500)]


@pytest.mark.parametrize("peers", [None, "zone"])
@pytest.mark.parametrize("seed", range(2))
def test_the_fleet_depends_on_neither_batches_threads_nor_restarts(seed, peers):
    rng, present = np.random.default_rng(seed), np.ones((700, 30), bool)
    present[300:, 25] = present[:300, 26] = present[500:, 27] = present[550:600, 28] = False
    columns = long(present & (rng.random(present.shape) > 0.01), zone=ZONES, **outage())

    def make(threads=1):
        return Monitor(key="host", time="at", peers=peers, emit="incidents", threads=threads)

    whole = feed(make(), as_batches(columns))[0]
    pages_at = [line["row"] for line in whole if line["severity"] == "critical"][:1]
    cuts = [*rng.integers(len(columns["at"]), size=6), *(row - 9 for row in pages_at)]
    assert {"outlier", "missing"} <= {line["kind"] for line in whole if line["severity"] == "critical"}
    assert feed_with_restarts(lambda: make(threads=2), as_batches(columns, cuts))[0] == whole


def test_incidents_that_differ_never_share_an_id():
    """Each run numbers its rows and incidents alike, as after a crash on a pipe, or from one model."""
    ids = []
    for seed in range(3):
        fields = servers(300, 1, seed)
        fields["ms"][200:] = np.nan
        columns = {name: column for name, column in long(**fields).items() if name != "at"}
        ids += {it.id for it in watch(columns, time=None) if it.kind == "missing"}
    assert len(set(ids)) == len(ids) == 3


def test_a_fault_that_begins_as_a_silence_is_noticed_is_a_page_of_its_own():
    present, fields = np.ones((400, 6), bool), servers(400, 6)
    present[300:, 0] = False
    fields["ms"][310:330, 3] *= 20
    assert sorted(it.key for it in pages(watch(long(present, **fields)))) == ["h000", "h003"]
