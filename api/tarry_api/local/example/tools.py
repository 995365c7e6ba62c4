"""The release agent's tools. A deploy adds a line to a file in releases/, and nothing else."""

import json
import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from tarry import ToolContext, tool

RELEASES = Path(os.environ.get("RELEASES_DIR") or Path(__file__).parent / "releases")

# Arguments come from a model. Tarry checks them against these types before it asks anyone.
Service = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]*$", max_length=60)]
Version = Annotated[str, Field(pattern=r"^[0-9]+\.[0-9]+\.[0-9]+$")]
Env = Literal["staging", "production"]


def deploys(service: str) -> list[dict[str, str]]:
    path = RELEASES / f"{service}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@tool(effect="read")
def service_status(service: Service) -> dict[str, object]:
    """Say which version of a service runs in each environment."""
    return {"service": service, "running": {each["env"]: each["version"] for each in deploys(service)}}


@tool(effect="unsafe", timeout="10m")
def deploy_service(ctx: ToolContext, service: Service, version: Version, env: Env = "production") -> str:
    """Deploy a version of a service."""
    RELEASES.mkdir(parents=True, exist_ok=True)
    with (RELEASES / f"{service}.jsonl").open("a") as history:
        print(json.dumps({"version": version, "env": env, "key": ctx.idempotency_key}), file=history)
    return f"deployed {service} {version} to {env}"


@deploy_service.reconcile
def find_deploy(ctx: ToolContext, service: Service, version: Version, env: Env = "production") -> str | None:
    """If a worker dies during a deploy, Tarry asks this whether it happened. None asks a person."""
    if any(each["key"] == ctx.idempotency_key for each in deploys(service)):
        return f"deployed {service} {version} to {env}"
    return None
