import json

import numpy as np
import pytest

from streamrobust_connectors.kafka.client import Fetched
from streamrobust_connectors.kafka.decoding import Decoding
from tests.pipeline.read.wide import wide_rows
from tests.streaming import MONDAY


def topic(wrapped):
    def event(op, before, after, second):
        source = {"connector": "postgresql", "lsn": 1000 + second, "ts_ms": (MONDAY + second) * 1000}
        payload = {
            "before": before,
            "after": after,
            "source": source,
            "op": op,
            "ts_ms": 5,
            "transaction": None,
        }
        schema = {"type": "struct", "fields": [{"type": "int32", "optional": False}], "version": 2}
        return json.dumps({"schema": schema, "payload": payload} if wrapped else payload).encode()

    old, new = {"id": "a", "heat": 60, "op": 1}, {"id": "a", "heat": 61, "op": 2}
    values = [event("c", None, old, 0), event("u", old, new, 1), event("d", new, None, 2), None]
    return [
        batch
        for offset, value in enumerate(values)
        for batch in Decoding(None, None).batches(Fetched(0, np.array([offset]), [value], [b"a"]))
    ]


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_envelope_is_its_after_row_and_deletions_are_passed_over(wrapped):
    assert wide_rows(topic(wrapped), key="id", time="source.ts_ms") == (
        [("a", MONDAY, {"heat": 60, "op": 1}), ("a", MONDAY + 1, {"heat": 61, "op": 2})],
        [],
    )


def test_names_as_they_are_in_the_envelope_keep_it():
    rows, _ = wide_rows(topic(False), key="after.id", fields=["after.heat", "source.lsn"])
    assert rows[0] == ("a", None, {"after.heat": 60, "source.lsn": 1000})
