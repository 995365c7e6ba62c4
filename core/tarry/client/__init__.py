"""The HTTP client. `routes` has each call once, as a coroutine, and `blocking` runs those with no loop."""

from tarry.client.blocking import Client
from tarry.client.routes import AsyncClient

__all__ = ["AsyncClient", "Client"]
