"""The gate: validates a call's arguments and finds every rule that has a say in it.

It runs when the call is proposed, and again just before the body.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tarry.errors import DefinitionError
from tarry.machine.outcomes import Proposal, Verdict
from tarry.masking import masked_values, redact
from tarry.matching import first_match
from tarry.rules import Call, Effect, Rule
from tarry.text import clean, clean_text, shorten
from tarry.tools import InvalidArguments, Tool
from tarry.versions import Version
from tarry_worker.claim import StepContext
from tarry_worker.project import Deployed, Project

_STRICTNESS: list[Effect] = ["read", "idempotent", "unsafe"]
_DEFAULT = Rule()


def judge_proposal(project: Project, ctx: StepContext, proposal: Proposal) -> Proposal:
    version, args = ctx.claim.version, proposal.verdict.args
    spec = version.tool.get(proposal.tool)
    if spec is None:
        # It may be a misspelling of a tool that masks some of these arguments.
        hidden = {
            name for other in version.tools for name in other.masks(other.parameters.get("properties", {}))
        }
        masked = tuple(name for name in args or () if name in hidden)
        names = ", ".join(name for name in version.tool if name != "read_result") or "none"
        why = f"There is no tool {shorten(proposal.tool, 100)!r}. The tools are: {names}."
        return replace(proposal, verdict=Verdict(args=args, masked=masked, invalid=why))
    if args is not None and not proposal.verdict.invalid:
        # On a worker that lacks the tool or a policy, the whole job is left to the second gate.
        with suppress(DefinitionError):
            return Proposal(proposal.tool, proposal.call_id, judge(project, ctx, proposal.tool, args))
    unjudged = replace(proposal.verdict, effect=spec.effect, masked=spec.masks(args or {}))
    return replace(proposal, verdict=unjudged)


def deployed_tool(project: Project, agent: str, name: str) -> tuple[Deployed, Tool]:
    deployed = project.agents.get(agent)
    if deployed is None or name not in deployed.tools:
        raise DefinitionError(f"its agent {agent} has no tool {name}")
    return deployed, deployed.tools[name]


def judge(project: Project, ctx: StepContext, name: str, args: dict[str, Any]) -> Verdict:
    """Raises DefinitionError if this worker lacks the tool or a policy."""
    pinned = ctx.claim.version
    deployed, tool = deployed_tool(project, pinned.name, name)
    versions = [pinned] if deployed.version.id == pinned.id else [pinned, deployed.version]
    specs = [version.tool[name] for version in versions]
    effect = max((spec.effect for spec in specs), key=_STRICTNESS.index)
    parameters = specs[-1].parameters if specs[-1].parameters != specs[0].parameters else None
    invalid = None
    try:
        args = clean(tool.validate(args))
    except InvalidArguments as error:
        invalid = clean_text(f"This call did not run. {error}")
    except Exception as error:
        invalid = f"This call did not run. Checking its arguments raised {type(error).__name__}."
    masked = tuple(dict.fromkeys(name for spec in specs for name in spec.masks(args)))
    verdict = Verdict(args=args, masked=masked, effect=effect, invalid=invalid, parameters=parameters)
    if invalid:
        return verdict
    secrets = masked_values(args, masked)
    found = [_redacted(rule, secrets) for rule in _rules(project, ctx, versions, name, args)]
    if not found:
        return verdict
    # The default goes last, so that a vote under a stricter rule meets it as well.
    asks = sorted((rule for rule in found if rule.action == "ask"), key=lambda rule: rule is _DEFAULT)
    return replace(
        verdict,
        denial=next((rule for rule in found if rule.action == "deny"), None),
        allowance=next((rule for rule in found if rule.action == "allow"), None),
        asks=tuple(rule for index, rule in enumerate(asks) if rule not in asks[:index]),
        preview=_preview(tool, args) if asks and not masked else None,
    )


def _rules(
    project: Project, ctx: StepContext, versions: list[Version], name: str, args: dict[str, Any]
) -> list[Rule]:
    """The rules of each version, and of each ancestor as pinned and as deployed, are judged apart."""
    found: list[Rule | None] = []
    for version in versions:
        spec = version.tool[name]
        call = Call(name, args, spec.effect, spec.metadata)
        default = _DEFAULT if spec.gated else None
        found += [first_match(spec.approval, call, ctx) or default, first_match(version.approval, call, ctx)]
    for ancestor in ctx.claim.ancestors:
        if ancestor.name in project.unavailable:
            raise DefinitionError(
                f"the rules of {ancestor.name} are not loaded: {project.unavailable[ancestor.name]}"
            )
        found.append(first_match(ancestor.approval, call, ctx))
        if (deployed := project.agents.get(ancestor.name)) and deployed.version.id != ancestor.id:
            found.append(first_match(deployed.version.approval, call, ctx))
    return [rule for rule in found if rule]


def _redacted(rule: Rule, secrets: tuple[str, ...]) -> Rule:
    """A policy may have put an argument into its words."""
    words = {name: getattr(rule, name) for name in ("code", "message", "reason", "metadata")}
    shown = {name: redact(value, secrets) for name, value in words.items()}
    return rule if shown == words else rule.model_copy(update=shown)


def _preview(tool: Tool, args: dict[str, Any]) -> str | None:
    try:
        text = tool.preview(args) if tool.preview else None
    except Exception:
        return None
    return text and clean_text(text)
