import json

from tests.api.http.project import FILES
from tests.support.pgbouncer import SWITCH
from tests.upgrades.backups import emptied


def test_runs_park_lose_their_worker_and_finish_through_pgbouncer(new_stack, monkeypatch):
    monkeypatch.setenv(SWITCH, "1")
    stack = emptied(new_stack(FILES))
    assert stack.cli("migrate").returncode == 0
    worker, _ = stack.worker_and_api()
    ann = stack.client("ann")
    runs = [ann.start("release", "Ship it.") for _ in range(12)]
    asked = [ann.wait(run.id, timeout=60).interactions[0] for run in runs]

    worker.kill()
    for interaction in asked:
        ann.decide(interaction.id, "approve")
    stack.redis.flush()
    stack.worker()
    assert {ann.wait(run.id, timeout=60, until_ended=True).status for run in runs} == {"completed"}
    assert sorted(line["run"] for line in stack.ledger()) == sorted(run.id for run in runs)
    assert ann.fork(runs[0].id).conversation_id
    assert not any("Traceback" in process.log for process in stack.processes)

    # Doctor sees the pooler, which also shows that the above went through it.
    findings = json.loads(stack.cli("doctor", "--json", env={"TARRY_PREPARED_STATEMENTS": "on"}).stdout)
    assert "Set TARRY_PREPARED_STATEMENTS=off." in [finding["fix"] for finding in findings]
    stack.advance(7200)
    assert "Deleted 13 conversations" in stack.cli("prune", "--older-than", "1h").stdout
