"""Real commands page through real Alertmanagers with their default waits, while both are stopped and started.

An Alertmanager takes five and a half minutes to pass on an end, so all scenarios run side by side.
"""

import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.test_service_files import block

from ..servers import Alertmanager, wait_until
from .commands import Command
from .support import Bench

pytestmark = pytest.mark.slow

FLAGS = ("--key", "host", "--time", "at", "--emit", "incidents", "--page-url", "https://page.example.com")
HOSTS = [f"web-{number}" for number in range(60)]
HISTORY = 600  # minutes, which end now
# The minute at which each fault begins, and its hosts. The first is in history.
OLD, SHORT, SECOND, OUTAGE = (400, HOSTS[:1]), (610, HOSTS[7:8]), (730, HOSTS[7:8]), (850, HOSTS)
FAULT_MINUTES, END = 10, 970
LONGEST_SECONDS = 480


class Fleet:
    """Gives a row a minute for each host, as fast as it is asked."""

    def __init__(self, *faults):
        self._faults, self._rng, self._minute = faults, random.Random(0), 0
        self._start = int(time.time()) // 60 * 60 - 60 * HISTORY

    def until(self, end):
        minutes, self._minute = range(self._minute, end), end
        return [self._row(minute, host) for minute in minutes for host in HOSTS]

    def _row(self, minute, host):
        is_faulty = any(
            0 <= minute - first < FAULT_MINUTES and host in hosts for first, hosts in self._faults
        )
        heat = round(self._rng.gauss(60 + 80 * is_faulty, 1), 2)
        return {"at": self._start + 60 * minute, "host": host, "zone": "east", "heat": heat}


def notifying(*alertmanagers):
    return [flag for it in alertmanagers for flag in ("--notify", it.url)]


def as_text(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def active(alertmanager, source):
    return [alert for alert in alertmanager.firing() or () if alert["labels"]["source"] == source]


def from_a_pipe(stack, folder, servers):
    """It is killed in the middle of the first fault, and again when all are over but none is resolved."""

    def start():
        command = [sys.executable, "-m", "streamrobust", "monitor", "-", *FLAGS, "--state", folder]
        command += notifying(servers.each, servers.restarted, servers.bare)
        monitor = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
        stack.enter_context(monitor)
        stack.callback(monitor.kill)
        return monitor

    def feed(minute):
        monitor.stdin.write(as_text(fleet.until(minute)))
        monitor.stdin.flush()

    fleet, monitor = Fleet(OLD, SHORT, SECOND, OUTAGE), start()
    feed(SHORT[0] + FAULT_MINUTES - 1)
    wait_until(lambda: active(servers.each, "stdin"))
    time.sleep(3)
    monitor.kill()
    monitor = start()
    feed(SECOND[0] - 1)
    wait_until(lambda: servers.bare.notifications)  # The rest then miss this group's first flush.
    feed(END)
    wait_until(lambda: all(len(active(it, "stdin")) == 3 for it in (servers.each, servers.restarted)))
    servers.restarted.stop()  # It has passed on the first fault, and not yet the others.
    monitor.kill()
    servers.restarted.start()
    monitor = start()
    feed(END + 120)  # It has lost what it read after its last checkpoint.


def from_a_growing_file(folder, servers):
    """Each run has ended long before Alertmanager passes anything on."""
    fleet, file = Fleet(OLD, SHORT, SECOND, OUTAGE), folder / "hosts.jsonl"
    for minute in (HISTORY, END):
        with file.open("a") as rows:
            rows.write(as_text(fleet.until(minute)))
        flags = ("--state", folder / "state", "--out", folder / "out.jsonl", *notifying(servers.each))
        with Command("monitor", file, *FLAGS, *flags) as command:
            assert command.wait() == 0


def from_a_topic(stack, bench, servers):
    """The worker is killed in the middle of the outage, and its successor as soon as that is over."""

    def start():
        places = (
            bench.broker.url(bench.source),
            "--out",
            bench.broker.url(bench.out),
            "--group",
            bench.group,
        )
        flags = ("--kafka-client", "confluent", *notifying(servers.manual))
        return stack.enter_context(Command("monitor", *places, *FLAGS, *flags))

    def feed(minute):
        for row in fleet.until(minute):
            producer.produce(bench.source, json.dumps(row), partition=HOSTS.index(row["host"]) % 4)
        producer.flush()
        worker.until(lambda: bench.total_committed() == minute * len(HOSTS))

    bench.create(partitions=4)
    fleet, producer, worker = Fleet(OLD, OUTAGE), bench.producer(), start()
    feed(OUTAGE[0])
    feed(OUTAGE[0] + FAULT_MINUTES - 1)
    worker.until(lambda: len(active(servers.manual, bench.source)) == 4)
    time.sleep(3)
    worker.kill()
    worker = start()
    feed(END)
    worker.kill()
    worker = start()


@pytest.fixture(scope="module")
def servers(broker, tmp_path_factory):
    """Alertmanagers that have seen every scenario to its end."""
    folder = tmp_path_factory.mktemp("waits")
    apart = {"group_by": ["source", "incident"]}  # Two sources with the same rows have the same ids.
    routes = {"bare": {}, "each": apart, "restarted": apart}
    routes["manual"] = {"route": block("route:").partition("receivers:")[0]}
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        made = {name: stack.enter_context(Alertmanager(folder / name, **it)) for name, it in routes.items()}
        servers = SimpleNamespace(**made)
        for server in made.values():
            server.start()
        from_a_growing_file(folder, servers)  # This also compiles for the others.
        bench = stack.enter_context(Bench(broker, "confluent"))
        piped = threads.submit(from_a_pipe, stack, folder / "piped", servers)
        from_a_topic(stack, bench, servers)
        piped.result()

        def is_over():
            last = [list(histories(made[name]).values()) for name in ("each", "restarted", "manual")]
            is_resolved = all(seen and all(it[-1] == "resolved" for it in seen) for seen in last)
            return is_resolved and not any(server.firing() for server in made.values())

        try:
            wait_until(lambda: time.sleep(1) or is_over(), LONGEST_SECONDS)
        finally:  # This is shown if a test fails.
            for name, server in made.items():
                print(name, histories(server), "still firing:", server.firing())
    return servers


def histories(alertmanager, **labels):
    """Return the statuses that the pager got, for each source and id."""
    found = {}
    for alert in alertmanager.pages(**labels):
        found.setdefault((alert["labels"]["source"], alert["labels"]["incident"]), []).append(alert["status"])
    return found


@pytest.mark.parametrize(
    ("server", "source"), [("each", "hosts.jsonl"), ("each", "stdin"), ("restarted", "stdin")]
)
def test_two_short_faults_and_an_outage_are_each_one_firing_and_one_resolved_notification(
    servers, server, source
):
    alertmanager = getattr(servers, server)
    assert list(histories(alertmanager, source=source).values()) == [["firing", "resolved"]] * 3
    ends = [alert for alert in alertmanager.pages(source=source) if alert["status"] == "resolved"]
    (outage,) = [alert for alert in ends if "keys" in alert["annotations"]]
    assert "among 60 keys" in outage["annotations"]["summary"]
    assert outage["annotations"]["keys"].endswith(" and 40 more")
    assert [alert["labels"]["host"] for alert in ends if alert is not outage] == ["web-7"] * 2
    for alert in ends:
        assert alert["labels"]["zone"] == "east"
        assert alert["generatorURL"].startswith(
            f"https://page.example.com/#incident={alert['labels']['incident']}&"
        )


def test_with_the_default_route_a_fault_that_waits_five_minutes_for_its_group_still_fires(servers):
    first, second = servers.bare.notifications[:2]
    assert [alert["status"] for alert in first["alerts"]] == ["firing"]
    assert sorted(alert["status"] for alert in second["alerts"]) == ["firing", "firing", "resolved"]
    assert histories(servers.bare).keys() == histories(servers.each, source="stdin").keys()


def test_the_manuals_route_joins_the_pages_of_four_partitions(servers):
    assert [it["status"] for it in servers.manual.notifications] == ["firing", "resolved"]
    assert list(histories(servers.manual).values()) == [["firing", "resolved"]] * 4
