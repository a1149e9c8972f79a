"""A monitor's outages sent on to Alertmanager or a webhook, at least once.

A `Follower` turns one processor's incidents into the pages of a `Ledger`, leaving out what `History` calls
old. The run saves the ledger, and only then does each receiver's `Outbox` send what that receiver lacks.
"""

from .notifier import Notifier

__all__ = ["Notifier"]
