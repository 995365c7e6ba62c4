"""`tarry dev`: the whole stack for one project, until Ctrl-C."""

import os
import secrets
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tarry.errors import Refused, SetupError
from tarry.settings import DEV_ENV_FILE, Settings, read_settings
from tarry.store.sessions import make_link
from tarry.store.users import authenticate
from tarry_api.local.dev_worker import DevWorker
from tarry_api.local.ports import HOST, free_port, is_free
from tarry_api.local.process import Process
from tarry_api.local.servers import DATABASE, servers
from tarry_api.local.stack import Stack
from tarry_api.local.state import State

USER = "dev"


def run_dev(project: Path, port: int | None, reload: bool) -> None:
    if not (project / "agents").is_dir():
        raise SetupError(f"{project} has no agents/ folder. `tarry init DIR` writes an example project.")
    os.chdir(project)  # for its .env
    state = State(project)
    with suppress(KeyboardInterrupt), state.locked():
        if port and not is_free(port):
            raise SetupError(f"Port {port} is in use. Choose another --port, or leave it out.")
        own, last = read_settings(), state.last_settings()
        port = port or _port_like(last.get("TARRY_URL"), 8400)
        print("Starting Postgres, Redis, a worker, the API and Flower.", flush=True)
        logs = state.home / "logs"
        shutil.rmtree(logs, ignore_errors=True)
        with (
            servers(state.home) as (postgres, redis),
            closing(Stack(project, logs, postgres.url(DATABASE), redis.url, os.environ, port)) as stack,
        ):
            flower_port = _port_like(last.get("TARRY_FLOWER_URL"), 5555)
            flower_auth = own.flower_auth or last.get("TARRY_FLOWER_AUTH") or f"{USER}:{secrets.token_hex(8)}"
            settings = stack.addresses | {
                "TARRY_TOKEN": _admin_token(stack, last.get("TARRY_TOKEN", "")),
                "TARRY_FLOWER_URL": f"http://{HOST}:{flower_port}",
                "TARRY_FLOWER_AUTH": flower_auth,
            }
            stack.env |= {name: value for name, value in settings.items() if name != "TARRY_TOKEN"}

            worker = DevWorker(stack, reload)
            api = stack.spawn("serve", "--port", str(port))
            flower = stack.spawn("flower", "--port", str(flower_port))
            stack.await_worker(worker.process)
            stack.await_api(api)
            flower.await_ready(lambda: "is ready" in flower.log)
            state.publish(settings)
            _announce(state, settings, own, make_link(stack.db, settings["TARRY_TOKEN"]))
            _supervise(worker, [postgres.process, redis.process, api, flower])


def _port_like(url: str | None, default: int) -> int:
    """Keep the last address while it is free, so that open tabs and callback URLs go on working."""
    return free_port(urlsplit(url).port if url else default)


def _admin_token(stack: Stack, last: str) -> str:
    try:
        authenticate(stack.db, last)
    except Refused:
        return stack.token(USER, roles=["admin"])
    return last


def _announce(state: State, settings: Mapping[str, str], own: Settings, code: str) -> None:
    print(
        f"""
Tarry is ready.

  Console          {settings["TARRY_URL"]}/sign-in/link?code={code}  (signs you in, once)
  API              {settings["TARRY_URL"]}  (the token is TARRY_TOKEN in {DEV_ENV_FILE})
  Flower           {settings["TARRY_FLOWER_URL"]}  (sign in with TARRY_FLOWER_AUTH from there)
  Data and logs    {state.home}

In this folder, other `tarry` commands now act as the admin {USER!r}. Try `tarry run AGENT INPUT`.
Ctrl-C stops everything and keeps the data.
""",
        flush=True,
    )
    for field in sorted(own.model_fields_set):
        name = f"TARRY_{field.upper()}"
        if name in settings and getattr(own, field) != settings[name]:
            print(
                f"Warning: {name} is set in the environment or .env. Other commands will use that instead.",
                file=sys.stderr,
            )


def _supervise(worker: DevWorker, others: list[Process]) -> None:
    try:
        while True:
            for process in others:
                if not process.running:
                    raise SetupError(process.obituary("stopped"))
            worker.tend()
            time.sleep(0.3)
    except KeyboardInterrupt:
        worker.drain("Stopping once the running steps end. Ctrl-C again stops at once.")
