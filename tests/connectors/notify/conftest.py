import pytest

from streamrobust_connectors.notify import outbox, receivers

from ..servers import Server


@pytest.fixture
def webhook():
    with Server() as server:
        yield server


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(outbox, "MIN_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(outbox, "MAX_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(receivers.Alertmanager, "min_firing_seconds", 2.0)
