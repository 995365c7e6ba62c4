"""Writes this release's fixture of parked runs: python -m tests.upgrades.make_fixture

Once a release is out, its fixture must never change.
"""

import json
import re
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from tests.support.stack import Stack
from tests.upgrades.backups import pg
from tests.upgrades.parked import park

FIXTURES = Path(__file__).with_name("fixtures")
# Comments, and lines that only psql or one release of Postgres would accept.
_NOT_PORTABLE = re.compile(r"^(--|\\|SET |SELECT pg_catalog\.set_config).*\n", re.MULTILINE)


def main():
    with tempfile.TemporaryDirectory() as home, ExitStack() as cleanup:
        stack = Stack(Path(home), None, cleanup, own_postgres=True)
        parked = park(stack)
        dump = pg(stack, "pg_dump", "--schema=tarry", "--column-inserts", "--no-owner", "--no-privileges")
    target = FIXTURES / f"{version('tarry')}.sql"
    target.write_text(re.sub(r"\n{3,}", "\n\n", _NOT_PORTABLE.sub("", dump.decode())).lstrip(), "utf-8")
    target.with_suffix(".json").write_text(json.dumps(parked, indent=2) + "\n")
    print(f"Wrote {target}, with {len(parked['runs'])} runs.")


if __name__ == "__main__":
    main()
