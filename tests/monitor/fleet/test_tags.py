"""The columns that describe a key, and peer groups."""

import numpy as np
import pytest

from streamrobust.monitor import Monitor
from streamrobust.monitor.fleet import tags
from tests.streaming import MONDAY, as_batches, feed, feed_with_restarts

ROWS = 3000


def hosts(count=10):
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    host = row % count
    return {
        "at": MONDAY + 6 * row,
        "host": np.char.add("h", host.astype(str)),
        "zone": np.where(rng.random(ROWS) < 0.2, None, np.where(host % 2, "east", "west")),
        "release": np.where(row < 1005, "v1", "v2"),
        "rack": host // 5,
        "request": np.char.add("r", row.astype(str)),
        "method": rng.choice(["GET", "PUT"], ROWS, p=[0.9, 0.1]),
        "heat": np.where(row < 30, "OFF", rng.normal(50, 1, ROWS).astype(str)),
    }


def described(columns, cuts=(), **settings):
    """Return the key and group of each row that reaches the models, and the tags of that key and of h0."""
    found = []

    class Spy(Monitor):
        def _across_keys(self, batch, findings):
            rows = batch.rows
            for i in batch.arrival:
                key, position = rows.keys.texts[rows.keys.codes[i]], rows.positions[i]
                group = [*rows.peers.texts, None][rows.peers.codes[i]] if len(rows.peers.codes) else None
                found.append((key, group, self._tags.of(key, position), self._tags.of("h0", position)))
            return super()._across_keys(batch, findings)

    monitor = feed_with_restarts(
        lambda: Spy(time="at", **{"key": "host"} | settings), as_batches(columns, cuts)
    )
    return found, monitor[2]


def test_tags_are_the_texts_that_seldom_change():
    found, monitor = described(hosts())
    assert found[1004][2] == {"release": "v1", "zone": "west"}
    assert found[1005][2:] == ({"release": "v2", "zone": "east"}, {"release": "v1", "zone": "west"})
    assert "Kept as tags: release, zone" in monitor.summary()
    assert described(hosts(), ignore="zone")[0][-1][2] == {"release": "v2"}


def test_a_silent_key_keeps_its_last_tags():
    columns = hosts()
    columns["host"][500::10] = "h2"
    assert described(columns, [700])[0][-1][3] == {"release": "v1", "zone": "west"}


@pytest.mark.parametrize("every", [None, "5m"])
@pytest.mark.parametrize(
    ("key", "peers", "last"),
    [("host", "Rack", "1"), ("host", ["zone", "release"], "east,v2"), ("host,rack", "rack", "1")],
)
def test_peers_agree_on_columns_that_are_no_fields(every, key, peers, last):
    found, monitor = described(hosts(), key=key, peers=peers, every=every)
    assert found[-1][1] == last
    (used,) = [line for line in monitor.summary() if line.startswith("Fields used")]
    assert not any(name.lower() in used for name in np.atleast_1d(peers))


def test_a_key_moves_to_another_group_at_the_row_that_says_so():
    found, _ = described(hosts(), peers="release")
    assert [group for _, group, *_ in found] == ["v1"] * 1005 + ["v2"] * (ROWS - 1005)


@pytest.mark.parametrize("every", [None, "5m"])
@pytest.mark.parametrize("most_keys", [4, 100])
def test_nothing_depends_on_batches_or_restarts(monkeypatch, every, most_keys):
    monkeypatch.setattr(tags, "MAX_KEYS", most_keys)
    columns = {name: column[:1200] for name, column in hosts().items()}
    cuts = np.random.default_rng(0).integers(1200, size=12)
    settings = {"peers": ["zone", "release"], "every": every, "max_keys": most_keys}
    assert described(columns, [3, 40, *cuts], **settings)[0] == described(columns, **settings)[0]


def test_keys_and_ids_that_come_and_go_take_bounded_room(monkeypatch):
    monkeypatch.setattr(tags, "MAX_KEYS", 10)
    columns = hosts() | {"host": np.arange(ROWS) // 10, "zone": ["east"] * ROWS}
    feed(monitor := Monitor(key="host", max_keys=10), as_batches(columns, [1000]))
    sizes = {name: len(tag.values) for name, tag in monitor._tags.state.tags.items()}
    assert sizes["zone"] == max(sizes.values()) == 20
