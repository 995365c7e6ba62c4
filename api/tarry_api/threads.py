"""The one way from the event loop to the store, whose calls all block."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import anyio.to_thread

from tarry.errors import DatabaseAway

Params = ParamSpec("Params")
Result = TypeVar("Result")

# Seconds. A frozen Postgres keeps its connections open, so only a deadline can tell.
DEADLINE = 10


async def in_thread(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    with anyio.move_on_after(DEADLINE):
        return await anyio.to_thread.run_sync(partial(work, *args, **kwargs), abandon_on_cancel=True)
    raise DatabaseAway(f"Postgres did not answer within {DEADLINE} seconds.")


def threaded(endpoint: Callable[Params, Result]) -> Callable[Params, Awaitable[Result]]:
    """Run a whole endpoint in one hop. Left to itself, FastAPI makes another to check the answer."""

    @wraps(endpoint)
    async def hop(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        return await in_thread(endpoint, *args, **kwargs)

    return hop
