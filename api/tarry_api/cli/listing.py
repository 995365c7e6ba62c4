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
    ],
}
COMMANDS = {name: module for rows in SECTIONS.values() for name, module, _ in rows}
