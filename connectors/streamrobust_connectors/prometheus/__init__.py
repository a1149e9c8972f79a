"""Prometheus, and the servers that speak its query API, as a source."""

from .client import Server
from .source import RangeQueries

__all__ = ["RangeQueries", "Server"]
