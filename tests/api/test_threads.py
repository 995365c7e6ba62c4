import asyncio
import threading

import pytest

from tarry.errors import DatabaseAway
from tarry_api import threads


def test_a_call_that_never_returns_counts_as_postgres_being_away(monkeypatch):
    monkeypatch.setattr(threads, "DEADLINE", 0.05)
    frozen = threading.Event()
    with pytest.raises(DatabaseAway):
        asyncio.run(threads.in_thread(frozen.wait))
    frozen.set()
