from types import SimpleNamespace

import pytest

from streamrobust_connectors.notify import follower, outbox

from ..servers import Server
from .support import START


@pytest.fixture
def webhook():
    with Server() as server:
        yield server


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(outbox, "MIN_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(outbox, "MAX_RETRY_SECONDS", 0.05)


@pytest.fixture
def clock(monkeypatch):
    """The time of day as followers see it, which begins at the time of the scripted rows."""
    clock = SimpleNamespace(now=START, time=lambda: clock.now)
    monkeypatch.setattr(follower, "time", clock)
    return clock
