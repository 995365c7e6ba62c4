"""Each body writes a line to the ledger, the storm's stand-in for the outside world."""

import json
import os
import random
import time

from tarry import Defer, Retry, ToolContext, tool


def act(ctx, effect, **facts):
    dice = random.Random(f"{ctx.metadata['dice']}/{ctx.idempotency_key.partition('.')[2]}/{ctx.attempt}")
    if dice.random() < 0.01:
        raise Retry(after=0.1)
    line = {"key": ctx.idempotency_key, "attempt": ctx.attempt, "effect": effect, **facts}
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(json.dumps(line) + "\n")
    # A later attempt is slow, so that a thawed worker's old result meets it while it still runs.
    time.sleep(2 if ctx.attempt > 1 else dice.choice([0, 0.02, 0.1, 0.5]))
    if dice.random() < 0.01:
        raise TimeoutError("read timed out")
    return {"attempt": ctx.attempt}


@tool(effect="read")
def look(ctx: ToolContext):
    return act(ctx, "read")


@tool(effect="idempotent")
def sync(ctx: ToolContext):
    return act(ctx, "idempotent")


def deploy(ctx: ToolContext, version: int):
    return act(ctx, "unsafe", gated={"version": version})


def build(ctx: ToolContext):
    act(ctx, "unsafe", callback=ctx.callback_url)
    return Defer(expires_after="1h")


def no_objection(call, ctx):
    return None
