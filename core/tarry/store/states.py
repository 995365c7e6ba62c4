"""Reads the state of a root conversation, in one statement."""

from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import TypeAdapter

from tarry.machine.records import Conversation, Interaction, Run, Step
from tarry.machine.transition import State
from tarry.store.database import Database

_ROOT_OF = {
    "run": "SELECT root_id FROM tarry.runs WHERE id = %(run)s",
    "conversation": "SELECT root_id FROM tarry.conversations WHERE (tenant, name) = (%(tenant)s, %(name)s)",
}

# One snapshot. It takes two enqueued runs, as a timer and then the fact can each end the active run.
# Served by runs_by_root, interactions_by_run and primary keys. OFFSET 0 keeps each lookup an index
# scan for one run, whatever the planner believed about the tables when the statement was prepared.
_READ = """
WITH root AS MATERIALIZED ({root}),
live AS MATERIALIZED (SELECT * FROM tarry.runs WHERE root_id = (SELECT * FROM root) AND ended_at IS NULL),
wanted AS MATERIALIZED (
    SELECT * FROM live WHERE NOT enqueued OR id = %(run)s
        OR id IN (SELECT id FROM live WHERE enqueued ORDER BY created_at, id LIMIT 2)
    UNION ALL SELECT * FROM tarry.runs WHERE id = %(run)s AND ended_at IS NOT NULL
)
SELECT json_build_object(
    'now', tarry.now(), 'root_id', (SELECT * FROM root),
    'conversations', (
        SELECT json_agg(c) FROM (SELECT conversation_id FROM wanted UNION SELECT * FROM root) w, LATERAL (
            SELECT * FROM tarry.conversations WHERE id = w.conversation_id OFFSET 0) c),
    'runs', (SELECT json_agg(wanted ORDER BY enqueued, created_at, id) FROM wanted),
    'steps', (SELECT json_agg(s) FROM (
        SELECT s.* FROM wanted r, LATERAL (
            SELECT * FROM tarry.steps
            WHERE id >= r.id || '.' || r.turn AND id < r.id || '.' || r.turn || '/' OFFSET 0) s
        WHERE r.ended_at IS NULL AND s.id <> %(step)s
        UNION ALL SELECT * FROM tarry.steps WHERE id = %(step)s) s),
    'interactions', (SELECT json_agg(i) FROM wanted r, LATERAL (
        SELECT * FROM tarry.interactions WHERE run_id = r.id OFFSET 0) i
        WHERE i.status = 'pending' OR i.id = %(interaction)s)
)::text AS state FROM root"""
_READS = {by: _READ.format(root=root) for by, root in _ROOT_OF.items()}


@dataclass
class _Snapshot:
    now: datetime
    root_id: str
    conversations: list[Conversation]
    runs: list[Run] | None
    steps: list[Step] | None
    interactions: list[Interaction] | None


_SNAPSHOT = TypeAdapter(_Snapshot)


def read(db: Database, by: str, **names: str) -> State | None:
    row = db.one(_READS[by], {"run": "", "step": "", "interaction": ""} | names)
    if row is None:
        return None
    found = _SNAPSHOT.validate_json(row["state"], extra="ignore")
    return State(
        found.now.astimezone(UTC),
        found.root_id,
        {row.id: row for row in found.conversations},
        {row.id: row for row in found.runs or ()},
        {row.id: row for row in found.steps or ()},
        {row.id: row for row in found.interactions or ()},
    )
