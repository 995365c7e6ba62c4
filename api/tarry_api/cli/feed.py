"""A run's events as they come, and the run itself whenever they pause."""

from collections.abc import Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event as Flag
from threading import Thread

from tarry.client import Client
from tarry.client.errors import Unavailable
from tarry.resources import Event, Run

# Seconds of quiet before the first look at the run, and between later ones.
FIRST_LOOK, NEXT_LOOK = 0.15, 2.0


def feed(client: Client, run_id: str, after: int = 0) -> Generator[Event | Run, None, None]:
    """Ends with the ended run. The looks find what no event of its own tells, such as a child's question."""
    queue: SimpleQueue[Event | Exception | None] = SimpleQueue()
    abandoned = Flag()

    def listen() -> None:
        try:
            for event in client.stream(run_id, after=after):
                if abandoned.is_set():
                    return
                queue.put(event)
            queue.put(None)
        except Exception as error:
            queue.put(error)

    Thread(target=listen, daemon=True).start()
    quiet = NEXT_LOOK
    try:
        while True:
            try:
                item = queue.get(timeout=quiet)
            except Empty:
                quiet = NEXT_LOOK
                # The stream reports an outage, and outlasts it.
                with suppress(Unavailable):
                    if not (run := client.get_run(run_id)).ended:
                        yield run
                continue
            if isinstance(item, Exception):
                raise item
            if item is None:
                break
            quiet = NEXT_LOOK if item.seq is None else FIRST_LOOK
            yield item
    finally:
        abandoned.set()
    yield client.wait(run_id, until_ended=True)
