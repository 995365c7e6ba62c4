import json
import shutil

import pytest

from tarry_api.cli import main
from tests.support.projects import forgetting, write
from tests.support.scripts import play

TOOLS = """
from tarry import Rule
print("noise")

def deploy(version: str, env: str = "staging", cost: int | None = 0, key: str = ""):
    raise AssertionError("check must run no tool")

def restart(): ...

def house(call, ctx):
    return Rule(action="deny", code="INTERN") if ctx.requested_by == "intern" else None
"""
AGENT = """
name: release
model: {script: [{calls: [{tool: deploy, args: {version: "2", env: production, key: hunter2}}]}]}
approval: {policy: tools:house}
tools:
  - tools:restart
  - use: tools:deploy
    show: [version, env, cost]
    approval:
      - {when: {env: staging, cost: {maximum: 10}}, action: allow}
      - {when: {env: production}, approvers: [sre], quorum: 2, self_approval: false, message: Two SREs.}
"""
FILES = {"tools.py": TOOLS, "agents/release.yaml": AGENT}


@pytest.fixture
def check(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TARRY_DATABASE_URL", raising=False)

    def check(*args, files=()):
        write(tmp_path, FILES | dict(files))
        shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
        with forgetting(tmp_path):
            status = main(["check", *args])
        return status, *capsys.readouterr()

    return check


def test_the_summary_shows_each_tools_gate(check):
    status, out, _ = check()
    assert status == 0
    for part in (
        "ask 2 people of sre, not the requester",
        "otherwise: ask 1 person",
        "masks key",
        "tools:house",
    ):
        assert part in " ".join(out.split())
    assert json.loads(check("--json")[1])["agents"][0]["tools"][0]["approval"] == ["ask 1 person"]


def test_a_load_error_is_one_line(check):
    status, out, err = check(files={"agents/release.yaml": AGENT.replace("quorum", "quorom")})
    assert (status, out) == (1, "")
    assert (
        err == "agents/release.yaml:10: unknown key 'quorom' in the approval rule of deploy. "
        "Did you mean 'quorum'?\n"
    )


def test_an_unavailable_agent_fails_the_check(check):
    status, _, err = check(
        files={"agents/b.yaml": "{name: b, model: {script: []}, tools: [mcp: {url_env: NOPE}]}"}
    )
    assert status == 1 and "NOPE is not set" in err


@pytest.mark.parametrize(
    ("args", "requester", "expected"),
    [
        ({}, "ann", ["met: env and cost met `when`", "runs without asking"]),
        ({"env": "production"}, "ann", ["not met: env does not meet", "waits for approval", "Two SREs."]),
        ({"env": "qa"}, "ann", ["default: ask 1 person", "its effect is unsafe"]),
        ({"cost": None}, "ann", ["`maximum` needs a value of type number", "is denied"]),
        ({}, "intern", ["tools:house returned it: deny (INTERN)", "is denied"]),
    ],
)
def test_a_sample_call_says_which_rule_it_meets_and_why(check, args, requester, expected):
    sample = json.dumps({"version": "2", "key": "hunter2"} | args)
    status, out, _ = check("--call", "deploy", "--args", sample, "--requested-by", requester)
    assert status == 0 and "hunter2" not in out
    assert [part for part in expected if part not in out] == []


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--call", "deplyo"], "Did you mean 'deploy'?"),
        (["--agent", "relase"], "Did you mean 'release'?"),
        (["--call", "deploy"], "version: Field required"),
        (["--call", "deploy", "--args", "env=prod"], "not JSON"),
        (["--call", "deploy", "--args", "[]"], "must be an object"),
        (["--args", "{}"], "--call"),
    ],
)
def test_a_bad_sample_call_names_the_cause(check, args, cause):
    status, _, err = check(*args)
    assert status != 0 and cause in err


@pytest.fixture(scope="module")
def parked(module_stack):
    stack = module_stack(FILES)
    stack.api()
    stack.worker()
    client = stack.client("ann")
    client.cancel(play(client, "release").id, wait=True)
    return stack.settings.database_url, play(client, "release").id


@pytest.mark.parametrize(
    ("tools", "agent", "status", "cause"),
    [
        (("", ""), ("quorum: 2", "quorum: 3"), 0, "affects 0 of 1 live run."),
        (("key: str", "zone: str = 'eu', key: str"), ("", ""), 0, "new value for zone"),
        (("", ""), ("  - tools:restart\n", ""), 0, "may still call restart"),
        (("(version", "(zone: str, version"), ("", ""), 1, "no longer fit (zone: Field required)"),
        (("def deploy", "def ship"), ("tools:deploy", "tools:ship"), 1, "open call to deploy, which is gone"),
        (("def house", "def home"), ("tools:house", "tools:home"), 1, "needs tools:house"),
        (("", ""), ("name: release", "name: ship"), 1, "no agent release"),
    ],
)
def test_parked_runs_that_this_code_would_affect_are_listed(
    check, parked, monkeypatch, tools, agent, status, cause
):
    url, run_id = parked
    monkeypatch.setenv("TARRY_DATABASE_URL", url)
    files = {"tools.py": TOOLS.replace(*tools), "agents/release.yaml": AGENT.replace(*agent)}
    got, out, err = check(files=files)
    assert got == status and cause in out and "hunter2" not in out + err
    assert (f"{run_id} (release, tenant default) could not continue" in out) == bool(status)
    assert check("--no-database", files=files)[0] == 0
