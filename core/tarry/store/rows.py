"""Reads the state of a conversation in one statement, and writes a transition in another."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from tarry.machine.records import Conversation, Delivery, Event, Interaction, Message, Run, Step, StoredImage
from tarry.machine.transition import State, Transition
from tarry.store.database import Database
from tarry.store.receipts import Receipt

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


_RECORDS: dict[str, Any] = {
    "conversations": Conversation,
    "runs": Run,
    "steps": Step,
    "interactions": Interaction,
    "messages": Message,
    "images": StoredImage,
    "events": Event,
    "deliveries": Delivery,
    "receipts": Receipt,
}
_CHANGING = ("conversations", "runs", "steps", "interactions")


def changes(tx: Transition) -> dict[str, Sequence[Any]]:
    """The rows to write, by table, apart from the root conversation's."""
    tables: dict[str, Sequence[Any]] = {
        "conversations": [row for row in tx.changed(tx.conversations) if row is not tx.root],
        # Ended runs first, to make way in one_active_run_per_conversation.
        "runs": sorted(tx.changed(tx.runs), key=lambda run: run.ended_at is None),
        "steps": tx.changed(tx.steps),
        "interactions": tx.changed(tx.interactions),
        "messages": tx.messages,
        "images": list(tx.images.values()),
        "events": tx.events,
        "deliveries": tx.deliveries,
    }
    return {table: rows for table, rows in tables.items() if rows}


def write_if_unchanged(db: Database, root: Conversation, tables: dict[str, Sequence[Any]]) -> datetime | None:
    """Write all of it or none, and give the database's time. None if another transition came first."""
    root.revision += 1
    params = [_json([root]), *map(_json, tables.values())]
    written = db.write(_statement(root.revision == 1, tuple(tables)), params)
    return written[0]["now"].astimezone(UTC) if written else None


def _json(rows: Sequence[Any]) -> str:
    """Nulls are left out, since a missing key is NULL too. Those inside a JSON value stay."""
    plain = [{key: value for key, value in vars(row).items() if value is not None} for row in rows]
    return to_json(plain).decode()


@cache
def _statement(new_root: bool, tables: tuple[str, ...]) -> str:
    if new_root:
        swap = f"{_insert('conversations')} ON CONFLICT DO NOTHING"
    else:
        swap = (
            "UPDATE tarry.conversations c SET (revision, last_seq, requesters, masked_values)"
            " = (new.revision, new.last_seq, new.requesters, new.masked_values)"
            " FROM json_populate_record(NULL::tarry.conversations, %s::json -> 0) new"
            " WHERE c.id = new.id AND c.revision = new.revision - 1"
        )
    parts = [f"swap AS ({swap} RETURNING 1)"]
    for table in tables:
        conflict = "ON CONFLICT DO NOTHING" if table == "images" else ""
        if table in _CHANGING:
            updates = ", ".join(f"{name} = excluded.{name}" for name in _columns(table) if name != "id")
            conflict = f"ON CONFLICT (id) DO UPDATE SET {updates}"
        parts.append(f"write_{table} AS ({_insert(table)} WHERE EXISTS (SELECT FROM swap) {conflict})")
    return f"WITH {', '.join(parts)} SELECT tarry.now() FROM swap"


def _insert(table: str) -> str:
    columns = ", ".join(_columns(table))
    return (
        f"INSERT INTO tarry.{table} ({columns})"
        f" SELECT {columns} FROM json_populate_recordset(NULL::tarry.{table}, %s::json)"
    )


def _columns(table: str) -> list[str]:
    return [field.name for field in fields(_RECORDS[table])]
