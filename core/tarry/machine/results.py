"""Sends each outcome of a claim to the code that acts on it."""

from tarry.machine import budget, children, effects, interactions, outcomes, replies, steps
from tarry.machine.records import Step
from tarry.machine.transition import Transition

LONGEST_PUT_BACK = 300


def take(tx: Transition, step: Step, outcome: outcomes.Outcome, by: str) -> None:
    run = tx.runs[step.run_id]
    match outcome:
        case outcomes.Succeeded():
            steps.succeed(tx, step, outcome.result, by, outcome.images, outcome.notice)
        case outcomes.PutBack():
            _put_back(tx, step, outcome.cause)
        case outcomes.Crashed():
            effects.interrupted(tx, step, outcome.cause, lost=False, still_running=outcome.still_running)
        case _ if step.reconciling:
            effects.ask_people(tx, step)
        case outcomes.Replied():
            replies.replied(tx, step, outcome, by)
        case outcomes.Compacted():
            replies.compacted(tx, step, outcome, by)
        case outcomes.Overflowed():
            replies.overflowed(tx, step, outcome, by)
        case outcomes.Failed():
            budget.charge(tx, run, outcome.usage)
            effects.give_up(tx, step, outcome.cause, by)
        case outcomes.TryAgain():
            steps.note(tx, step, outcome.cause)
            effects.try_again(tx, step, outcome.after)
        case outcomes.Deferred() if step.called_back:
            steps.succeed(tx, step, step.callback_result)
        case outcomes.Deferred():
            # Outside work has begun, and only its callback can say how it went.
            step.doubts += step.effect != "read"
            steps.wait(tx, step, "callback", outcome.expires_after)
        case _ if run.stopping:
            steps.block(step)
        case outcomes.Slept():
            step.doubts = 0
            steps.wait(tx, step, "timer", outcome.seconds)
        case outcomes.Asked():
            rule = tx.version(run).tool[step.tool or ""].answer
            interactions.ask(tx, step, outcome.kind, rule, prompt=outcome.prompt, options=outcome.options)
        case outcomes.Delegated():
            children.begin(tx, step, outcome)


def _put_back(tx: Transition, step: Step, cause: str) -> None:
    step.attempt -= not step.reconciling
    step.put_back += 1
    delay = min(2 ** min(step.put_back, 10) / 4, LONGEST_PUT_BACK)
    if not step.doubts:
        steps.note(tx, step, cause)
    steps.wait(tx, step, "worker", delay)
    tx.emit(step, "step.put_back", f"worker:{step.worker}", after=delay, error=tx.redact(cause, step))
