"""What would silently spoil the results is refused, and then nothing has been written."""

import re
from functools import partial

import msgspec
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from streamrobust_connectors import StreamError

from .support import Digest, digests, events, wait_until


@pytest.fixture
def begun(bench):
    """A group that has processed 20 messages, and has 10 more waiting."""
    bench.create(partitions=1)
    bench.send(events(0, 20))
    bench.run()
    bench.send(events(20, 30))
    return bench


def assert_refused(bench, message, *args):
    before = bench.committed(), bench.lines()
    with pytest.raises(StreamError, match=message) as caught:
        bench.run(*args)
    assert "\n" not in str(caught.value)
    assert (bench.committed(), bench.lines()) == before


def add_partition(bench):
    bench.admin.create_partitions([NewPartitions(bench.source, 2)])[bench.source].result()
    wait_until(lambda: len(bench.partitions(bench.source)) == 2)


def test_compacted_input(bench):
    bench.create(cleanup_policy="compact")
    assert_refused(bench, "is compacted")


def test_offsets_reset_behind_a_snapshot_and_then_ahead(begun):
    begun.reset({0: 5})
    assert_refused(begun, "was reset to 5, but its models have learned up to 20")
    begun.reset({0: 25})
    begun.run()
    assert begun.lines() == [line for line in digests(begun.messages()) if not 20 <= line["offset"] < 25]


def test_offsets_expired(begun):
    begun.admin.delete_consumer_groups([begun.group])[begun.group].result()
    assert_refused(begun, "has expired or was deleted")


def test_partition_count_changed_during_a_run_and_between_runs(begun):
    running = begun.in_background(begun.run, until_end=False)
    wait_until(lambda: begun.total_committed() == 30)
    add_partition(begun)
    with pytest.raises(StreamError, match="was 1 and is now 2"):
        running.result(60)
    assert_refused(begun, "was 1 and is now 2")


def test_settings_changed(begun):
    assert_refused(begun, "salt was 0 and is now 1", partial(Digest, salt=1))


def test_model_over_the_message_limit_until_the_limit_is_raised(begun):
    large = partial(Digest, padding=8_100_000)
    with pytest.raises(StreamError, match=r"the model 'd\d' takes 8,100,\d+ bytes.*max.message.bytes"):
        begun.run(large)
    limit = ConfigEntry("max.message.bytes", "9000000", incremental_operation=AlterConfigOpType.SET)
    state = ConfigResource("topic", f"{begun.group}.state", incremental_configs=[limit])
    begun.admin.incremental_alter_configs([state])[state].result()
    wait_until(lambda: begun.admin.describe_configs([state])[state].result()[limit.name].value == limit.value)
    begun.run(large)
    begun.send(events(30, 40))
    begun.run()
    assert begun.lines() == digests(begun.messages())


def test_state_topic_emptied_damaged_or_newer(begun):
    state, producer = f"{begun.group}.state", begun.producer()
    for head, message in [
        (msgspec.msgpack.encode({"version": 99}), "has format 99"),
        (b"\xc1", "is damaged"),
    ]:
        producer.produce(state, head, b"head", 0)
        producer.flush()
        assert_refused(begun, message)
    begun.admin.delete_topics([state])[state].result()
    wait_until(lambda: not begun.partitions(state))
    assert_refused(begun, "has lost the models of partition 0")


def test_state_topic_that_expires_its_messages(bench):
    bench.create()
    bench.create(f"{bench.group}.state")
    assert_refused(bench, "set its cleanup.policy to compact")


def test_missing_topic_is_not_created(bench):
    with pytest.raises(StreamError, match=re.escape(f"there is no topic {bench.source} at 127.0.0.1")):
        bench.run()
    assert not bench.partitions(bench.source)
    assert not bench.partitions(bench.out)
