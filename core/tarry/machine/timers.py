"""What time alone does to a run."""

from tarry.machine import effects, steps
from tarry.machine.records import Step
from tarry.machine.transition import Transition


def fire(tx: Transition) -> bool:
    """Act on everything that is due, and say whether there was anything."""
    overdue = [run for run in tx.runs.values() if run.deadline and run.deadline <= tx.now]
    for run in overdue:
        run.deadline = None
        steps.stop(run, "duration_exceeded", "The run reached its limit max_duration.")
    due = [step for step in tx.steps.values() if step.due_at and step.due_at <= tx.now]
    for step in due:
        match step.wait:
            case "person":
                _expire(tx, step)
            case "timer":
                steps.succeed(tx, step, f"Woke at {tx.now:%Y-%m-%d %H:%M:%S %Z}.")
            case "callback":
                effects.give_up(tx, step, "Its callback did not come in time.")
            case _:
                steps.make_ready(tx, step)
    return bool(overdue or due)


def _expire(tx: Transition, step: Step) -> None:
    interaction = tx.pending(step)
    steps.close_interaction(tx, step, "expired")
    steps.skip(tx, step, "Nobody decided in time.")
    if interaction and interaction.rule.on_expiry == "stop":
        steps.stop(tx.runs[step.run_id], "interaction_expired", f"Nobody decided on {step.tool} in time.")
