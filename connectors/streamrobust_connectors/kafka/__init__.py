"""Kafka topics as sources and sinks: exactly once from topic to topic, and an iterator for river's loops."""

from .broker import Broker
from .iterate import iter_topic
from .registry import SchemaRegistry
from .replaying import replay
from .running import Outcome, run
from .topic import Topic

__all__ = ["Broker", "Outcome", "SchemaRegistry", "Topic", "iter_topic", "replay", "run"]
