"""Three brokers, of which the first is also the controller."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from streamrobust_connectors.kafka import Topic
from streamrobust_connectors.kafka.broker import HOST, Broker, free_port, missing_tools

from .commands import benches
from .support import PATIENCE, WRITERS, digests, events

REPLICATED = {
    "offsets.topic.replication.factor": "3",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.num.partitions": "3",
    "transaction.state.log.min.isr": "2",
    "min.insync.replicas": "2",
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "6000",
}


@pytest.fixture
def cluster():
    if reason := missing_tools():
        pytest.skip(reason)
    controller = f"{HOST}:{free_port()}"
    common = REPLICATED | {"controller.quorum.bootstrap.servers": controller}
    nodes = []
    for number in (1, 2, 3):
        port = free_port()
        listeners = f"PLAINTEXT://{HOST}:{port}" + (f",CONTROLLER://{controller}" if number == 1 else "")
        own = {"node.id": str(number), "listeners": listeners, "advertised.listeners": listeners}
        roles = {"process.roles": "broker,controller" if number == 1 else "broker"}
        nodes.append(Broker(port=port, properties=common | own | roles))
    with ExitStack() as stack:
        yield [stack.enter_context(node) for node in nodes]


def test_a_broker_is_killed_inside_a_transaction(cluster, monkeypatch):
    victim = cluster[2]
    inside = threading.Barrier(2, victim._process.kill)  # once both clients have sent, and not yet committed

    def hooked(send):
        def sending(self, records):
            send(self, records)
            if armed and victim.running and any(record.topic.startswith("out") for record in records):
                inside.wait(PATIENCE)
                victim._process.wait()

        return sending

    def work(bench):
        servers = ",".join(f"{HOST}:{node.port}" for node in reversed(cluster))
        config = {"transaction.timeout.ms": 30_000}
        source = Topic(f"kafka://{servers}/{bench.source}", client=bench.client, config=config)
        return bench.in_background(bench.run, source=source, until_end=False)

    def feed(start, stop):
        producers = [bench.producer(enable_idempotence=True) for bench in both]
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda it, by: it.send(events(start, stop), producer=by), both, producers))
        for bench in both:
            bench.until(lambda bench=bench: bench.total_committed() == stop)

    armed = False
    for writer in WRITERS.values():
        monkeypatch.setattr(writer, "send", hooked(writer.send))
    with benches(cluster[0]) as both:
        for bench in both:
            bench.create(replicas=3)
        workers = list(map(work, both))
        feed(0, 100)
        for bench in both:
            topics = bench.admin.list_topics(timeout=PATIENCE).topics
            assert {len(it.replicas) for it in topics[f"{bench.group}.state"].partitions.values()} == {3}
            assert 3 in {it.leader for it in topics[bench.out].partitions.values()}
        armed = True
        feed(100, 200)
        assert not victim.running
        feed(200, 300)
        for bench, running in zip(both, workers, strict=True):
            bench.stop.set()
            assert running.result().progress.rows == 300
            assert bench.lines() == digests(bench.messages())
