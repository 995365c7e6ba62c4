"""Makes the version of an agent whose tools are known."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, PydanticUserError

from tarry.definitions import Agent
from tarry.documents import Document
from tarry.errors import DefinitionError
from tarry.versions import FORMAT, Limits, Subscriber, ToolSpec, Version
from tarry_worker.loading.approvals import check_rules
from tarry_worker.loading.code import find
from tarry_worker.models import check_model

DEFAULT_LIMITS = {"model_steps": 100, "tool_calls": 500}


def make_version(agent: Agent, tools: Sequence[ToolSpec], document: Document) -> Version:
    if "approval" in agent.model_fields_set:
        check_rules(agent.approval, document, ("approval",))
    _check_code(agent, document)
    return Version(
        format=FORMAT,
        name=agent.name,
        description=agent.description,
        instructions=agent.instructions,
        model=agent.model,
        priced=_priced(agent, document),
        tools=tuple(tools),
        approval=agent.approval,
        limits=Limits(**DEFAULT_LIMITS | agent.limits.model_dump(exclude_unset=True)),
        on_tool_error=agent.on_tool_error,
        on_unknown_outcome=agent.on_unknown_outcome,
        compaction=agent.compaction,
        output=agent.output,
        context=agent.context,
        before_tool=agent.hooks.before_tool,
        after_tool=agent.hooks.after_tool,
        middleware=agent.middleware,
        output_schema=_output_schema(agent.output, document) if agent.output else None,
        subscribers=tuple(_subscribers(agent)),
    )


def _priced(agent: Agent, document: Document) -> bool:
    try:
        priced = check_model(agent.model)
    except DefinitionError as error:
        raise document.error(("model",), str(error)) from None
    if agent.limits.cost_usd and not priced:
        cause = "this model has no known price, so a cost limit cannot be kept. Limit `tokens` instead"
        raise document.error(("limits", "cost_usd"), cause)
    return priced


def _check_code(agent: Agent, document: Document) -> None:
    lists = {("hooks", name): paths for name, paths in agent.hooks}
    lists |= {(key,): getattr(agent, key) for key in ("context", "middleware", "observers")}
    for at, paths in lists.items():
        for index, path in enumerate(paths):
            if not callable(find(path, document, (*at, index))):
                raise document.error((*at, index), f"{path} must be a function")


def _output_schema(path: str, document: Document) -> dict[str, Any]:
    model = find(path, document, ("output",))
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise document.error(("output",), f"{path} must be a pydantic model")
    try:
        return model.model_json_schema()
    except PydanticUserError as error:
        raise document.error(("output",), f"{path} has no JSON Schema: {error.message}") from None


def _subscribers(agent: Agent) -> Iterator[Subscriber]:
    for entry in agent.notify:
        target = entry.webhook or entry.slack
        assert target
        settings = target.model_dump(exclude_none=True, exclude={"events"})
        yield Subscriber(
            kind="webhook" if entry.webhook else "slack", settings=settings, events=target.events
        )
    for path in agent.observers:
        yield Subscriber(kind="observer", settings={"use": path})
    for event, paths in (("run.created", agent.hooks.run_started), ("run.ended", agent.hooks.run_ended)):
        for path in paths:
            yield Subscriber(kind="hook", settings={"use": path}, events=(event,))
