import pytest

from streamrobust_connectors.kafka import cursor, iter_topic

from .support import events


def test_pairs_keep_their_types_and_bad_messages_are_set_aside(bench, caplog):
    bench.send([{"a": 1, "pump": {"on": True}, "y": "up"}, b"{", {"a": 2.5}], partition=0)
    pairs = iter_topic(bench.topic(), target="y", until_end=True, dead_letter=bench.broker.url(bench.out))
    assert repr(list(pairs)) == repr([({"a": 1, "pump.on": True}, "up"), ({"a": 2.5}, None)])
    assert [(letter["offset"], letter["text"]) for letter in bench.lines()] == [(1, "{")]
    assert "left out partition 0, offset 1" in caplog.text


def test_only_what_the_loop_finished_is_committed(bench):
    def pairs():
        return iter_topic(bench.topic(), target="x", group=bench.group, until_end=True)

    def fail_at(bad):
        for _, y in pairs():
            if y == bad:
                raise KeyError

    bench.create(partitions=1)
    bench.send(events(0, 30))
    with pytest.raises(KeyError):
        fail_at(12)
    assert bench.committed() == {0: 12}
    assert [y for _, y in pairs()] == list(range(12, 30))
    assert bench.committed() == {0: 30}


def test_a_slow_loop_commits_as_it_goes_and_sees_each_message_once(bench, monkeypatch):
    monkeypatch.setattr(cursor, "COMMIT_SECONDS", 0)
    bench.create(partitions=1)
    bench.send(events(0, 5))
    pairs = iter_topic(bench.topic(), target="x", group=bench.group, until_end=True)
    assert [(y, bench.total_committed()) for _, y in pairs] == [(i, i) for i in range(5)]
