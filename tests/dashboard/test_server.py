"""The routes, and the metrics."""

import json
import shutil
import socket
import subprocess
import time
from urllib.error import HTTPError

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamrobust.dashboard.dashboard import Dashboard
from streamrobust.dashboard.server import Server
from streamrobust_connectors import Progress
from tests.dashboard.support import get, metrics, record, show


@pytest.fixture
def dashboard():
    return Dashboard("test", "key")


@pytest.fixture
def server(dashboard):
    with Server(dashboard, "127.0.0.1", 0) as server:
        yield server


def test_it_answers_before_the_first_row(server):
    assert json.loads(get(f"{server.url}healthz")) == {"status": "running"}
    assert json.loads(get(f"{server.url}_dashboard/view"))["keys"] == []
    samples = metrics(server.url)
    assert set(samples.values()) == {0}
    assert not {"lag_events", "checkpoint_timestamp_seconds"} & samples.keys()


def test_metrics_count_this_process_alone(dashboard, server):
    incidents = [
        record("a", "open", 0),
        record("a", "closed", 1),
        record("b", "open", 2, kind="stuck", severity="critical"),
    ]
    show(dashboard, np.zeros(4), [9, 1, 3, 2.99], keys="ab", incidents=incidents)
    earlier = {"resumed": 100, "resumed_rejected": 5}
    dashboard.on_progress(
        Progress(rows=106, rejected=7, lag=42, checkpoint_time=time.time() - 1000, **earlier)
    )
    samples = metrics(server.url)
    assert 1000 <= time.time() - samples.pop("checkpoint_timestamp_seconds") < 1100
    assert 0 <= time.time() - samples.pop("last_event_timestamp_seconds") < 100
    assert {name: value for name, value in samples.items() if value} == {
        "events_total": 6,
        "dead_letters_total": 2,
        "alerts_total": 2,
        'field_alerts_total{field="x0"}': 2,
        "incidents_opened_total": 2,
        'incidents_closed_total{kind="outlier"}': 1,
        'incidents_open{kind="stuck"}': 1,
        "critical_incidents_total": 1,
        "critical_incidents_open": 1,
        "pages_total": 1,
        "critical_groups_open": 1,
        "keys": 2,
        "lag_events": 42,
    }


def test_labels_are_bounded_and_stay_text(dashboard, server):
    name = 'a"} 1\nforged{b="\\'
    show(dashboard, [0], [9], names=(name,))
    before = len(get(f"{server.url}metrics").splitlines())
    show(dashboard, np.zeros(500), np.full(500, 9), keys=list(map(str, range(500))), names=(name,), first=1)
    text = get(f"{server.url}metrics")
    families = {family.name: family for family in text_string_to_metric_families(text)}
    assert len(text.splitlines()) == before
    assert [(s.labels, s.value) for s in families["streamrobust_field_alerts"].samples] == [
        ({"field": name}, 501)
    ]


def test_keys_have_series_on_request_up_to_a_number(dashboard):
    keys, odd = ["a,x", "b,x", '"c""\n\\",y', "d,y"], 'c"\n\\'
    bands = {"times": np.zeros(4), "forecasts": np.full((4, 1), 10.0), "margins": np.arange(4.0)[:, None]}
    incidents = [record(keys[2], "open", 2, severity="critical"), record(keys[1], "open", 3, lacks_rows=True)]
    more = {"key_columns": ("1st host", "field"), "incidents": incidents}
    show(dashboard, np.zeros(4), [0.5, 1, 9, 2], keys=keys, **bands, **more)
    with Server(dashboard, "127.0.0.1", 0, key_series=19) as server:
        text = get(f"{server.url}metrics")
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def series(name, **labels):
        own = (
            it for it in samples if it.name == f"streamrobust_{name}" and labels.items() <= it.labels.items()
        )
        return {it.labels.get("key_1st_host"): it.value for it in own}

    assert series("key_score") == {"a": 0.5, odd: 9}  # A silent key has no score.
    assert series("key_expected_low", field="x0", key_field="y") == {odd: 8}
    assert series("key_expected_high", field="x0") == {"a": 10, odd: 12}
    assert series("key_incidents_open", severity="critical") == {"a": 0, "b": 0, odd: 1}
    assert (series("keys_left_out"), series("score_threshold")) == ({None: 1}, {None: 3})
    if not shutil.which("promtool"):
        pytest.skip("no promtool on PATH")
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


@pytest.mark.parametrize(
    ("path", "request_", "status"),
    [
        ("", {"method": "POST"}, 501),
        ("_dashboard/view", {"method": "DELETE"}, 501),
        ("_dashboard/dashboard.html", {}, 404),
        ("", {"headers": {"Host": "pumps.example"}}, 403),
    ],
)
def test_refusals(server, path, request_, status):
    with pytest.raises(HTTPError) as refusal:
        get(server.url + path, **request_)
    with refusal.value as response:
        assert response.code == status


def test_a_tunnel_may_use_another_local_name_and_port(server):
    assert "running" in get(f"{server.url}healthz", headers={"Host": "localhost:9000"})


def test_clients_that_stall_hold_up_nothing(dashboard, server):
    with socket.create_connection(server.server_address) as reader:
        reader.sendall(b"GET /_dashboard/plotly.js HTTP/1.0\r\n\r\n")
        with socket.create_connection(server.server_address):
            show(dashboard, np.zeros(10), keys="a")
            assert json.loads(get(f"{server.url}_dashboard/view?key=a"))["detail"]["rows"] == 10
