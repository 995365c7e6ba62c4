"""Agents with scripted models, for tests that drive one tool through a worker."""

import json


def agent(name, *replies, **keys):
    """A file for a stack. Each reply is a call, `(tool, args)`, or a list of them. JSON is YAML too."""
    script = [
        {"calls": [{"tool": tool, "args": args} for tool, args in (one if isinstance(one, list) else [one])]}
        for one in replies
    ]
    return {
        f"agents/{name}.yaml": json.dumps({"name": name, "model": {"script": [*script, "Done."]}, **keys})
    }


def play(client, name, **options):
    """Start a run, and give it once it has ended or needs a person."""
    return client.wait(client.start(name, "Go.", **options).id, timeout=60)


def decide(client, run, type="approve", **options):
    client.decide(run.interactions[0].id, type, **options)
    return client.wait(run.id, timeout=60)


def calls(client, run):
    return [step for step in client.steps(run.id) if step.tool]
