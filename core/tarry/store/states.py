"""Reads, in one statement, the state of a root conversation and whatever else its transition will need."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

from pydantic import TypeAdapter

from tarry.machine.records import Conversation, Interaction, Message, Run, Step
from tarry.machine.transition import State
from tarry.store.catalog import CURRENT_OF_AGENT
from tarry.store.database import Database
from tarry.store.receipts import RECEIPT_OF_KEY, Receipt

# The root, with the run and the step that are wanted even if they have ended.
_BY_RUN = 'SELECT root_id, id AS run, %(step)s::text COLLATE "C" AS step FROM tarry.runs WHERE id = %(run)s'
_NAMED = {
    "run": _BY_RUN,
    "step": _BY_RUN,
    "interaction": """SELECT (SELECT root_id FROM tarry.runs WHERE id = run_id), run_id AS run,
        step_id AS step FROM tarry.interactions WHERE id = %(interaction)s""",
    "conversation": """SELECT root_id, '' COLLATE "C" AS run, '' COLLATE "C" AS step
        FROM tarry.conversations WHERE (tenant, name) = (%(tenant)s, %(conversation)s)""",
}

# One snapshot. It takes two enqueued runs, as a timer and then the fact can each end the active run.
# Served by runs_by_root, interactions_by_run and primary keys. OFFSET 0 keeps each lookup an index
# scan for one run, whatever the planner believed about the tables when the statement was prepared.
_ROWS = """
WITH named AS MATERIALIZED ({named}),
live AS MATERIALIZED (
    SELECT * FROM tarry.runs WHERE root_id = (SELECT root_id FROM named) AND ended_at IS NULL),
wanted AS MATERIALIZED (
    SELECT * FROM live WHERE NOT enqueued OR id = (SELECT run FROM named)
        OR id IN (SELECT id FROM live WHERE enqueued ORDER BY created_at, id LIMIT 2)
    UNION ALL SELECT * FROM tarry.runs WHERE id = (SELECT run FROM named) AND ended_at IS NOT NULL
)
SELECT {extras}, (SELECT root_id FROM named),
    (SELECT json_agg(c) FROM (SELECT conversation_id FROM wanted UNION SELECT root_id FROM named) w, LATERAL (
        SELECT * FROM tarry.conversations WHERE id = w.conversation_id OFFSET 0) c) AS conversations,
    (SELECT json_agg(wanted ORDER BY enqueued, created_at, id) FROM wanted) AS runs,
    (SELECT json_agg(s) FROM (
        SELECT s.* FROM wanted r, LATERAL (
            SELECT * FROM tarry.steps
            WHERE id >= r.id || '.' || r.turn AND id < r.id || '.' || r.turn || '/' OFFSET 0) s
        WHERE r.ended_at IS NULL AND s.id <> (SELECT step FROM named)
        UNION ALL SELECT * FROM tarry.steps WHERE id = (SELECT step FROM named)) s) AS steps,
    (SELECT json_agg(i) FROM wanted r, LATERAL (
        SELECT * FROM tarry.interactions WHERE run_id = r.id OFFSET 0) i
        WHERE i.status = 'pending' OR i.id = %(interaction)s) AS interactions"""

# Each is read only if its name is given, and spares a round trip of its own.
_EXTRAS = {
    "key": f"(SELECT row_to_json(r) FROM ({RECEIPT_OF_KEY}) r) AS receipt",
    "agent": f"({CURRENT_OF_AGENT}) AS current_version",
    "step": """(SELECT row_to_json(m) FROM wanted r, LATERAL (
        SELECT * FROM tarry.messages WHERE conversation_id = r.conversation_id
            AND seq = (SELECT last_seq FROM tarry.conversations WHERE id = r.conversation_id) OFFSET 0) m
        WHERE r.id = %(run)s AND r.status = 'queued' AND m.role = 'user') AS input""",
}


@dataclass
class Snapshot:
    now: datetime
    # None where there is no such root.
    root_id: str | None = None
    conversations: list[Conversation] | None = None
    runs: list[Run] | None = None
    steps: list[Step] | None = None
    interactions: list[Interaction] | None = None
    receipt: Receipt | None = None
    current_version: str | None = None
    input: Message | None = None

    def state(self, root: Conversation) -> State:
        return State(
            self.now.astimezone(UTC),
            root.id,
            {row.id: row for row in self.conversations or [root]},
            {row.id: row for row in self.runs or ()},
            {row.id: row for row in self.steps or ()},
            {row.id: row for row in self.interactions or ()},
            self.current_version,
            self.input,
        )


_SNAPSHOT = TypeAdapter(Snapshot)


def read(db: Database, names: dict[str, str]) -> Snapshot:
    """With no run, interaction or conversation among the names, no root is looked for."""
    [row] = db.rows(_statement(tuple(name for name, value in names.items() if value)), names)
    return _SNAPSHOT.validate_json(row["snapshot"], extra="ignore")


@cache
def _statement(given: tuple[str, ...]) -> str:
    extras = ", ".join(["tarry.now()", *(sql for name, sql in _EXTRAS.items() if name in given)])
    named = next((sql for name, sql in _NAMED.items() if name in given), None)
    found = _ROWS.format(named=named, extras=extras) if named else f"SELECT {extras}"
    return f"SELECT row_to_json(found)::text AS snapshot FROM ({found}) found"
