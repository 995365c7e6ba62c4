"""A Postgres of our own, on loopback, with its data and password in one folder."""

import os
import pwd
import re
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGQUIT, SIGSTOP
from typing import Any

import psycopg
from psycopg import sql

from tarry.errors import SetupError
from tarry_api.local.ports import HOST, free_port
from tarry_api.local.process import START_TIMEOUT, Process
from tarry_api.local.programs import fetch

OLDEST_MAJOR = 14
FETCHED_MAJOR = 17
# Debian, Red Hat and Homebrew keep the server off PATH.
_OFF_PATH = ["/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql@*/bin"]
_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"


class Postgres:
    process: Process

    def __init__(self, home: Path, *, durable: bool = True) -> None:
        self.home = home.absolute()
        self.port = free_port()
        self._durable = durable
        self._frozen: list[int] = []
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        password = self.home / "password"
        if not password.exists():
            password.write_text(secrets.token_hex(16))
        self._password = password.read_text()

    @property
    def pid(self) -> int:
        return self.process.pid

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://tarry:{self._password}@{HOST}:{self.port}/{database}"

    def start(self) -> None:
        """Start, or start again on the same port and data."""
        version = self.home / "data/PG_VERSION"
        programs = _find_programs(int(version.read_text()) if version.exists() else None)
        if not version.exists():
            self._initialise(programs)
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": self._durable,
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        with self._handed_over() as (home, options):
            argv: list[str | Path] = [programs / "postgres", "-D", home / "data", *flags]
            self.process = Process("Postgres", argv, self.home / "postgres.log", SIGQUIT, **options)
        self.process.await_ready(lambda: "ready to accept connections" in self.process.log)

    def stop(self) -> None:
        self.thaw()
        self.process.stop(SIGINT)

    def crash(self) -> None:
        """Drop every connection and skip the checkpoint, so that the next start has to recover."""
        self.thaw()
        self.process.kill()

    def freeze(self) -> None:
        """Stop answering, with every connection left open."""
        with self._connect() as connection:
            self.process.signal(SIGSTOP)
            others = connection.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
            self._frozen = [pid for (pid,) in others]
        self._signal_frozen(SIGSTOP)

    def thaw(self) -> None:
        self._signal_frozen(SIGCONT)
        self._frozen = []
        self.process.signal(SIGCONT)

    def create_database(self, name: str, template: str = "template0") -> str:
        """Make it unless it is there, and give its URL."""
        statement = sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(*map(sql.Identifier, (name, template)))
        with self._connect() as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).fetchone():
                connection.execute(statement)
        return self.url(name)

    def drop_database(self, name: str) -> None:
        with self._connect() as connection:
            connection.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(sql.Identifier(name)))

    def _connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url(), autocommit=True, connect_timeout=10)

    def _signal_frozen(self, number: int) -> None:
        for pid in self._frozen:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _initialise(self, programs: Path) -> None:
        # Built aside and then renamed, so that an interrupted first start leaves no half-made cluster.
        shutil.rmtree(self.home / "new", ignore_errors=True)
        flags = ["--username=tarry", "--auth=scram-sha-256", "--encoding=UTF8", f"--locale={_LOCALE}"]
        if not self._durable:
            flags.append("--no-sync")
        with self._handed_over() as (home, options):
            argv: list[str | Path] = [
                programs / "initdb",
                "-D",
                home / "new",
                "--pwfile",
                home / "password",
                *flags,
            ]
            initdb = Process("initdb", argv, self.home / "postgres.log", **options)
        if initdb.wait(START_TIMEOUT):
            raise SetupError(initdb.obituary("failed"))
        (self.home / "new").rename(self.home / "data")

    @contextmanager
    def _handed_over(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Give the path by which a Postgres program reaches our folder, and how to start that program.

        When we are root it runs as another user, who may be unable to enter the folders above ours.
        So it inherits ours already open, and nobody's permissions need loosening.
        """
        options = _run_options()
        if "user" in options and self.home.stat().st_uid != options["user"]:
            for path in [*self.home.rglob("*"), self.home]:
                os.lchown(path, options["user"], options["group"])
        if "user" not in options or sys.platform != "linux":
            yield self.home, options
            return
        folder = os.open(self.home, os.O_RDONLY)
        try:
            yield Path(f"/proc/self/fd/{folder}"), options | {"pass_fds": [folder]}
        finally:
            os.close(folder)


def _run_options() -> dict[str, Any]:
    options: dict[str, Any] = {"cwd": "/", "env": {"LC_ALL": "C", "PATH": os.defpath}}
    if os.geteuid() != 0:
        return options
    try:
        account = pwd.getpwnam("postgres")  # it refuses to run as root
    except KeyError:
        account = pwd.getpwnam("nobody")
    return options | {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def _find_programs(major: int | None) -> Path:
    """Prefer what is installed. Existing data can only be read by the major version that wrote it."""
    off_path = [folder for pattern in _OFF_PATH for folder in sorted(glob(pattern), reverse=True)]
    for folder in [*os.get_exec_path(), *off_path]:
        programs = Path(folder, "postgres").resolve().parent
        found = _major_of(programs)
        if found == major or (major is None and found >= OLDEST_MAJOR):
            return programs
    programs = fetch("postgresql", major or FETCHED_MAJOR)
    if not _major_of(programs):
        raise SetupError(
            f"Cannot run {programs / 'postgres'}. Set TARRY_CACHE_DIR to a folder that every user can enter."
        )
    return programs


def _major_of(programs: Path) -> int:
    """Give 0 unless a whole Postgres is there, and the user who will run it can."""
    if not os.access(programs / "initdb", os.X_OK):
        return 0
    try:
        said = subprocess.check_output([programs / "postgres", "--version"], text=True, **_run_options())
    except (OSError, subprocess.CalledProcessError):
        return 0
    return int(match[0]) if (match := re.search(r"\d+", said)) else 0
