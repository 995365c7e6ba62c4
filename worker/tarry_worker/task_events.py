"""Celery's task events, for Flower. They name what ran and how it ended, and hold nothing of its content.

Celery's own are off for steps: they would call every task `tarry.step`, show a failed step as a task that
succeeded, and miss hand-offs. These go out in batches from one thread, so Redis cannot hold up a step.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError

from tarry.machine.outcomes import Crashed, Failed, Outcome, TryAgain
from tarry.machine.records import Step
from tarry_worker.claim import Claim

INTERVAL = 0.25


class TaskEvents:
    def __init__(self, app: Celery, hostname: str) -> None:
        self._app = app
        self._hostname = hostname
        self._waiting: deque[tuple[str, dict[str, Any]]] = deque(maxlen=30_000)
        self._dispatcher: Any = None

    def watch(self, claim: Claim, task_id: str) -> Callable[[Outcome | None, Step | None], None]:
        began, step = time.time(), claim.step
        name = f"tool.{step.tool}" if step.tool else f"model.{claim.run.agent}"
        retries = max(step.attempt - 1, 0)
        self.add("task-received", task_id, name=name, args=repr((step.id,)), kwargs="{}", retries=retries)
        self.add("task-started", task_id)

        def finished(outcome: Outcome | None, after: Step | None) -> None:
            state = after.state if after else "not run"
            if state in ("failed", "unknown") or isinstance(outcome, Crashed | Failed | TryAgain):
                self.add("task-failed", task_id, exception=f"The attempt failed, and the step is {state}.")
            else:
                self.add("task-succeeded", task_id, result=state, runtime=time.time() - began)

        return finished

    def send(self) -> None:
        if not self._waiting:
            return
        try:
            if self._dispatcher is None:
                connection = self._app.connection_for_write(transport_options={"max_retries": 0})
                self._dispatcher = self._app.events.Dispatcher(
                    connection,
                    self._hostname,
                    buffer_group={"task"},
                    buffer_limit=1000,
                    buffer_while_offline=False,
                )
            for _ in range(len(self._waiting)):
                type, fields = self._waiting.popleft()
                self._dispatcher.send(type, **fields)
            self._dispatcher.flush()
        except (KombuError, RedisError, OSError, IndexError):
            # Monitoring loses a batch. The run's own log is in Postgres.
            if self._dispatcher:
                self._dispatcher.connection.collect()
            self._dispatcher = None

    def add(self, type: str, task_id: str, **fields: Any) -> None:
        self._waiting.append((type, {"uuid": task_id, "timestamp": time.time(), **fields}))
