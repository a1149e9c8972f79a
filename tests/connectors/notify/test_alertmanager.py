"""Against a real Alertmanager."""

import pytest

from streamrobust_connectors.notify import Notifier

from ..servers import Alertmanager, wait_until
from .support import Scripted, record

pytestmark = pytest.mark.slow


@pytest.fixture
def alertmanager(tmp_path):
    with Alertmanager(tmp_path) as alertmanager:
        yield alertmanager


def history(alertmanager, **labels):
    return [alert["status"] for alert in alertmanager.pages(**labels)]


def test_each_severity_fires_once_and_resolves(alertmanager):
    alertmanager.start()
    with Notifier(alertmanager.url, source="plant", link=lambda *_: "https://page/#key=a") as sender:
        run = Scripted(sender)
        run.gives(record(1, "open"))
        (alert,) = wait_until(alertmanager.pages)
        run.gives(record(2, "ongoing", kind="change of regime", first_kind="outlier"))
        run.gives(record(3, "ongoing", severity="critical"))
        wait_until(lambda: history(alertmanager, severity="critical"))
        run.gives(record(4, "closed", severity="critical", kind="stuck", first_kind="outlier"))
    wait_until(lambda: len(alertmanager.pages(severity="critical")) == 2 and len(alertmanager.pages()) == 4)
    assert history(alertmanager, severity="warning") == ["firing", "resolved"]
    assert history(alertmanager, severity="critical") == ["firing", "resolved"]
    assert alertmanager.firing() == []
    assert alert["labels"] == {
        "alertname": "streamrobust",
        "source": "plant",
        "host": "a",
        "kind": "outlier",
        "severity": "warning",
        "incident": alert["labels"]["incident"],
    }
    assert alert["annotations"] == {"summary": "a: outlier (heat is 95, expected 60.25)"}
    assert (alert["generatorURL"], alert["startsAt"]) == ("https://page/#key=a", "2026-03-01T08:00:00Z")


def test_an_incident_that_came_and_went_while_it_was_down_still_pages(alertmanager):
    text = '{{ .Labels }} "é" <b>\n'
    labels = {"Host name": text, "severity": "high", "9 é": "x", "@key": "k"}
    odd = {"labels": labels, "key": text, "start": 2**62, "end": 2**62}
    with Notifier(alertmanager.url, source="plant") as sender:
        Scripted(sender).gives(record(1, "open", **odd), record(2, "closed", **odd))
        wait_until(lambda: sender.deliveries[0].failures)
        alertmanager.start()
        wait_until(lambda: history(alertmanager) == ["firing", "resolved"])
    alert = alertmanager.pages()[0]
    given = {"Host_name": text, "key_severity": "high", "key_9": "x", "key": "k", "severity": "warning"}
    assert given.items() <= alert["labels"].items()
    assert alert["annotations"]["summary"].startswith(text)
