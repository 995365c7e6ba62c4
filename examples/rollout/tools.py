"""A rollout here is a line in rollouts.log, in the worker's folder."""

from pathlib import Path
from typing import Literal

from tarry import ToolContext, tool

LOG = Path("rollouts.log")


@tool(effect="read")
def service_health(service: str) -> dict[str, object]:
    """Give a service's latest rollout. In this example every service is healthy."""
    lines = LOG.read_text().splitlines() if LOG.exists() else []
    own = [line for line in lines if line.startswith(f"{service} ")]
    return {"healthy": True, "latest_rollout": own[-1] if own else None}


@tool(effect="unsafe")
def roll_out(ctx: ToolContext, service: str, version: str, env: Literal["staging", "production"]) -> str:
    """Roll a version of a service out to an environment."""
    with LOG.open("a") as log:
        log.write(f"{service} {version} {env} approved by {', '.join(ctx.approved_by) or 'rule'}\n")
    return f"{service} {version} is live in {env}."
