import json

import pytest

from tests.upgrades.backups import emptied
from tests.upgrades.make_fixture import FIXTURES
from tests.upgrades.parked import finish

RELEASES = sorted(path.stem for path in FIXTURES.glob("*.sql"))


def test_there_is_a_fixture():
    assert RELEASES


@pytest.mark.parametrize("release", RELEASES)
def test_runs_that_an_earlier_release_parked_are_migrated_and_finish(new_stack, release):
    stack = emptied(new_stack())
    with stack.db.transaction() as connection:
        connection.execute((FIXTURES / f"{release}.sql").read_text("utf-8"), prepare=False)
    migrated = stack.cli("migrate")
    assert migrated.returncode == 0, migrated.stderr
    finish(stack, json.loads((FIXTURES / f"{release}.json").read_text()))


@pytest.mark.parametrize("command", [["serve", "--port", "0"], ["worker"], ["prune", "--older-than", "1d"]])
def test_a_server_refuses_the_schema_of_a_later_release_that_breaks_it(new_stack, command):
    stack = new_stack({"agents/a.yaml": "{name: a, model: {script: [Hello.]}}"})
    stack.db.write("INSERT INTO tarry.migrations VALUES ('9000_split_steps.breaking.sql')")
    refused = stack.cli(*command)
    assert refused.returncode == 1
    [line] = refused.stderr.splitlines()
    assert "9000_split_steps.breaking.sql" in line and "Upgrade Tarry" in line
