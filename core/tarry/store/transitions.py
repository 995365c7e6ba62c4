"""The one path by which a run changes: read its rows, apply a fact, write if nobody else did, publish.

No transaction stays open while Python runs, so a frozen or dead process can hold no lock.
"""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, Self

from tarry import faults
from tarry.broker import Broker
from tarry.errors import DatabaseAway, Refused, not_found
from tarry.ids import new_id
from tarry.machine import flow
from tarry.machine.records import Actor, Conversation
from tarry.machine.transition import Fact, State, T, Transition
from tarry.settings import Settings
from tarry.store import schema, states
from tarry.store.catalog import Catalog
from tarry.store.database import Database
from tarry.store.receipts import Answer, Key, Receipt
from tarry.store.writer import Overtaken, Writer, changes

log = logging.getLogger(__name__)


@dataclass
class Target:
    """What a fact is about: a run and perhaps a step of it, an interaction, or else a conversation.

    A conversation that does not exist yet is made. With no name it gets one.
    """

    run: str = ""
    step: str = ""
    interaction: str = ""
    conversation: str = ""
    # Of a run that is to be started.
    agent: str = ""


@dataclass
class Known:
    """Rows as this process last wrote them. They save a read, and are good for one transition."""

    state: State
    at: float


@dataclass
class Applied(Generic[T]):
    value: T
    tx: Transition
    known: Known | None


class Store:
    def __init__(self, db: Database, broker: Broker) -> None:
        self.db = db
        self.broker = broker
        self.catalog = Catalog(db)
        self._writer = Writer(db)
        # Told of each committed transition.
        self.listeners: list[Callable[[Transition], None]] = []
        # Threads that lost a race take turns, so that many results for one run do not all retry at once.
        self._turns = [threading.Lock() for _ in range(64)]

    @classmethod
    def connect(cls, settings: Settings) -> Self:
        broker = Broker(settings.require("broker_url"))
        db = Database.connect(settings)
        try:
            schema.require_current(db)
        except Exception:
            db.close()
            raise
        return cls(db, broker)

    def close(self) -> None:
        self.broker.close()
        self.db.close()

    def apply(self, name: str, target: Target, fact: Fact[T], known: Known | None = None) -> Applied[T]:
        """Apply a fact from a worker or a callback. `name` names its fault points."""
        try:
            return self._attempt(name, target, fact, _rejoin(known) if known else self._read(target))
        except Overtaken:
            pauses = _pauses()
        while True:
            with self._turns[hash(target.run) % len(self._turns)], suppress(Overtaken):
                return self._attempt(name, target, fact, self._read(target))
            time.sleep(next(pauses))

    def insist(self, name: str, target: Target, fact: Fact[T], known: Known | None = None) -> Applied[T]:
        """Apply a fact however long Postgres is away. It must be harmless to apply twice."""
        while True:
            try:
                return self.apply(name, target, fact, known)
            except DatabaseAway as error:
                log.warning("Will try again to commit to %s. %s", target.step or target.run, error)
                known = None
                time.sleep(0.5)

    def ask(self, target: Target, fact: Fact[str], actor: Actor, key: Key | None) -> Answer:
        """Apply a person's request, at most once for each key."""
        asker = {"tenant": actor.tenant, "subject": actor.subject, "key": key.value if key else ""}
        pauses = _pauses()
        while True:
            found = states.read(self.db, vars(target) | asker)
            state = _state_of(found, target, actor.tenant)
            # A twin that commits any later than this snapshot makes the write below fail.
            if key and found.receipt:
                return found.receipt.answer(key)
            with suppress(Overtaken):
                return Answer(self._attempt("request", target, fact, state, actor, key).value)
            time.sleep(next(pauses))

    def _attempt(
        self,
        name: str,
        target: Target,
        fact: Fact[T],
        state: State,
        actor: Actor | None = None,
        key: Key | None = None,
    ) -> Applied[T]:
        tx = Transition(state, self.catalog)
        value = flow.apply(tx, fact)
        tables = changes(tx)
        if actor and key and not tx.refusal:
            receipt = Receipt(actor.tenant, actor.subject, key.value, key.fingerprint, str(value), tx.root.id)
            tables["receipts"] = [receipt]
        if not tables:
            return Applied(value, tx, _still_known(state))
        label = _label(tx, target)
        faults.reach(f"{name}.before_commit", label)
        state.now = self._writer.write_if_unchanged(tx.root, tables)
        known = _still_known(state)
        faults.reach(f"{name}.after_commit", label)
        ready = [(step.id, step.queue) for step in tables.get("steps", ()) if step.state == "ready"]
        self.broker.wake(ready, tx.now)
        if tx.deliveries:
            self.broker.wake_deliveries(tx.deliveries, tx.now)
        faults.reach(f"{name}.after_publish", label)
        for listener in self.listeners:
            listener(tx)
        if tx.refusal:
            raise tx.refusal
        return Applied(value, tx, known)

    def _read(self, target: Target) -> State:
        return _state_of(states.read(self.db, vars(target)), target, None)


def _state_of(found: states.Snapshot, target: Target, tenant: str | None) -> State:
    root = next((row for row in found.conversations or () if row.id == found.root_id), None)
    if root and tenant in (None, root.tenant):
        if target.conversation not in ("", root.name):
            why = f"{target.conversation!r} belongs to a child run. Fork it instead."
            raise Refused(409, "child_conversation", why)
        return found.state(root)
    for kind in ("interaction", "step", "run"):
        if name := getattr(target, kind):
            raise not_found(kind, name)
    if tenant is None:
        raise not_found("run", "")
    new = new_id("conv")
    name = target.conversation or new
    return found.state(Conversation(id=new, tenant=tenant, name=name, root_id=new, created_at=found.now))


def _pauses() -> Iterator[float]:
    """Between tries at a conversation that others keep changing, or that a fork or a prune has locked."""
    longest = 0.001
    while True:
        yield random.uniform(0, longest)
        longest = min(longest * 2, 0.1)


def _rejoin(known: Known) -> State:
    known.state.now += timedelta(seconds=time.monotonic() - known.at)
    return known.state


def _still_known(state: State) -> Known | None:
    """Once a run ends, the next in its line may be one that was never read."""
    if any(run.ended_at for run in state.runs.values()):
        return None
    steps = {key: step for key, step in state.steps.items() if step.turn == state.runs[step.run_id].turn}
    pending = {key: it for key, it in state.interactions.items() if it.status == "pending"}
    trimmed = State(state.now, state.root_id, state.conversations, state.runs, steps, pending)
    return Known(trimmed, time.monotonic())


def _label(tx: Transition, target: Target) -> str:
    if (step := tx.steps.get(target.step)) and step.tool:
        return step.tool
    return "decision" if target.interaction else next(iter(tx.runs.values())).agent
