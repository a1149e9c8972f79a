import json
import math
import random

import pytest

from streamrobust_connectors.formats import messages as decoding
from streamrobust_connectors.formats.shapes import read_columns

SCALARS = [0, -7, 2**53 + 1, 1.5, -0.0, "7", "é", "", True, None]
BROKEN = [b"", b"{", b"[1]", b"{}{}", b'{"a": "\xff"}', b'{"a": NaN}', b'{"zzz": 1', None]


def plain_leaves(event, prefix=""):
    for name, value in event.items():
        if isinstance(value, dict):
            yield from plain_leaves(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, repr(value)


@pytest.mark.parametrize("seed", range(20))
def test_columns_hold_what_each_message_gives_alone(seed):
    rng = random.Random(seed)

    def some(names):
        return {name: rng.choice(SCALARS) for name in rng.sample(names, rng.randint(0, len(names)))}

    events = [some(["a", "f0", "ü x", ""]) | rng.choice([{}, {"in": some(["a", "b"])}]) for _ in range(60)]
    messages = [json.dumps(event, ensure_ascii=rng.random() < 0.5).encode() for event in events]
    skipped = sorted(rng.sample(range(60), len(BROKEN)))
    for index, message in zip(skipped, BROKEN, strict=True):
        messages.insert(index, message)
    found = read_columns(messages, 10_000)
    rows = [dict(zip(found.values, row, strict=True)) for row in zip(*found.values.values(), strict=True)]
    assert found.skipped == skipped
    assert [dict(plain_leaves(row)) for row in rows] == [dict(plain_leaves(event)) for event in events]


@pytest.mark.parametrize(
    "events",
    [
        [{"a": [1]}],
        [{"a": 1}, {"a": {"b": 1}}],
        [{"a": {"b": 1}}, {"a": None}],
        [{"a": {"b": 1}}, {"a.b": 2}],
        [{'quo"te': 1}],
        [{f"name{i}": 1} for i in range(10)],
        [dict.fromkeys(map(str, range(101)), 1)],
    ],
)
def test_irregular_messages_are_left_to_the_caller(events):
    assert read_columns([json.dumps(event).encode() for event in events], 100) is None


@pytest.mark.parametrize("count", [1, 15, 16, 65_536])
@pytest.mark.parametrize("odd", [-0.0, math.inf, None, 7, 2**40, 2**70, True, "8 letter", 1j])
def test_the_short_way_for_floats_gives_what_the_long_way_does(count, odd, monkeypatch):
    events = [{"x": x / 7} for x in range(count - 1)] + [{"x": odd}]
    short = decoding.batch_of(events, range(count), []).rows
    monkeypatch.setattr(decoding, "_floats", lambda values: None)
    assert short.equals(decoding.batch_of(events, range(count), []).rows)
