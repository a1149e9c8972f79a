"""The command against real servers: history, and then a scraped target, a fault and a page."""

import json
import signal
import time
from datetime import timedelta

import numpy as np
import pytest

from streamrobust_connectors import StreamError
from streamrobust_connectors.prometheus import RangeQueries
from tests.cli.conftest import command  # noqa: F401
from tests.connectors.kafka.commands import Command
from tests.connectors.prometheus.servers import Prometheus, VictoriaMetrics, spelt
from tests.connectors.servers import Alertmanager, Server, wait_until

pytestmark = pytest.mark.slow

MINUTES, SPIKE, DEATH = 12_000, 11_500, 11_800  # more steps than one answer may have
START = (int(time.time()) // 60 - MINUTES - 240) * 60
HOSTS = ("a", "b", 'c "1", é')


def history():
    rng, times = np.random.default_rng(0), list(range(START, START + 60 * MINUTES, 60))
    for host in HOSTS:
        heap, served = rng.normal(500, 10, MINUTES), rng.poisson(900, MINUTES).cumsum()
        heap[SPIKE : SPIKE + 15] += 2000 * (host == "b")
        alive = slice(DEATH if host == "a" else None)
        yield "heap_bytes", {"host": host}, times[alive], heap[alive].tolist()
        yield "served_total", {"host": host}, times, served.tolist()


@pytest.fixture(scope="module", params=[Prometheus, VictoriaMetrics])
def server(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server"), list(history())) as server:
        yield server


def read(server, queries, **options):
    source = RangeQueries(server.url, queries, start=timedelta(days=9), until_end=True, **options)
    return [
        row for chunk in source.chunks(10**6) for batch in chunk.batches for row in batch.rows.to_pylist()
    ]


def test_history_comes_whole_and_a_dead_series_ends(server):
    rows = [row for row in read(server, {"heap": "heap_bytes"}) if row["@labels"] == "host=a"]
    _, _, times, values = next(history())
    assert [row["@time"].timestamp() for row in rows[:DEATH]] == times
    assert [row["heap"] for row in rows[:DEATH]] == pytest.approx(values, rel=1e-9)
    assert len(rows) <= DEATH + 1  # a window of Prometheus 2 has both its ends


def test_the_spike_pages_and_the_dead_series_is_missing(server, command):  # noqa: F811
    queries = "--query heap=heap_bytes --query served=rate(served_total[5m])"
    outcome = command(f"monitor {server.url} --start 9d {queries} --until-end --emit incidents")
    assert outcome.status == 0, outcome.err
    critical = [line for line in outcome.lines if line["severity"] == "critical"]
    assert {(line["key"], line["fields"][0]["field"]) for line in critical} >= {("host=b", "heap")}
    kinds = {line["kind"] for line in outcome.lines if line["key"] == "host=a"}
    assert kinds & {"missing", "stuck"} == {"missing"}
    assert "Keys: 3 of" in outcome.err


def test_a_backtest_with_its_queries_in_a_file(server, command, tmp_path):  # noqa: F811
    (tmp_path / "shop.toml").write_text(
        """start = "9d"\n[field.heap]\nquery = 'heap_bytes{host=~"b|c.*"}'\n"""
    )
    outcome = command(f"backtest {server.url} --config shop.toml")
    assert outcome.status == 0, outcome.err
    assert {line["key"] for line in outcome.lines} == {"host=b"}


@pytest.mark.parametrize(
    ("query", "reason"), [("rate(heap_bytes", "parse"), ('{__name__=~"heap.*|served.*"}', "same label")]
)
def test_a_bad_query_is_refused_with_the_reason(server, query, reason):
    with pytest.raises(StreamError, match=f"query x.*{reason}"):
        read(server, {"x": query})


def test_a_server_that_takes_few_samples_at_a_time(tmp_path):
    with Prometheus(tmp_path, list(history())[:2]) as server:
        whole = read(server, {"heap": "heap_bytes"})
        server.stop()
        server.start("--query.max-samples=500")
        assert read(server, {"heap": "heap_bytes"}) == whole


@pytest.mark.parametrize("killed", [False, True])
def test_from_a_scraped_target_to_a_page(tmp_path, killed):
    """The second time, the monitor is killed before the fault, and Prometheus is restarted under it."""
    rng, extra = np.random.default_rng(0), dict.fromkeys("ab", 0)
    labels = {host: {"job": "shop", "instance": host} for host in extra}

    def scrape(request):
        lines = (f"{spelt('heap', labels[it])} {rng.normal(500 + extra[it], 10)}\n" for it in extra)
        return 200, "".join(lines).encode()

    times = range(int(time.time()) - 2000, int(time.time()))
    past = [("heap", labels[host], times, rng.normal(500, 10, len(times))) for host in extra]
    out = tmp_path / "out.jsonl"

    def seconds():
        lines = out.read_text().split("\n")[:-1] if out.exists() else []
        return [line["time"] for line in map(json.loads, lines) if line["labels"]["instance"] == "b"]

    with (
        Server(scrape) as target,
        Prometheus(tmp_path, past, target.url.removeprefix("http://")) as prometheus,
        Alertmanager(tmp_path) as alertmanager,
    ):
        alertmanager.start()
        wait_until(lambda: len(target.taken) > 10)
        flags = ["--query", "heap", "--step", "1s", "--delay", "2s", "--start", "1h", "--emit", "all"]
        flags += ["--state", tmp_path / "state", "--out", out, "--notify", alertmanager.url]
        if killed:
            with Command("monitor", prometheus.url, *flags) as first:
                first.until(lambda: len(seconds()) > 2000 + 5)
        with Command("monitor", prometheus.url, *flags) as monitor:
            if killed:
                prometheus.stop()
                monitor.until(lambda: "waiting for it" in monitor.said)
                prometheus.start()
                monitor.until(lambda: "answers again" in monitor.said)
            count = len(target.taken)
            monitor.until(lambda: len(seconds()) > 2000 and len(target.taken) > count + 15)
            extra["b"] = 5000
            monitor.until(lambda: alertmanager.pages(instance="b", job="shop", severity="critical"))
            monitor.signal(signal.SIGTERM)
            assert monitor.wait() == 130
            assert ("in earlier runs" in monitor.said) == killed
        assert not alertmanager.pages(instance="a", severity="critical")
    assert seconds() == sorted(set(seconds()))
