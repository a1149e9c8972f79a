"""Spark in local mode, reading from the broker."""

import json
import os
import sys
from functools import partial
from itertools import islice

import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

from streamrobust.monitor import Monitor
from streamrobust_connectors.spark import process_by_key

from .commands import assert_fleet_unbroken, assert_unbroken, fleet_readings, readings
from .jars import spark_jars
from .support import Bench, in_order

SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100",  # so that a key's rows come in several chunks
    "spark.sql.streaming.stateStore.providerClass": (
        "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
    ),
}


@pytest.fixture
def new_session(monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)

    def make():
        settings = SETTINGS | {"spark.driver.extraClassPath": os.pathsep.join(spark_jars())}
        return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()

    return make


def test_a_restarted_query_continues_the_monitors(broker, new_session, tmp_path):
    def run_query(*, also_to_topic=False):
        with new_session() as spark:
            messages = (
                spark.readStream.format("kafka")
                .options(subscribe=bench.source, startingOffsets="earliest")
                .option("kafka.bootstrap.servers", servers)
                .load()
            )
            results = process_by_key(messages, make)
            query = results.writeStream.trigger(availableNow=True)
            query.option("checkpointLocation", str(tmp_path / "checkpoint"))
            query.start(str(tmp_path / "out"), format="parquet").awaitTermination()
            if also_to_topic:  # as the manual does it, and with fewer partitions than the source has
                bench.create(bench.out, partitions=1)
                results = process_by_key(messages, make, one_for_each="partition").where("cause is null")
                query = results.select("key", "value").writeStream.format("kafka").trigger(availableNow=True)
                query.option("kafka.bootstrap.servers", servers).option("topic", bench.out)
                query.option("checkpointLocation", str(tmp_path / "other")).start().awaitTermination()

    source, servers = readings(), f"127.0.0.1:{broker.port}"
    make = partial(Monitor, key="device", emit="all")
    with Bench(broker, "kafka-python") as bench:
        bench.send([*islice(source, 1500), None])
        run_query()
        # Enough rows with no key for a monitor that sees only those to give up.
        bench.send([*islice(source, 1500), *[{"heat": 1}] * 1000], partition=0)
        run_query(also_to_topic=True)
        rows = pq.read_table(tmp_path / "out").to_pylist()
        lines = in_order(json.loads(row["value"]) for row in rows if not row["cause"])
        letters = in_order(row for row in rows if row["cause"])
        assert_unbroken(bench, lines, letters)
        assert bench.lines() == lines
        assert {letter["value"] for letter in letters} == {"{", None, '{"heat": 1}'}


def test_a_partition_is_a_fleet_through_a_restart_within_an_outage(broker, new_session, tmp_path):
    make = partial(Monitor, key="device", time="at", emit="incidents")
    with Bench(broker, "kafka-python") as bench, new_session() as spark:
        for turns in (range(210), range(210, 400)):
            bench.send(fleet_readings(turns))
            source = spark.readStream.format("kafka").options(
                subscribe=bench.source, startingOffsets="earliest"
            )
            messages = source.option("kafka.bootstrap.servers", f"127.0.0.1:{broker.port}").load()
            query = process_by_key(messages, make, one_for_each="partition").writeStream
            query.trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "checkpoint"))
            query.start(str(tmp_path / "out"), format="parquet").awaitTermination()
        rows = pq.read_table(tmp_path / "out").to_pylist()
        assert_fleet_unbroken(bench, in_order(json.loads(row["value"]) for row in rows))
