"""Applies a fact, then carries every run forward as far as it can go without a worker or a person."""

from tarry.machine import budget, children, interactions, order, requests, status, steps, timers
from tarry.machine.records import Run, Step
from tarry.machine.transition import SYSTEM, Fact, T, Transition


def apply(tx: Transition, fact: Fact[T]) -> T:
    """Timers go first, so no fact depends on whether a sweeper has been by."""
    if timers.fire(tx):
        settle(tx)
    value = fact(tx)
    if not tx.settled:
        settle(tx)
    return value


def settle(tx: Transition) -> None:
    while any(_advance(tx, run) for run in _live(tx)):
        pass
    for interaction in tx.interactions.values():
        if interaction.status == "pending":
            interactions.recount(tx, interaction)
    for run in _live(tx):
        status.describe(tx, run)


def read_input(tx: Transition, run: Run) -> None:
    for said in run.unread:
        tx.append(run, "user", said.text, actor=said.actor, images=said.images)
    run.unread = ()


def _live(tx: Transition) -> list[Run]:
    """Oldest first: they were read in that order, and new ones are added at the end."""
    return [run for run in tx.runs.values() if run.ended_at is None]


def _advance(tx: Transition, run: Run) -> bool:
    """Make one run's next moves. True if there may be more, for it or for another."""
    turn = tx.turn(run)
    if run.stopping:
        return _wind_down(tx, run, turn)
    if run.enqueued:
        if next(other for other in _live(tx) if other.conversation_id == run.conversation_id) is not run:
            return False
        run.enqueued, run.deadline = False, tx.after(budget.limit(tx, run, "max_duration"))
    order.release(tx, turn[1:])
    if all(step.ended for step in turn) and not run.stopping:
        _begin_turn(tx, run)
    return run.stopping is not None


def _begin_turn(tx: Transition, run: Run) -> None:
    if over := budget.exhausted(tx, run, model_steps=1):
        return steps.stop(run, "budget_exhausted", over)
    budget.charge(tx, run, model_steps=1)
    read_input(tx, run)
    run.turn += 1
    step = Step(
        id=f"{run.id}.{run.turn}",
        run_id=run.id,
        turn=run.turn,
        position=0,
        created_at=tx.now,
        attempt_limit=tx.version(run).model.max_attempts,
    )
    tx.steps[step.id] = step
    steps.make_ready(tx, step)


def _wind_down(tx: Transition, run: Run, turn: list[Step]) -> bool:
    """Close all but running tools and children, whose real results are worth waiting for."""
    why = "The run was cancelled." if run.stopping == "cancelled" else f"The run stopped: {run.stopping}."
    stopped_a_child = False
    for step in turn:
        if step.wait == "child":
            child = tx.runs[children.child_id(step)]
            stopped_a_child |= child.stopping is None
            requests.cancel(tx, child.id, SYSTEM, "Its parent is ending.")
        elif not step.ended and not (step.state == "running" and step.tool):
            step.claim = None if step.state == "running" else step.claim
            if step.wait == "callback":
                steps.note(tx, step, "Its outside work had begun, and its callback had not come.")
            steps.skip(tx, step, why)
    if not all(step.ended for step in turn):
        return stopped_a_child
    _finish(tx, run, turn)
    return True


def _finish(tx: Transition, run: Run, turn: list[Step]) -> None:
    run.stop_reason = run.stopping
    run.status = run.stopping if run.stopping in ("completed", "cancelled") else "failed"
    if unknown := next((step for step in turn if step.state == "unknown"), None):
        run.stop_reason, run.error = "outcome_unknown", f"{unknown.tool} ({unknown.id}): {unknown.error}"
    run.ended_at, run.deadline, run.waiting_on = tx.now, None, None
    run.last_seq = _history_end(tx, run)
    tx.emit(run, "run.ended", status=run.status, stop_reason=run.stop_reason, error=run.error)
    if run.parent_step_id:
        children.report(tx, run, tx.steps[run.parent_step_id])
    # Only now, since a parent's model needs the answer as it was given.
    run.output = tx.redact(run.output)


def _history_end(tx: Transition, run: Run) -> int | None:
    """A run that never left the line has no place in the history, where another may be in mid-turn."""
    return None if run.enqueued else tx.conversations[run.conversation_id].last_seq
