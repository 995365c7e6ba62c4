"""A Redis of our own. It saves nothing: the sweeper publishes again whatever a restart loses."""

import secrets
import shutil
from pathlib import Path
from signal import SIGCONT, SIGSTOP

import redis

from tarry_api.local.ports import HOST, free_port
from tarry_api.local.process import Process
from tarry_api.local.programs import fetch

FETCHED_MAJOR = 8


class Redis:
    process: Process

    def __init__(self, home: Path) -> None:
        self.home = home
        self.port = free_port()
        self._password = secrets.token_hex(16)
        self.url = f"redis://:{self._password}@{HOST}:{self.port}/0"

    @property
    def pid(self) -> int:
        return self.process.pid

    def start(self) -> None:
        """Start, or start again on the same port."""
        program = (
            shutil.which("redis-server")
            or shutil.which("valkey-server")
            or fetch("redis-server", FETCHED_MAJOR) / "redis-server"
        )
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A file, because every user of the machine can read a command line.
        (self.home / "redis.conf").write_text(
            f"bind {HOST}\nport {self.port}\nrequirepass {self._password}\n"
            'maxmemory-policy noeviction\nsave ""\n'
        )
        self.process = Process(
            "Redis", [program, "./redis.conf"], self.home / "redis.log", cwd=self.home, env={"LC_ALL": "C"}
        )
        self.process.await_ready(lambda: "ready to accept connections" in self.process.log.lower())

    def stop(self) -> None:
        self.process.stop()

    def crash(self) -> None:
        self.process.kill()

    def freeze(self) -> None:
        self.process.signal(SIGSTOP)

    def thaw(self) -> None:
        self.process.signal(SIGCONT)

    def flush(self) -> None:
        with self.client() as client:
            client.flushall()

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url)
