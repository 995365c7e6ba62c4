"""Delivers the outbox to webhooks, Slack, observers and run hooks, apart from the steps."""

from tarry_worker.deliveries.courier import Courier

__all__ = ["Courier"]
