"""A project's `.tarry/` folder: its data, and the settings by which other commands find `tarry dev`."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tarry.errors import SetupError
from tarry.settings import DEV_ENV_FILE


class State:
    def __init__(self, project: Path) -> None:
        self._env = project / DEV_ENV_FILE
        self.home = self._env.parent
        self._last_env = self.home / "env.last"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only `tarry dev` of this project. The lock goes when we do, however that is."""
        try:
            self.home.mkdir(mode=0o700, exist_ok=True)
            (self.home / ".gitignore").write_text("*\n")
            lock = (self.home / "lock").open("a+")
        except OSError as error:
            raise SetupError(f"Cannot keep data in {self.home}: {error.strerror}.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                raise SetupError(
                    f"`tarry dev` is already running in {self.home.parent}, as process {lock.read()}."
                ) from None
            lock.truncate(0)
            print(os.getpid(), end="", file=lock, flush=True)
            self._withdraw()
            try:
                yield
            finally:
                self._withdraw()

    def last_settings(self) -> dict[str, str]:
        lines = self._last_env.read_text().splitlines() if self._last_env.exists() else []
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def publish(self, settings: Mapping[str, str]) -> None:
        self._last_env.touch(mode=0o600)
        self._last_env.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        os.link(self._last_env, self._env)  # it appears whole

    def _withdraw(self) -> None:
        self._env.unlink(missing_ok=True)
