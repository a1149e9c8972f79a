import time
from pathlib import Path

import pytest

from tests.connectors.servers import Server
from tests.streaming import pumps, write_csv

DAY = 86_400


@pytest.fixture
def webhook():
    with Server() as server:
        yield server


def told(command, webhook, columns, flags=""):
    write_csv(Path("plant.csv"), columns)
    webhook.taken.clear()
    done = command(f"monitor plant.csv --key pump {flags} --notify {webhook.url}/hunter2")
    assert done.status == 0
    assert "hunter2" not in done.err
    return [f"{body['status']} {body['summary']}" for body in webhook.bodies]


def timed(end, *faults):
    """Two pumps with a row a minute each, and faults of a quarter of an hour in the first."""
    columns = pumps(3000) | {"pump": ["a", "b"] * 1500}
    columns["at"] = [int(end) - 60 * (1500 - row // 2) for row in range(3000)]
    for first in faults:
        columns["heat"][first : first + 30 : 2] += 200
    return columns


def test_without_a_time_only_what_is_open_at_the_end_of_a_file_pages(command, webhook):
    columns = pumps(3000) | {"pump": ["a", "b"] * 1500}
    columns["heat"][2000:2030:2] += 200
    columns["heat"][2971::2] += 200
    (page,) = told(command, webhook, columns)
    assert page.startswith("firing b: ")


def test_a_scheduled_run_pages_for_a_fault_that_began_and_ended_in_its_new_rows(command, webhook):
    columns, flags = timed(time.time() - DAY, 1500, 2500), "--time at --state state"
    assert told(command, webhook, {name: values[:2000] for name, values in columns.items()}, flags) == []
    assert [it.split(":")[0] for it in told(command, webhook, columns, flags)] == ["firing a", "resolved a"]
    assert told(command, webhook, columns, flags) == []


def test_old_data_pages_only_on_request(command, webhook):
    columns = timed(time.time() - 30 * DAY, 2500)
    assert told(command, webhook, columns, "--time at") == []
    assert len(told(command, webhook, columns, "--time at --notify-history 31d")) == 2
    assert len(told(command, webhook, columns, "--time at --notify-history all")) == 2


def test_a_silent_key_and_a_missing_field_read_plainly(command, webhook):
    columns = timed(time.time())
    columns["heat"] = [None if row > 2800 and row % 2 == 0 else it for row, it in enumerate(columns["heat"])]
    assert told(command, webhook, columns, "--time at") == ["firing a: missing (heat has no value)"]
    columns = timed(time.time())
    kept = [row for row in range(3000) if row < 2800 or row % 2 == 0]
    columns = {name: [values[row] for row in kept] for name, values in columns.items()}
    assert told(command, webhook, columns, "--time at") == ["firing b: missing (no rows)"]


def test_a_token_and_headers_come_from_the_environment_and_are_not_saved(command, webhook, monkeypatch):
    monkeypatch.setenv("STREAMROBUST_NOTIFY_TOKEN", "hunter2")
    monkeypatch.setenv("STREAMROBUST_NOTIFY_HEADER", "X-Team: night shift\nX-Key: hunter2")
    assert told(command, webhook, timed(time.time(), 2960), "--time at --state state")
    sent = {"Authorization": "Bearer hunter2", "X-Team": "night shift", "X-Key": "hunter2"}
    assert sent.items() <= dict(webhook.taken[0].headers).items()
    assert not any(b"hunter2" in path.read_bytes() for path in Path("state").iterdir())


@pytest.mark.parametrize("flag", ["--page-url page:8050", "--notify-header hunter2", "--notify-history soon"])
def test_a_bad_setting_is_refused_before_the_source_is_opened(command, webhook, flag):
    done = command(f"monitor absent.csv --notify {webhook.url} {flag}")
    assert done.status != 0
    assert flag.split()[0] in done.err
    assert "hunter2" not in done.err
