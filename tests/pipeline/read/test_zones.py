import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from streamrobust.pipeline.read.zones import from_local, offsets_at, zone_named
from tests.streaming import MONDAY

TIMES = (MONDAY + np.arange(0, 366 * 86_400, 877)) * 10**6


@pytest.fixture(autouse=True)
def no_system_files():
    zoneinfo.reset_tzpath([])
    zoneinfo.ZoneInfo.clear_cache()
    yield
    zoneinfo.reset_tzpath()


@pytest.mark.parametrize("name", ["Europe/Berlin", "Australia/Lord_Howe", "Pacific/Chatham", "-03:30"])
def test_offsets_are_arrows_without_the_systems_files(name):
    local = pc.local_timestamp(pa.array(TIMES, pa.timestamp("us", name)))
    clocks = local.cast(pa.int64()).to_numpy()
    assert np.array_equal(TIMES + 10**6 * offsets_at(TIMES, zone_named(name)), clocks)
    assert np.array_equal(from_local(clocks, zone_named(name), [0, 0]), TIMES)


@pytest.mark.parametrize("name", ["Berlin", "Europe", "../Berlin", "+25:00"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(ValueError, match="no time zone"):
        zone_named(name)
