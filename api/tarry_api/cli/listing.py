"""Every command, as `tarry --help` lists it: its name, its module in this package, and a summary.

To add one, add a line. The module defines a Typer function of that name, or a `typer.Typer` for
subcommands. It is imported only when its command is run, so it may import what it likes.
"""

SECTIONS = {
    "Try it": [
        ("demo", "local", "See a run park, outlive its worker and deploy once."),
        ("init", "local", "Write an example project."),
        ("dev", "local", "Run the whole stack on this machine."),
        ("check", "check", "Check a project's agents, or try a call on their rules."),
    ],
    "Serve": [
        ("migrate", "servers", "Create or update the database schema."),
        ("worker", "servers", "Run the steps of a project's agents."),
        ("serve", "servers", "Serve the HTTP API."),
        ("flower", "local", "Serve Flower, Celery's monitor."),
        ("health", "probe", "Check that the worker beside it is consuming."),
    ],
    "Administer": [
        ("token", "users", "Create, list and revoke bearer tokens."),
        ("user", "users", "Set and list users, with their groups and roles."),
        ("doctor", "upkeep", "Check the servers, workers and queues, and name each fix."),
        ("prune", "upkeep", "Delete conversations that ended long ago."),
    ],
    "Runs": [
        ("agents", "reports", "List the published agents."),
        ("run", "runs", "Start a run, and wait until it ends or needs a person."),
        ("chat", "chatting", "Talk with an agent, and decide on its requests inline."),
        ("runs", "reports", "List runs."),
        ("show", "reports", "Show a run and why it is not moving, or an interaction."),
        ("watch", "watching", "Follow a run to its end."),
        ("steer", "runs", "Add input to a live run."),
        ("cancel", "runs", "Ask for a run to end."),
        ("retry", "runs", "Go on from a failed or cancelled run."),
        ("fork", "runs", "Copy a run's history into a new conversation."),
        ("recover", "runs", "Take a hung attempt's claim away."),
        ("deliveries", "deliveries", "List the notifications that have not arrived."),
        ("resend", "deliveries", "Send notifications again."),
        ("audit", "audit", "Export the record of who allowed what."),
    ],
    "Decide": [
        ("inbox", "decisions", "List what waits for you."),
        ("approve", "decisions", "Approve a call or a draft."),
        ("edit", "decisions", "Change a call's arguments and approve the result."),
        ("reject", "decisions", "Refuse a call, a draft or a question."),
        ("revise", "decisions", "Send a call or a draft back, saying what to change."),
        ("respond", "decisions", "Answer a question."),
        ("resolve", "decisions", "Settle a call whose outcome is unknown."),
    ],
}
COMMANDS = {name: module for rows in SECTIONS.values() for name, module, _ in rows}
