"""Incidents sent on to Alertmanager or a webhook, at least once."""

from .notifier import Notifier

__all__ = ["Notifier"]
