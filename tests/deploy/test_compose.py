"""No container runs. Compose reads the file, and its commands and health checks run as plain processes."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest

from tarry import Client
from tarry_api.local.ports import HOST, free_port
from tarry_api.local.process import Process
from tarry_api.local.stack import environment_without_settings
from tests.support.stack import require, until

ROOT = Path(__file__).parents[2]
SECRETS = {"POSTGRES_PASSWORD": "p" * 32, "REDIS_PASSWORD": "r" * 32, "TARRY_FLOWER_AUTH": "ops:secret"}


def config(secrets):
    command = [require("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=secrets, capture_output=True, text=True)


@pytest.mark.parametrize("missing", SECRETS)
def test_there_is_no_default_password(missing):
    refused = config({name: value for name, value in SECRETS.items() if name != missing})
    assert refused.returncode != 0 and missing in refused.stderr


def test_ports_are_on_loopback_and_every_server_has_a_health_check():
    services = json.loads(config(SECRETS).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {HOST}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]


def test_the_commands_of_compose_yaml_pass_their_health_checks_finish_a_run_and_stop_cleanly(
    new_stack, empty_database_url, tmp_path
):
    stack, database = new_stack(), urlsplit(empty_database_url)
    services = json.loads(config(SECRETS | {"POSTGRES_PASSWORD": database.password}).stdout)["services"]
    ports = {"6379": free_port(), "8400": free_port(), "5555": free_port(), "5432": database.port}
    # The folders of the two servers that the harness runs have their clients too.
    servers = [Path(server.process._child.args[0]).parent for server in (stack.postgres, stack.redis)]
    path = os.pathsep.join(map(str, [Path(sys.executable).parent, *servers, os.defpath]))
    places = {str(number): str(port) for number, port in ports.items()} | {
        "@postgres:5432/tarry": f"@{HOST}:{database.port}{database.path}",
        "@redis:": f"@{HOST}:",
        "0.0.0.0": HOST,
        "/project": services["worker"]["volumes"][0]["source"],
    }

    def here(text, container):
        """Hosts, ports and paths are all that differ from a container's."""
        moves = places | {"/tmp/": f"{container}/"}
        pattern = "|".join(rf"\b{old}\b" if old.isdigit() else re.escape(old) for old in moves)
        return re.sub(pattern, lambda match: moves[match[0]], text)

    def inside(name, command, replica=0):
        container = tmp_path / f"{name}-{replica}"
        container.mkdir(exist_ok=True)
        env = {key: here(value, container) for key, value in services[name]["environment"].items()}
        env = environment_without_settings() | env | {"PATH": path, "no_proxy": HOST}
        return [here(word, container) for word in command], {"cwd": container, "env": env}

    def run(name, command, replica=0):
        argv, options = inside(name, command, replica)
        return subprocess.run(argv, **options, capture_output=True, text=True)

    def healthy(name, replica=0):
        kind, *command = services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return run(name, command, replica).returncode == 0

    with ExitStack() as cleanup:

        def up(name, replica=0, more=()):
            assert not healthy(name, replica)
            argv, options = inside(name, [*services[name]["command"], *more], replica)
            process = Process(name, argv, options["cwd"] / "log", **options)
            cleanup.callback(process.kill)
            return process

        redis = up("redis", more=["--bind", HOST, "--port", "6379"])
        redis.await_ready(lambda: healthy("redis"))
        assert healthy("postgres")
        assert run("migrate", services["migrate"]["command"]).returncode == 0
        replicas = [
            ("api", 0),
            ("flower", 0),
            *(("worker", n) for n in range(services["worker"]["deploy"]["replicas"])),
        ]
        processes = {each: up(*each) for each in replicas}
        for (name, replica), process in processes.items():
            until(lambda process=process: re.search("is ready|API is on", process.log))
            process.await_ready(lambda name=name, replica=replica: healthy(name, replica))

        token = run("api", ["tarry", "token", "create", "ann"]).stdout.strip()
        url = f"http://{HOST}:{ports['8400']}"
        with closing(Client(url, token, http=httpx2.Client(trust_env=False))) as ann:
            parked = ann.wait(ann.start("release", "Ship order-api 2.4.0").id, timeout=60)
            ann.decide(parked.interactions[0].id, "approve")
            assert "deployed order-api 2.4.0" in ann.wait(parked.id, timeout=60).output
        assert httpx2.get(f"http://{HOST}:{ports['5555']}/", trust_env=False).status_code == 401
        doctor = run("api", ["tarry", "doctor"])
        assert doctor.returncode == 0 and "eviction policy noeviction" in doctor.stdout

        for process in processes.values():
            process.terminate()
        assert [process.wait() for process in processes.values()] == [0] * 4
