"""Child runs: how one begins, and what its parent learns when it ends."""

from tarry.machine import budget, requests, steps
from tarry.machine.outcomes import Delegated
from tarry.machine.records import Actor, Conversation, Input, Run, Step
from tarry.machine.transition import Transition, derived_id

MAX_DEPTH = 5


def child_id(step: Step) -> str:
    return derived_id("run", step.id)


def begin(tx: Transition, step: Step, task: Delegated) -> None:
    parent = tx.runs[step.run_id]
    # A delegation has its whole effect in this transition, so no lost attempt can have had one.
    step.doubts = 0
    if len(parent.ancestors) >= MAX_DEPTH:
        return steps.fail(tx, step, f"Agents may delegate at most {MAX_DEPTH} levels deep.")
    if not task.version.priced and any(budget.limit(tx, run, "cost_usd") for run in tx.lineage(parent)):
        return steps.fail(
            tx, step, f"The run has a cost limit, and {task.version.name}'s model has no price."
        )
    name = derived_id("conv", step.id)
    conversation = tx.conversations[name] = Conversation(
        id=name,
        tenant=parent.tenant,
        name=name,
        root_id=tx.root.id,
        created_at=tx.now,
        requesters=tx.conversations[parent.conversation_id].requesters,
    )
    start = requests.Start(child_id(step), task.version, Actor(parent.requested_by), None, parent.metadata)
    child = requests.create(tx, conversation, start, tx.redact(task.task, step), parent_step_id=step.id)
    child.ancestors, child.parent_step_id = (*parent.ancestors, parent.id), step.id
    child.unread = (Input(task.task, f"agent:{parent.agent}"),)
    steps.wait(tx, step, "child")


def report(tx: Transition, child: Run, step: Step) -> None:
    if child.status == "completed":
        return steps.succeed(tx, step, child.output)
    ending = (
        f"The agent {child.agent} ({child.id}) ended early: {child.stop_reason}. {child.error or ''}".strip()
    )
    if child.stop_reason == "outcome_unknown":
        steps.end(tx, step, "unknown", ending)
    else:
        steps.fail(tx, step, f"{ending} What it did before then stands.")
