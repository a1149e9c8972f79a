"""The link in a delivered notification shows its incident, before and after a restart, on a phone too."""

import csv
import random
import signal

import pytest

from streamrobust_connectors.kafka.broker import free_port
from tests.dashboard.browsers import PHONE, chart, expect, launched, opened, total, trace

from ..servers import Alertmanager
from .commands import Command
from .support import Bench

pytestmark = pytest.mark.slow

START, KEY, FAULT = 1_772_352_000, "pump #7 & 8", range(700, 712)  # The fault begins at 19:40 on 1 March.


def readings(minutes):
    noise = random.Random(minutes.start).gauss
    return [
        {"pump": key, "at": START + 60 * minute, "heat": noise(60, 1) + 40 * (key == KEY and minute in FAULT)}
        for minute in minutes
        for key in ("calm", KEY)
    ]


def expect_the_fault(page):
    expect(page.locator("#focus")).to_contain_text("2026-03-01 19:40 to 19:51 UTC")
    expect(page.locator("#chosen")).to_contain_text(KEY)
    figure = chart(page, "heat")
    expect(figure.locator(".js-plotly-plot")).to_be_in_viewport(ratio=0.9)
    assert trace(figure, "alerts")["x"] == [f"2026-03-01 19:{minute}:00.000" for minute in range(40, 52)]
    assert 60 <= len(trace(figure, "value")["x"]) <= 80
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def follow_the_link(folder, send, source, ending):
    """The fault is 1,300 rows old when the link is first opened, and so is off the latest chart."""
    with Alertmanager(folder, group_wait="0s") as alertmanager, launched("chromium") as browser:
        alertmanager.start()
        flags = ("--key", "pump", "--time", "at", "--serve", free_port())
        line = ("monitor", *source, *flags, "--notify", alertmanager.url, "--notify-history", "all")
        send(readings(range(2000)))
        with opened(browser, **PHONE) as phone:
            with Command(*line) as command:
                command.until(alertmanager.pages)
                link = alertmanager.pages()[0]["generatorURL"]
                phone.goto(link)
                expect(total(phone, "Rows")).to_have_text("4,000")
                expect_the_fault(phone)
                command.signal(ending)
                command.wait()
            expect(phone.locator("#doubt")).to_contain_text("so nothing may be watched now")
            expect(phone.locator("#doubt")).to_be_in_viewport()

            send(readings(range(2000, 2600)))
            with Command(*line), opened(browser) as page:
                expect(phone.locator("#chosen-facts")).to_contain_text("2,600 rows")  # It reloads itself.
                expect_the_fault(phone)
                page.goto(link)
                expect_the_fault(page)
                expect(page.locator("#critical .card[aria-current=true]")).to_contain_text(KEY)


def test_from_a_file(tmp_path):
    (path := tmp_path / "pumps.csv").write_text("pump,at,heat\n")

    def send(rows):
        with path.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(row.values() for row in rows)

    source = (path, "--state", tmp_path / "state", "--out", tmp_path / "alerts.jsonl")
    follow_the_link(tmp_path / "alertmanager", send, source, signal.SIGTERM)


def test_from_a_topic(broker, tmp_path):
    with Bench(broker, "confluent") as bench:
        bench.create(partitions=2)
        source = (broker.url(bench.source), "--out", broker.url(bench.out), "--group", bench.group)
        follow_the_link(tmp_path, lambda rows: bench.send(rows, partition=1), source, signal.SIGKILL)
