"""From raw messages on a real broker to intervals, incidents and a webhook, through kills."""

import json
import random
import re
import signal
from contextlib import ExitStack

import pyarrow as pa
import pytest

import streamrobust
from streamrobust.monitor import Monitor
from streamrobust_connectors import transform
from streamrobust_connectors.formats.messages import decode_messages
from tests.dashboard.browsers import expect, launched, opened, total

from ..servers import Server, wait_until
from .commands import Command
from .record_group import in_spark
from .support import Bench

START = 1_772_352_000


@pytest.fixture
def bench(broker):
    with Bench(broker, "confluent") as bench:
        bench.create(partitions=2)
        yield bench


def worker(bench, *flags):
    topics = (bench.broker.url(bench.source), "--out", bench.broker.url(bench.out), "--group", bench.group)
    return Command("monitor", *topics, "--kafka-client", bench.client, "--time", "at", *flags)


def readings(minutes, devices, fault=0.0, step=60):
    rng = random.Random(minutes.start)
    return [
        {"site": "north", "device": device, "at": START + second, "heat": rng.gauss(60 + fault, 1)}
        for second in range(60 * minutes.start, 60 * minutes.stop, step)
        for device in devices
    ]


def catch_up(bench, command):
    total = len(bench.messages())
    command.until(lambda: bench.total_committed() == total)


def owned(command):
    said = re.findall(r"partitions of this worker.*: (.*)", command.said)
    return set(map(int, re.findall(r"\d+", said[-1]))) if said else set()


def test_a_fault_in_avro_pages_once_and_resolves_though_its_worker_is_killed(bench, registry):
    avro = registry.avro(site="string", device="string", at="long", heat="double")

    def send(minutes, fault=0.0):
        bench.send(map(avro, readings(minutes, "a", fault)), partition=0)
        bench.send(map(avro, readings(minutes, "b")), partition=1)

    with Server() as webhook, ExitStack() as stack:
        send(range(600))
        flags = ("--key", "site,device", "--emit", "incidents", "--schema-registry", registry.url)
        flags += ("--notify", webhook.url, "--notify-history", "all")
        workers = [stack.enter_context(worker(bench, *flags)) for _ in range(2)]
        workers[0].until(lambda: [len(owned(command)) for command in workers] == [1, 1])
        owner, other = sorted(workers, key=lambda command: min(owned(command)))
        catch_up(bench, owner)
        send(range(600, 610), fault=40)
        owner.until(lambda: webhook.bodies)
        owner.kill()
        send(range(610, 620), fault=40)
        catch_up(bench, other)
        send(range(620, 700))
        wait_until(lambda: webhook.bodies[-1]["status"] == "resolved")
    pages = webhook.bodies  # The kill may have come before the receipt was saved.
    assert [page["status"] for page in pages] in (["firing", "resolved"], ["firing", "firing", "resolved"])
    assert len({page["id"] for page in pages}) == 1
    assert {"site": "north", "device": "a"}.items() <= pages[0]["labels"].items()
    assert re.search(r"heat is (9\d|10\d)", pages[0]["summary"])
    closed = [line for line in bench.lines() if (line["status"], line["severity"]) == ("closed", "critical")]
    assert [(line["partition"], line["start_row"], line["end_row"]) for line in closed] == [(0, 600, 619)]


def test_a_page_that_its_receiver_could_not_take_outlives_a_kill_and_is_sent_once(bench):
    def start():
        return worker(bench, "--key", "device", "--notify", webhook.url, "--notify-history", "all")

    status = 503
    with Server(lambda request: (status, {})) as webhook:
        for minutes, fault in ((range(600), 0), (range(600, 610), 40), (range(610, 700), 0)):
            bench.send(readings(minutes, "a", fault), partition=0)
        with start() as command:
            catch_up(bench, command)
            command.until(lambda: "cannot notify" in command.said and bench.snapshot_offset() == 700)
        status = 200
        for _ in range(2):
            with start() as command:
                command.until(lambda: len(webhook.taken) > 1 and owned(command))
                command.signal(signal.SIGTERM)
                assert command.wait() == 130
    assert [page["status"] for page in webhook.bodies] == ["firing", "resolved"]


def test_open_intervals_survive_kills(bench):
    flags = ("--key", "device", "--every", "1m", "--emit", "all", "--checkpoint-every", 500)
    for turn in range(3):
        bench.send(readings(range(50 * turn, 50 * turn + 50), "ab", step=7), partition=0)
        with worker(bench, *flags) as command:
            catch_up(bench, command)
    monitor, messages = Monitor(key="device", time="at", every="1m", emit="all"), bench.messages()
    batches = decode_messages([it.value() for it in messages], [it.offset() for it in messages])
    expected = [row for batch in batches for row in monitor.process(batch).output.to_pylist()]
    assert len(expected) > 290
    assert sorted((it["offset"], it["key"], it["score"]) for it in bench.lines()) == sorted(
        (it["row"], it["key"], it["score"]) for it in expected
    )


def test_a_saved_model_needs_no_warm_up_and_a_silent_key_is_critical(bench, tmp_path):
    trained = Monitor(key="device", time="at", emit="incidents")
    list(transform(trained, pa.Table.from_pylist(readings(range(600), "abc"))))
    streamrobust.save(trained.model(), tmp_path / "fleet.model")
    bench.send(readings(range(600, 603), "a", fault=40), partition=0)
    bench.send(readings(range(600, 700), "bc") + readings(range(700, 760), "b"), partition=1)
    flags = ("--key", "device", "--emit", "incidents", "--model", tmp_path / "fleet.model")
    with worker(bench, *flags) as command:
        catch_up(bench, command)
        command.signal(signal.SIGTERM)
        assert command.wait() == 130
    lines = [json.loads(message.value()) for message in bench.messages(bench.out)]
    critical = {(line["key"], line["kind"]) for line in lines if line["severity"] == "critical"}
    assert critical == {("a", "outlier"), ("c", "missing")}


def test_the_dashboard_follows_a_rebalance(bench):
    for partition, device in enumerate("ab"):
        bench.send(readings(range(200), device), partition=partition)
    flags = ("--key", "device")
    with (
        worker(bench, *flags, "--serve", 0) as first,
        launched("chromium") as browser,
        opened(browser) as page,
    ):
        catch_up(bench, first)
        page.goto(re.search(r"http://127\S+/", first.said)[0])
        moved = page.locator("#keys").get_by_text("Moved to another worker")
        expect(total(page, "Partitions")).to_have_text("2")
        with worker(bench, *flags):
            expect(total(page, "Partitions")).to_have_text("1")
            expect(moved).to_have_count(1)
        expect(total(page, "Partitions")).to_have_text("2")
        expect(moved).to_have_count(0)
        expect(total(page, "Keys")).to_have_text("2")


@pytest.mark.slow
def test_open_intervals_pass_between_sparks_micro_batches():
    def monitor():
        return Monitor(key="device", time="at", every="1m", emit="all")

    values = list(map(json.dumps, readings(range(100), "a", step=7)))
    first, state = in_spark(monitor, None, values[:600], 0)
    assert len(first) > 60
    assert first + in_spark(monitor, state, values[600:], 600)[0] == in_spark(monitor, None, values, 0)[0]
