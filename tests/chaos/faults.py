"""What the storm does to the processes. Each fault heals itself before it returns."""

import signal
import time
from datetime import UTC, datetime

LEASE = 2


class Faults:
    def __init__(self, stack, dice):
        self.stack = stack
        self.dice = dice
        self.api = stack.api()
        self.workers = [self._worker() for _ in range(3)]
        self._deck = []

    def next(self):
        """Cause one fault and give its name. Every kind comes up before any comes up again."""
        if not self._deck:
            self._deck = [self.kill_worker, self.freeze_worker] * 2
            self._deck += [
                self.kill_api,
                self.flush_redis,
                self.restart_redis,
                self.crash_postgres,
                self.duplicate,
            ]
            self.dice.shuffle(self._deck)
        fault = self._deck.pop()
        fault()
        return fault.__name__

    def kill_worker(self):
        victim = self.dice.randrange(3)
        self.workers[victim].kill()
        self.workers[victim] = self._worker()

    def freeze_worker(self):
        victim = self.dice.choice(self.workers)
        victim.signal(signal.SIGSTOP)
        time.sleep(LEASE + self.dice.uniform(0.3, 1.2))
        victim.signal(signal.SIGCONT)

    def kill_api(self):
        self.api.kill()
        self.api = self.stack.api()

    def flush_redis(self):
        for _ in range(10):
            self.stack.redis.flush()
            time.sleep(0.03)

    def restart_redis(self):
        self._crash(self.stack.redis)

    def crash_postgres(self):
        self._crash(self.stack.postgres)

    def duplicate(self):
        """Publish recent steps again, twice, whatever state they are in."""
        rows = self.stack.db.rows("SELECT id FROM tarry.steps ORDER BY created_at DESC LIMIT 200")
        self.stack.store.broker.wake([(row["id"], "tarry") for row in rows * 2], datetime.now(UTC))

    def _crash(self, server):
        server.crash()
        time.sleep(self.dice.uniform(0.1, 1))
        server.start()

    def _worker(self):
        return self.stack.worker("--concurrency", "24")
