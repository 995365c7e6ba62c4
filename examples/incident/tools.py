"""A made-up incident. The deploy leaves a job in builds/, for ci.py to finish."""

import json
from pathlib import Path

from tarry import Defer, ToolContext, tool

BUILDS = Path("builds")


@tool(effect="read")
def recent_logs(service: str) -> str:
    """Give a service's most common recent error."""
    return f"{service}: 412 times since 09:14, 'timed out waiting for a database connection'"


@tool(effect="read")
def recent_changes(service: str) -> str:
    """Give a service's latest change."""
    return f"{service}: 2.4.0 went out at 09:12 and cut the connection pool from 50 to 5"


@tool(effect="read")
def error_rate(service: str) -> float:
    """Give the share of a service's requests that fail."""
    return 0.001 if any(BUILDS.glob("*.done")) else 0.23


@tool(effect="idempotent")
def deploy_fix(ctx: ToolContext, service: str, version: str) -> Defer:
    """Have CI build and deploy a version of a service."""
    BUILDS.mkdir(exist_ok=True)
    job = {"service": service, "version": version, "callback": ctx.callback_url}
    # Named by the idempotency key, so a second attempt makes no second job.
    (BUILDS / f"{ctx.idempotency_key}.json").write_text(json.dumps(job))
    return Defer(expires_after="1h")
