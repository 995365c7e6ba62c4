"""Idempotency keys. A receipt is written in the same statement as the change that it stands for."""

from dataclasses import dataclass

from tarry.errors import Refused
from tarry.machine.records import Actor
from tarry.store.database import Database


@dataclass(frozen=True)
class Key:
    """A caller's Idempotency-Key, with a hash of the route and body that it came with."""

    value: str
    fingerprint: str


@dataclass(frozen=True)
class Answer:
    id: str
    repeat: bool = False


@dataclass
class Receipt:
    tenant: str
    subject: str
    key: str
    fingerprint: str
    object_id: str
    root_id: str


def earlier_answer(db: Database, actor: Actor, key: Key | None) -> Answer | None:
    if key is None:
        return None
    row = db.one(
        "SELECT fingerprint, object_id FROM tarry.receipts WHERE (tenant, subject, key) = (%s, %s, %s)",
        [actor.tenant, actor.subject, key.value],
    )
    if row and row["fingerprint"] != key.fingerprint:
        raise Refused(
            422,
            "idempotency_key_reused",
            "This Idempotency-Key was already used for a different request. Send a new key.",
        )
    return Answer(row["object_id"], repeat=True) if row else None
