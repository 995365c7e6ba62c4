"""`tarry init`, `dev` and `demo`, run as a user runs them."""

import json
import signal
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx2
import pytest

import tarry
from tarry_api.cli import main
from tarry_api.local.ports import is_free
from tarry_api.local.process import Process
from tarry_api.local.stack import TARRY, environment_without_settings
from tests.support.stack import until


def tarry_command(*args, cwd):
    env = environment_without_settings()
    return subprocess.run([*TARRY, *args], cwd=cwd, env=env, input="", capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    assert main(["init", str(tmp_path / "my projé")]) == 0
    return tmp_path / "my projé"


@pytest.fixture
def dev(project, tmp_path):
    with ExitStack() as cleanup:

        def start(*args):
            argv = [*TARRY, "dev", project, *args]
            process = Process("dev", argv, tmp_path / "dev.log", env=environment_without_settings())
            cleanup.callback(lambda: print(process.log))
            cleanup.callback(process.kill)
            process.await_ready(lambda: "Tarry is ready" in process.log)
            lines = (project / ".tarry/env").read_text().splitlines()
            return process, dict(line.split("=", 1) for line in lines)

        yield start


def listening(settings):
    urls = [value for name, value in settings.items() if name.endswith("_URL")]
    return [url for url in urls if not is_free(urlsplit(url).port)]


def test_init_replaces_nothing(tmp_path, capsys):
    (tmp_path / "tools.py").write_text("mine")
    assert main(["init", str(tmp_path)]) == 1
    assert "tools.py already exists" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("tools.py", "mine")]


def test_init_in_place_of_a_file_names_the_cause(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["init", str(tmp_path / "file")]) == 1
    assert "Not a directory" in capsys.readouterr().err


def test_dev_outside_a_project_points_to_init_and_writes_nothing(tmp_path, capsys):
    assert main(["dev", str(tmp_path)]) == 1
    assert "tarry init" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_parked_run_outlasts_dev_which_leaves_nothing_running(project, dev):
    agent = project / "agents/release.yaml"
    agent.write_text(agent.read_text().replace("    approval:", "    queue: deploy\n    approval:"))
    first, settings = dev()
    assert len(listening(settings)) == 4
    assert (project / ".tarry/env").stat().st_mode & 0o077 == 0
    assert httpx2.get(settings["TARRY_FLOWER_URL"]).status_code == 401
    second = tarry_command("dev", cwd=project)
    assert second.returncode == 1
    assert f"already running in {project}, as process {first.pid}" in second.stderr

    client = tarry.Client(settings["TARRY_URL"], settings["TARRY_TOKEN"])
    run = client.wait(client.start("release", "Ship it").id, timeout=60)
    first.kill()
    until(lambda: not listening(settings))

    again, new_settings = dev()
    assert new_settings["TARRY_TOKEN"] == settings["TARRY_TOKEN"]
    assert tarry_command("approve", run.interactions[0].id, cwd=project).returncode == 0
    client = tarry.Client(new_settings["TARRY_URL"], settings["TARRY_TOKEN"])
    assert client.wait(run.id, timeout=60).status == "completed"
    assert (
        json.loads((project / "releases/order-api.jsonl").read_text())["key"] == run.interactions[0].step_id
    )

    again.signal(signal.SIGINT)
    assert again.wait() == 0
    assert listening(new_settings) == []
    assert not (project / ".tarry/env").exists()


def test_dev_shows_the_error_in_an_agent_file_at_start_and_on_reload(project, dev):
    agent = project / "agents/release.yaml"
    good = agent.read_text()
    broken = good.replace("# quorum", "quorom")
    agent.write_text(broken)
    refused = tarry_command("dev", cwd=project)
    assert refused.returncode == 1
    assert "agents/release.yaml:" in refused.stderr
    assert "Did you mean 'quorum'" in refused.stderr
    assert "Traceback" not in refused.stderr

    agent.write_text(good)
    process, settings = dev("--reload")
    agent.write_text(broken)
    until(lambda: "The worker cannot start" in process.log)
    assert "Did you mean 'quorum'" in process.log
    agent.write_text(good.replace("name: release", "name: renamed"))
    client = tarry.Client(settings["TARRY_URL"], settings["TARRY_TOKEN"])
    until(lambda: "renamed" in [each.name for each in client.agents()])


def test_the_demo_deploys_once_on_its_second_worker_and_says_who_approved(tmp_path):
    demo = tarry_command("demo", cwd=tmp_path)
    assert demo.returncode == 0, demo.stderr
    for line in [
        "The model is scripted",
        "The run is still waiting. Deploys so far: 0.",
        "The demo approved it through the API, because there is no terminal.",
        "deploy_service succeeded on worker second",
        "Deploys in the release folder: 1",
    ]:
        assert line in demo.stdout
    assert list(tmp_path.iterdir()) == []
