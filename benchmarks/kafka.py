"""The monitor between two Kafka topics: events a second, delay from event to alert, and memory.

Run `python -m benchmarks.kafka` on Linux. It starts a throwaway broker, and needs the `dev` extra.
"""

import argparse
import gc
import json
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import confluent_kafka
import msgspec
import numpy as np

from streamrobust_connectors import Progress
from streamrobust_connectors.kafka import Broker, SchemaRegistry, Topic, run
from streamrobust_connectors.kafka.client import POLL_MESSAGES
from tests.connectors.kafka.registry import Registry

CLIENTS = ("kafka-python", "confluent")
KEYS, FIELDS, PARTITIONS = 100, 10, 4
SPIKE_SHARE = 0.002
DISTINCT = 500_000  # messages, which then repeat: each key has long forgotten the first by the last
WARM_UP = 200_000  # messages that are left out of every figure: kernels load, and models leave their warm-up
PLAIN_MESSAGES, AVRO_DISTINCT = 40_000, 100_000
LIVE_RATE, LIVE_SECONDS, LIVE_TICK = 5_000, 12, 0.002
SNAPSHOT_KEYS = 2_000

Message = tuple[int, bytes]


def make_messages(count: int, keys: int = KEYS) -> list[Message]:
    """Return each message's partition and JSON: correlated readings, with now and then a spike."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(count, FIELDS)) @ rng.normal(size=(FIELDS, FIELDS)) + 100
    values[rng.random(count) < SPIKE_SHARE, 0] += 100
    names = [f"sensor{j}" for j in range(FIELDS)]
    return [
        (key % PARTITIONS, msgspec.json.encode({"device": f"d{key}", **dict(zip(names, row, strict=True))}))
        for key, row in zip(rng.integers(keys, size=count).tolist(), values.round(3).tolist(), strict=True)
    ]


def fill(broker: Broker, topic: str, messages: list[Message], count: int) -> None:
    broker.create(topic, PARTITIONS)
    producer = confluent_kafka.Producer({"bootstrap.servers": Topic(broker.url(topic)).servers})
    for number, (partition, value) in enumerate(islice(cycle(messages), count)):
        producer.produce(topic, value, partition=partition)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def polls(url: str, client: str) -> Iterator[list[bytes]]:
    """Read values with nothing but the client, set up for speed as the connector sets it up."""
    topic = Topic(url)
    if client == "confluent":
        settings = {"group.id": "bare", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
        consumer = confluent_kafka.Consumer(
            {"bootstrap.servers": topic.servers, "check.crcs": True, **settings}
        )
        consumer.assign([confluent_kafka.TopicPartition(topic.name, at, 0) for at in range(PARTITIONS)])
        while True:
            yield [message.value() for message in consumer.consume(POLL_MESSAGES, 0.1)]
    import kafka

    reader = kafka.KafkaConsumer(
        bootstrap_servers=topic.servers, auto_offset_reset="earliest", metrics_enabled=False
    )
    reader.assign([kafka.TopicPartition(topic.name, at) for at in range(PARTITIONS)])
    while True:
        yield [it.value for part in reader.poll(100, POLL_MESSAGES).values() for it in part]


def bare_loop(url: str, client: str, decode: Callable[[bytes], Any], count: int) -> float:
    """Consume and decode, and nothing else."""
    source, done = polls(url, client), 0
    while not next(source):
        pass
    started = time.perf_counter()
    while done < count:
        for value in (values := next(source)):
            decode(value)
        done += len(values)
    return done / (time.perf_counter() - started)


def plain_loop(url: str) -> float:
    """What one would write with kafka-python and river: scaled half-space trees for each device."""
    import kafka
    from river import anomaly, preprocessing

    topic, models = Topic(url), {}
    consumer = kafka.KafkaConsumer(topic.name, bootstrap_servers=topic.servers, auto_offset_reset="earliest")
    for number, message in enumerate(islice(consumer, PLAIN_MESSAGES)):
        if number == PLAIN_MESSAGES * 3 // 4:  # trees score nothing until they have filled a window of 250
            started = time.perf_counter()
        x = json.loads(message.value)
        if (device := x.pop("device")) not in models:
            models[device] = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
        models[device].score_one(x)
        models[device].learn_one(x)
    return PLAIN_MESSAGES / 4 / (time.perf_counter() - started)


def monitor(url: str, client: str, registry: str | None = None, **options: Any) -> np.ndarray:
    """Run what `streamrobust monitor --key device` runs. Return rows, seconds and megabytes at each poll."""
    from streamrobust.cli.app import YOUNG_OBJECTS
    from streamrobust.monitor import Monitor

    gc.set_threshold(YOUNG_OBJECTS)
    trace = []

    def note(progress: Progress) -> None:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        trace.append((progress.rows, time.perf_counter(), pages * resource.getpagesize() / 1e6))

    run(
        lambda: Monitor(key="device"),
        Topic(url, client=client),
        f"{url}.{client}",
        on_progress=note,
        decoder=SchemaRegistry(registry) if registry else None,
        **options,
    )  # type: ignore[arg-type]
    return np.array(trace)


def delays(broker: Broker, client: str, messages: list[Message]) -> np.ndarray:
    """Send at a steady rate, and time each alert from the call that sent its event to its committed read."""
    topic, out = f"live-{client}", f"live-{client}.{client}"
    fill(broker, topic, messages, WARM_UP)
    broker.create(out, PARTITIONS)
    worker = multiprocessing.get_context("spawn").Process(target=monitor, args=(broker.url(topic), client))
    worker.start()
    try:
        servers = {"bootstrap.servers": Topic(broker.url(topic)).servers}
        consumer = confluent_kafka.Consumer(servers | {"group.id": f"streamrobust.{topic}.{out}"})
        places = [confluent_kafka.TopicPartition(topic, at) for at in range(PARTITIONS)]
        while worker.is_alive() and sum(place.offset for place in consumer.committed(places)) < WARM_UP:
            time.sleep(0.2)
        return _time_alerts(servers, topic, out, messages)
    finally:
        worker.terminate()
        worker.join()


def _time_alerts(servers: dict[str, Any], topic: str, out: str, messages: list[Message]) -> np.ndarray:
    producer = confluent_kafka.Producer(servers | {"linger.ms": 1, "enable.idempotence": True})
    consumer = confluent_kafka.Consumer(servers | {"group.id": "timer", "enable.auto.commit": False})
    consumer.assign([confluent_kafka.TopicPartition(out, at, 0) for at in range(PARTITIONS)])
    sent: list[list[float]] = [[] for _ in range(PARTITIONS)]
    for partition, _ in messages[:WARM_UP]:
        sent[partition].append(-np.inf)
    found, count, started = [], 0, time.perf_counter()
    while (now := time.perf_counter() - started) < LIVE_SECONDS + 1:
        due = int(min(now, LIVE_SECONDS) * LIVE_RATE)
        for partition, value in messages[WARM_UP + count : WARM_UP + due]:
            sent[partition].append(now)
            producer.produce(topic, value, partition=partition)
        count = due
        producer.poll(0)
        for alert in map(json.loads, map(confluent_kafka.Message.value, consumer.consume(1000, LIVE_TICK))):
            if (moment := sent[alert["partition"]][alert["offset"]]) > 2:  # once all is connected
                found.append(time.perf_counter() - started - moment)
    return np.array(found)


def alone(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a function in a new process, so that no measurement inherits another's memory or threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args, **options).result()


def avro_rate(broker: Broker, client: str, messages: list[Message]) -> float:
    """Monitor the same events as Avro, with a stand-in for the registry, and return the events a second."""
    with Registry() as registry:
        encode = registry.avro(device="string", **{f"sensor{j}": "double" for j in range(FIELDS)})
        framed = [(partition, encode(decode_json(value))) for partition, value in messages[:AVRO_DISTINCT]]
        fill(broker, topic := f"avro-{client}", framed, DISTINCT)
        trace = alone(monitor, broker.url(topic), client, registry.url, until_end=True)
    return steady_rate(trace, DISTINCT)


def snapshot_pause(broker: Broker, client: str) -> float:
    """Return the seconds for which a partition reads nothing while all of its keys are saved."""
    messages = [(0, value) for _, value in make_messages(SNAPSHOT_KEYS * 50, SNAPSHOT_KEYS)]
    fill(broker, topic := f"keys-{client}", messages, len(messages))
    rows, seconds, _ = alone(monitor, broker.url(topic), client, until_end=True).T
    return max(np.ptp(seconds[rows == count]) for count in set(rows) - {0})


def steady_rate(trace: np.ndarray, count: int) -> float:
    first, last = trace[np.searchsorted(trace[:, 0], [WARM_UP, count]), :2]
    rows, seconds = last - first
    return rows / seconds


def measure(broker: Broker, client: str, messages: list[Message], count: int, plain: float) -> dict[str, str]:
    url, some = broker.url("sensors"), min(count // 2, 500_000 if client == "kafka-python" else 2_000_000)
    bare, fastest = (alone(bare_loop, url, client, decode, some) for decode in (json.loads, decode_json))
    trace = alone(monitor, url, client, until_end=True)
    rate, (rows, _, megabytes) = steady_rate(trace, count), trace.T
    fifths = [f"{megabytes[: np.searchsorted(rows, count * n / 5) + 1].max():.0f}" for n in range(1, 6)]
    waits = delays(broker, client, messages) * 1000
    return {
        "Monitor, events a second": f"{rate:,.0f}",
        "The same in Avro": f"{avro_rate(broker, client, messages):,.0f}",
        "Bare loop with `json.loads` (the monitor's share of it)": f"{bare:,.0f} ({rate / bare:.0%})",
        "Bare loop with msgspec (the monitor's share of it)": f"{fastest:,.0f} ({rate / fastest:.0%})",
        f"Times kafka-python with HalfSpaceTrees ({plain:,.0f} a second)": f"{rate / plain:.1f}",
        f"Delay at {LIVE_RATE:,} events a second, median": f"{np.median(waits):.0f} ms",
        "Delay, 99th percentile": f"{np.quantile(waits, 0.99):.0f} ms (of {len(waits)} alerts)",
        f"Pause for a snapshot of {SNAPSHOT_KEYS:,} keys": f"{snapshot_pause(broker, client):.1f} s",
        f"Peak memory after each fifth of {count:,} messages": f"{', '.join(fifths)} MB",
    }


def decode_json(value: bytes) -> Any:
    return msgspec.json.decode(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=5_000_000, help="at least 500,000")
    count = max(parser.parse_args().messages, DISTINCT)
    messages = make_messages(DISTINCT)
    with Broker() as broker:
        fill(broker, "sensors", messages, count)
        plain = alone(plain_loop, broker.url("sensors"))
        columns = [measure(broker, client, messages, count, plain) for client in CLIENTS]
    print(f"| | {' | '.join(CLIENTS)} |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
