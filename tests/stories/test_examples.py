"""Plays the two examples through separate processes."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import tarry
from tests.support.stack import until

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_rollout_is_corrected_outlives_a_stricter_rule_and_is_audited(new_stack):
    stack = new_stack(EXAMPLES / "rollout")
    worker, _ = stack.worker(), stack.api()
    ann, bob, cat, dan = (stack.client(name, groups=["on-call"]) for name in ("ann", "bob", "cat", "dan"))

    def redeploy(old, files=None):
        old.terminate()
        assert old.wait() == 0
        stack.write(files or {})
        return stack.worker()

    run = ann.wait(ann.start("rollout", "Roll out order-api 2.4.0").id, timeout=60)
    [first] = run.interactions
    assert (first.code, first.quorum, first.metadata) == ("PRODUCTION_ROLLOUT", 2, {"risk": "high"})
    with pytest.raises(tarry.Forbidden, match="someone else must decide"):
        ann.decide(first.id, "approve")
    bob.decide(first.id, "approve")

    worker = redeploy(worker)
    stack.advance(2 * 86400)
    assert cat.decide(first.id, "edit", args=first.args | {"version": "2.4.1"}).voters == ["cat"]
    with pytest.raises(tarry.Conflict, match=r"cat changed version: 2\.4\.0 -> 2\.4\.1"):
        bob.decide(first.id, "approve")

    stricter = (stack.dir / "agents/rollout.yaml").read_text().replace("quorum: 2", "quorum: 3")
    redeploy(worker, {"agents/rollout.yaml": stricter})
    assert bob.decide(first.id, "approve", revision=2, idempotency_key="ticket-17").status == "approved"
    [second] = ann.wait(run.id, timeout=60).interactions
    assert (second.quorum, second.voters) == (3, ["cat", "bob"])
    assert not (stack.dir / "rollouts.log").exists()
    dan.decide(second.id, "approve")

    assert ann.wait(run.id, timeout=60).output == "order-api 2.4.1 is live in production."
    assert (
        stack.dir / "rollouts.log"
    ).read_text() == "order-api 2.4.1 production approved by cat, bob, dan\n"
    exported = stack.cli("audit", run.id, "--format", "csv", user="ann").stdout
    rows = list(csv.DictReader(io.StringIO(exported)))
    votes = [row for row in rows if row["type"] in ("interaction.decided", "interaction.refused")]
    assert [
        (row["type"].partition(".")[2], row["actor"], row["decision"], row["revision"]) for row in votes
    ] == [
        ("refused", "ann", "approve", "1"),
        ("decided", "bob", "approve", "1"),
        ("decided", "cat", "edit", "1"),
        ("refused", "bob", "approve", "1"),
        ("decided", "bob", "approve", "2"),
        ("decided", "dan", "approve", "1"),
    ]
    [started] = [row for row in rows if row["type"] == "step.started"]
    assert (json.loads(started["args"])["version"], votes[4]["event_id"]) == ("2.4.1", "ticket-17")


def test_an_incident_survives_a_killed_worker_and_a_flushed_redis_at_each_wait(new_stack):
    stack = new_stack(EXAMPLES / "incident")
    workers = [stack.worker("--concurrency", "1")]
    stack.api()
    client = stack.client("ann")

    def through_a_disaster(end_the_wait):
        workers[-1].kill()
        ended = end_the_wait()
        stack.redis.flush()
        workers.append(stack.worker("--concurrency", "1"))
        return ended

    def waits_on(words):
        until(lambda: words in (client.get_run(run.id).waiting_on or ""))

    run = through_a_disaster(lambda: client.start("incident", "order-api is failing"))
    [approval] = client.wait(run.id, timeout=60).interactions
    children = [child for child in client.runs() if child.parent_run_id == run.id]
    assert sorted(child.output.split()[1] for child in children) == ["2.4.0", "412"]

    through_a_disaster(lambda: client.decide(approval.id, "approve"))
    waits_on("callback")
    through_a_disaster(lambda: subprocess.run([sys.executable, "ci.py"], cwd=stack.dir, check=True))
    waits_on("timer")
    through_a_disaster(lambda: stack.advance(600))

    report = client.wait(run.id, timeout=60).output
    assert (report["fix"], report["resolved"]) == ("Rolled back to 2.3.9.", True)
    results = {step.tool: step.result for step in client.steps(run.id)}
    assert (results["deploy_fix"], results["error_rate"]) == ({"deployed": "2.3.9"}, 0.001)
    assert len(list((stack.dir / "builds").iterdir())) == 1
