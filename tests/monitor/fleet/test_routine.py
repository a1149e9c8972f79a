import numpy as np
import pytest
from scipy.signal import lfilter

from streamrobust.monitor.fleet import routine
from streamrobust.monitor.incidents.record import pages
from tests.monitor.support import blips, fleet, long, steady, turn_of, watch

SHAPES = {
    "blips": blips,
    "log-normal": lambda rng, size: rng.lognormal(3, 1, size),
    "Pareto": lambda rng, size: 100 + 100 * rng.pareto(2, size),
    "wandering": lambda rng, size: 1000 + rng.normal(size=size).cumsum(axis=0),
    "lone errors": lambda rng, size: lfilter(np.ones(5), [1], rng.poisson(0.004, size), axis=0),
}


@pytest.mark.parametrize("keys", [15, 120])
@pytest.mark.parametrize("shape", SHAPES)
def test_pages_grow_with_neither_the_keys_nor_the_tail(shape, keys):
    assert len(pages(watch(fleet(SHAPES[shape], keys=keys, rows=1440)))) <= 2


def test_a_blip_that_is_routine_in_a_fleet_pages_in_a_lone_series():
    assert len(pages(watch(fleet(blips, keys=1, rows=1440)))) >= 3


def test_a_fault_smaller_than_the_blips_pages_once_it_lasts():
    values = blips(np.random.default_rng(0), (900, 30))
    values[700:720, 7] += 1500
    assert [(it.key, turn_of(it)) for it in pages(watch(long(value=values)))] == [("h007", 702)]


def test_one_gross_value_pages_at_once_where_there_are_no_blips():
    values = steady(np.random.default_rng(0), (400, 30))
    values[300, 7] *= 5
    assert [(it.key, turn_of(it)) for it in pages(watch(long(value=values)))] == [("h007", 300)]


def test_faults_in_many_blocks_and_one_that_stays_excuse_no_other():
    rng = np.random.default_rng(0)
    values, starts = steady(rng, (2400, 30)), range(400, 2400, 200)
    values[200:, 29] *= rng.uniform(3, 7, 2200)
    for key, start in enumerate(starts):
        values[start : start + 8, key] *= 3
    paged = {it.key for it in pages(watch(long(value=values)))}
    assert paged == {"h029", *(f"h{key:03}" for key in range(len(starts)))}


def test_a_key_in_other_units_than_the_rest_still_pages():
    values = np.random.default_rng(0).normal(1, 0.02, (600, 12)) * np.tile([20, 9e8, 9e8], 4)
    values[500:510, 3] *= 3
    assert [it.key for it in pages(watch(long(value=values)))] == ["h003"]


@pytest.mark.parametrize("step", [60.0, 3600.0])
def test_the_level_matches_a_plain_version(step):
    state, rng, keys = routine.Routine(), np.random.default_rng(0), 2
    state.resize("fleets", 1)
    state.resize("fields", 1)
    state.keys[0], state.scale[0, 1] = keys, 40.0
    blocks, block, length = [], [], 30
    for departure in rng.lognormal(0, 1, 14_000).tolist():
        routine.note_departure(state, 0, 1, routine.LASTING, departure)
        routine.count_row(state, 0, step)
        block.append(departure)
        if len(block) < keys * (length if blocks else 12):
            continue
        if len(blocks) == 48 and 2 * length * step <= 3600:
            blocks, length = list(map(max, blocks[::2], blocks[1::2])), 2 * length
        blocks, block = [*blocks[-47:], max(block)], []
        low, median, high = (sorted(blocks)[len(blocks) * quarters // 4] for quarters in (1, 2, 3))
        level = max(median * min(high / low, 4) ** 0.5, min(max(blocks), 0.15 * 40))
        assert routine.routine_level(state, 0, 1, routine.LASTING) == pytest.approx(4 * 0.5 * level)
    assert length == (60 if step == 60 else 30)
