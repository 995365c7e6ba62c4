"""Run these with `pytest`. The `tarry` fixture gives each test a real worker, API and database."""

import pytest

DEPLOY = {"calls": [{"tool": "deploy_service", "args": {"service": "order-api", "version": "2.4.0"}}]}


@pytest.fixture(autouse=True)
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("RELEASES_DIR", str(tmp_path))
    return tmp_path / "order-api.jsonl"


def test_a_production_deploy_waits_for_approval(tarry):
    tarry.script("release", DEPLOY, "Done.")
    run = tarry.start("release", "Ship order-api 2.4.0")
    assert run.status == "waiting"
    assert tarry.ran(run) == []

    run = tarry.decide(run, "approve", by="alice")
    assert run.status == "completed"
    assert [step.result for step in tarry.ran(run)] == ["deployed order-api 2.4.0 to production"]


def test_a_deploy_that_nobody_approves_in_three_days_never_runs(tarry):
    tarry.script("release", DEPLOY, "Nobody answered.")
    run = tarry.start("release", "Ship order-api 2.4.0")
    tarry.advance("3d")
    assert tarry.wait(run).status == "completed"
    assert tarry.ran(run) == []


def test_a_worker_that_dies_during_a_deploy_does_not_cause_a_second(tarry, history):
    tarry.script("release", DEPLOY, "Done.")
    tarry.crash_during("deploy_service")
    run = tarry.start("release", "Ship order-api 2.4.0")
    assert tarry.decide(run, "approve", by="alice").status == "completed"
    assert len(history.read_text().splitlines()) == 1
