"""Messages from confluent-kafka's own serializers, with a stand-in for the registry."""

import json
import pickle
import sys
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import numpy as np
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    text_format,
    timestamp_pb2,
)

from streamrobust.monitor import Monitor
from streamrobust_connectors import StreamError
from streamrobust_connectors.formats.messages import decode_messages
from streamrobust_connectors.kafka import SchemaRegistry, iter_topic, schemas
from streamrobust_connectors.kafka.client import Fetched
from streamrobust_connectors.kafka.decoding import Decoding

from .support import Digest, digests, events

PUMP = """name: "pump.proto" package: "plant" syntax: "proto3"
    message_type { name: "Pump" field { name: "rpm" number: 1 type: TYPE_INT64 } }"""
READING = """name: "reading.proto" package: "plant" syntax: "proto3"
    dependency: ["pump.proto", "google/protobuf/timestamp.proto"]
    message_type { name: "Other" }
    message_type { name: "Outer" nested_type { name: "Reading"
        field { name: "device_id" number: 1 type: TYPE_STRING }
        field { name: "heat" number: 2 type: TYPE_DOUBLE }
        field { name: "pump" number: 3 type: TYPE_MESSAGE type_name: ".plant.Pump" }
        field { name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" } } }"""
ORDER = """name: "order.proto" syntax: "proto3" dependency: ["google/protobuf/duration.proto", "%s"]
    message_type { name: "Order"
        field { name: "price" number: 1 type: TYPE_MESSAGE type_name: ".confluent.type.Decimal" }
        field { name: "waits" number: 2 label: LABEL_REPEATED type_name: ".google.protobuf.Duration" }
        field { name: "steps" number: 3 label: LABEL_REPEATED type_name: ".Order.StepsEntry" }
        nested_type { name: "StepsEntry" options { map_entry: true }
            field { name: "key" number: 1 type: TYPE_INT32 }
            field { name: "value" number: 2 type_name: ".google.protobuf.Duration" } } }"""


def decoded(registry, messages):
    decoder = pickle.loads(pickle.dumps(SchemaRegistry(registry.url)))  # as Spark hands it on
    (batch,) = decode_messages(messages, range(len(messages)), decoder=decoder)
    return batch


def test_avro_with_a_schema_that_evolves(registry):
    first = registry.avro(device="string", heat="double")
    pump = {"type": "record", "name": "Pump", "fields": [{"name": "rpm", "type": "int"}]}
    second = registry.avro(device="string", heat=["null", "double"], pump=pump)
    messages = [
        first({"device": "a", "heat": 1.5}),
        second({"device": "b", "heat": None, "pump": {"rpm": 9}}),
    ]
    assert decoded(registry, [*messages, b'{"device": "c"}']).rows.to_pydict() == {
        "device": ["a", "b", "c"],
        "heat": [1.5, None, None],
        "pump.rpm": [None, 9, None],
    }


def test_a_monitor_reads_avros_times_and_decimals(registry):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    write = registry.avro(at={"type": "long", "logicalType": "timestamp-millis"}, price=decimal)
    moment, seen = datetime(2026, 3, 1, 8, 0, 0, 250_000, UTC), []
    batch = decoded(registry, [write({"at": moment, "price": Decimal("19.99")})])
    output, rejects = Monitor(time="at", emit="all", observers=[seen.append]).process(batch)
    assert (output["time"].to_pylist(), seen[0].values.tolist(), rejects) == ([moment], [[19.99]], [])


def test_protobuf_with_imports_a_nested_type_and_a_reading_of_zero(registry):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (PUMP, READING):
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("plant.Outer.Reading"))
    message = kind(device_id="a", heat=0, pump={"rpm": 900}, at={"seconds": 86_400})
    assert decoded(registry, [registry.serializer(ProtobufSerializer, kind)(message)]).rows.to_pylist() == [
        {"device_id": "a", "heat": 0.0, "pump.rpm": 900, "at": "1970-01-02T00:00:00Z"}
    ]


def test_protobuf_durations_and_decimals_are_numbers(registry):
    pool = descriptor_pool.DescriptorPool()
    for module in (duration_pb2, decimal_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(ORDER % decimal_pb2.DESCRIPTOR.name, descriptor_pb2.FileDescriptorProto()))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("Order"))
    waits = [{"seconds": 1, "nanos": 500_000_000}, {"seconds": -2}]
    message = kind(price={"value": (-1999).to_bytes(2, signed=True), "scale": 2}, waits=waits)
    message.steps[7].nanos = 250_000_000
    assert decoded(registry, [registry.serializer(ProtobufSerializer, kind)(message)]).rows.to_pylist() == [
        {"price": -19.99, "waits.0": 1.5, "waits.1": -2, "steps.7": 0.25}
    ]


def test_avro_with_a_union_of_references_at_the_top(registry):
    references = []
    for name, field in (("Heat", "heat"), ("Speed", "rpm")):
        record = {"type": "record", "name": f"plant.{name}", "fields": [{"name": field, "type": "int"}]}
        registry.client.register_schema(name, Schema(json.dumps(record), "AVRO"))
        references.append(SchemaReference(record["name"], name, 1))
    union = Schema('["plant.Heat", "plant.Speed"]', "AVRO", references)
    frame = registry.client.register_schema("readings-value", union).to_bytes(5)
    rows = decoded(registry, [frame + bytes([0, 2 * 60]), frame + bytes([2, 2 * 9])]).rows
    assert rows.to_pydict() == {"heat": [60, None], "rpm": [None, 9]}


def test_a_schema_in_another_context_is_found_by_its_topic(registry):
    fetched = Fetched(0, np.arange(1), [registry.avro(heat="double")({"heat": 1.5})], [None])
    registry.context = True
    (batch,) = Decoding(None, SchemaRegistry(registry.url), "readings").batches(fetched)
    assert batch.rows.to_pylist() == [{"heat": 1.5}]


def test_json_schema(registry):
    write = registry.serializer(JSONSerializer, {"title": "Reading", "type": "object"})
    assert decoded(registry, [write({"heat": 1.5})]).rows.to_pylist() == [{"heat": 1.5}]


def test_messages_that_fit_no_schema_are_rejected(registry):
    good = registry.avro(heat="double")({"heat": 1.5})
    batch = decoded(registry, [good[:-2], b"\0\0\0\0\x63" + good[5:], b"\0", good])
    assert batch.positions.tolist() == [3]
    for reject, cause in zip(batch.rejects, ["does not fit", "no schema 99", "not valid JSON"], strict=True):
        assert cause in reject.cause


def test_the_login_is_sent_and_a_refusal_ends_the_run(registry):
    message = registry.avro(heat="double")({"heat": 1.5})
    config = {"basic.auth.user.info": "key:hunter2"}
    SchemaRegistry(registry.url, config=config).load([message])
    assert registry.taken[-1].headers["Authorization"] == "Basic a2V5Omh1bnRlcjI="
    registry.status = 401
    with pytest.raises(StreamError, match="refused the login") as caught:
        SchemaRegistry(registry.url, config=config).load([message])
    assert "hunter2" not in str(caught.value)


def test_a_registry_that_cannot_be_reached_is_down(nowhere):
    assert not SchemaRegistry(f"http://{nowhere}").try_to_load([b"\0\0\0\0\1"])


def test_the_missing_library_names_its_extra(monkeypatch, nowhere):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    monkeypatch.delitem(sys.modules, schemas.__name__)
    with pytest.raises(StreamError, match=r"pip install .*\[registry\]"):
        SchemaRegistry(f"http://{nowhere}")


def test_an_outage_of_the_registry_is_waited_out_with_no_dead_letters(bench, registry, caplog):
    writers = registry.avro(device="string", x="int"), registry.avro(device="string", x="long")
    old, new = list(map(writers[0], events(0, 20))), list(map(writers[1], events(20, 40)))
    bench.create(partitions=1)
    bench.send(old)
    bench.in_background(bench.run, decoder=SchemaRegistry(registry.url), until_end=False)
    bench.until(lambda: bench.total_committed() == 20)
    registry.status = 503
    bench.send(new)
    pairs = iter_topic(bench.topic(), decoder=SchemaRegistry(registry.url), until_end=True)
    iterating = bench.in_background(list, pairs)
    bench.until(lambda: caplog.text.count("(status 503); waiting") == 2 and registry.refusals > 2)
    assert bench.total_committed() == 20
    registry.status = None
    bench.until(lambda: bench.total_committed() == 40)
    assert [x for x, _ in iterating.result()] == events(0, 40)
    bench.send(events(0, 40), topic="plain-" + bench.source, partition=0)
    assert bench.lines() == digests(bench.messages("plain-" + bench.source))


@pytest.mark.parametrize("client", ["kafka-python"])
def test_framed_keys_are_decoded_and_framed_values_without_a_registry_get_a_hint(bench, registry):
    bench.create(partitions=1)
    producer = bench.producer()
    key = registry.serializer(AvroSerializer, "string")("pump-7")
    producer.produce(bench.source, registry.avro(x="int")({"x": 1}), key)
    producer.flush()
    bench.run(partial(Digest, key="@key"), decoder=SchemaRegistry(registry.url))
    assert [line["key"] for line in bench.lines()] == ["pump-7"]
    bench.run(group=f"{bench.group}-2")
    assert "give --schema-registry" in bench.lines(f"{bench.out}.dead-letters")[0]["cause"]
