import gc

import pytest

from streamrobust_connectors.collector import without_collections


@pytest.mark.parametrize("on", [True, False])
def test_the_collector_is_left_as_it_was_found(on):
    (gc.enable if on else gc.disable)()
    try:
        with pytest.raises(ValueError, match="False"), without_collections():
            raise ValueError(gc.isenabled())
        assert gc.isenabled() == on
    finally:
        gc.enable()
