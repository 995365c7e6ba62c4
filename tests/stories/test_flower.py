"""What an operator sees in Flower, through its own API."""

import base64
import json
import threading
from urllib.parse import quote, urlsplit

import httpx2
import pytest

from tarry_api.local.ports import free_port
from tests.support.stack import until

MARKER = "planted-marker"

TOOLS = """
    from tarry import ToolError, tool

    @tool(effect="read")
    def look(what: str) -> str:
        return f"saw {what}"

    @tool(effect="read")
    def refuse(what: str) -> str:
        raise ToolError(f"not {what}")

    def crash(what: str) -> str:
        raise RuntimeError(f"lost {what}")
"""
AGENT = {
    "name": "scout",
    "instructions": MARKER,
    "model": {
        "script": [
            *({"calls": [{"tool": tool, "args": {"what": MARKER}}]} for tool in ("look", "refuse", "crash")),
            f"Done with {MARKER}.",
        ]
    },
    "tools": ["tools:look", "tools:refuse", "tools:crash"],
}


@pytest.fixture(scope="module")
def seen(module_stack):
    """One run with approvals and hand-offs, and every command that Redis got meanwhile."""
    stack = module_stack({"tools.py": TOOLS, "agents/scout.yaml": json.dumps(AGENT)})
    port = free_port()
    flower = stack.spawn("flower", "--port", str(port), env={"TARRY_FLOWER_AUTH": "ops:secret"})
    stack.worker_and_api("--name", "w1")
    flower.await_ready(lambda: "is ready" in flower.log)
    stack.commands = []

    def record(monitor):
        while "the-end" not in (command := monitor.next_command()["command"]):
            stack.commands.append(command)

    web = httpx2.Client(
        base_url=f"http://127.0.0.1:{port}", auth=("ops", "secret"), timeout=30, trust_env=False
    )
    with web, stack.redis.client() as redis:
        until(lambda: web.get("/workers?json=1").json()["data"])
        with redis.monitor() as monitor:
            recorder = threading.Thread(target=record, args=[monitor], daemon=True)
            recorder.start()
            ann = stack.client("ann")
            run = ann.start("scout", MARKER, metadata={"note": MARKER})
            for decision in ("approve", "mark_failed"):
                ann.decide(ann.wait(run.id, timeout=60).interactions[0].id, decision, message=MARKER)
            stack.run = ann.wait(run.id, timeout=60)
            until(
                lambda: (
                    sum(t["state"] in ("SUCCESS", "FAILURE") for t in web.get("/api/tasks").json().values())
                    == 7
                )
            )
            redis.echo("the-end")
            recorder.join()
        stack.web, stack.tasks = web, web.get("/api/tasks").json()
        yield stack


def test_each_step_is_a_task_named_for_what_ran_with_its_id_and_real_state_hand_offs_included(seen):
    shown = sorted((id.partition("~")[0], task["name"], task["state"]) for id, task in seen.tasks.items())
    assert shown == [
        (f"{seen.run.id}.{step}", name, state)
        for step, name, state in [
            ("1", "model.scout", "SUCCESS"),
            ("1.1", "tool.look", "SUCCESS"),
            ("2", "model.scout", "SUCCESS"),
            ("2.1", "tool.refuse", "FAILURE"),
            ("3", "model.scout", "SUCCESS"),
            ("3.1", "tool.crash", "FAILURE"),
            ("4", "model.scout", "SUCCESS"),
        ]
    ]
    assert {task["worker"] for task in seen.tasks.values()} == {"tarry@w1"}
    published = "".join(command for command in seen.commands if command.startswith("LPUSH tarry "))
    assert f"{seen.run.id}.1~" in published and f"{seen.run.id}.1.1~" not in published


def test_no_prompt_argument_result_exception_or_password_reaches_redis_or_flower(seen):
    assert MARKER in seen.run.output
    until(lambda: "conf" in seen.web.get("/api/workers?refresh=1").json().get("tarry@w1", {}))
    paths = ["/", "/tasks", "/broker", "/worker/tarry@w1", "/api/workers", "/api/tasks", "/metrics"]
    paths += [f"{page}/{quote(id)}" for id in seen.tasks for page in ("/task", "/api/task/info")]
    pages = [seen.web.get(path).raise_for_status().text for path in paths]

    # Celery wraps each message's body in base64.
    bodies = [
        base64.b64decode(command.partition('"body": "')[2].partition('"')[0]).decode()
        for command in seen.commands
        if '"body": "' in command
    ]
    assert any("tool.crash" in body for body in bodies)
    everything = "\n".join([*pages, *seen.commands, *bodies])
    assert MARKER not in everything
    assert urlsplit(seen.direct_url).password not in everything
    assert urlsplit(seen.redis.url).password not in "\n".join([*pages, *bodies])
