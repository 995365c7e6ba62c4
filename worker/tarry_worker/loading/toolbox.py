"""Gathers one agent's tools from the entries under `tools:`."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tarry.definitions import TOOL_NAME, Agent, ToolEntry, ToolKeys
from tarry.documents import Document, Location, suggest
from tarry.errors import DefinitionError
from tarry.functions import FunctionTool
from tarry.rules import Rule
from tarry.tools import Tool
from tarry.versions import DEFAULT_QUEUE, ToolSpec
from tarry_worker.builtin import waiting
from tarry_worker.builtin.results import READ_RESULT
from tarry_worker.loading.approvals import check_conditions, check_rules, check_show
from tarry_worker.loading.code import find

_ANSWER_KEYS = {"approvers", "expires_after", "on_expiry", "on_reject"}
_OWN_KEYS = {
    "ask_user": _ANSWER_KEYS,
    "request_review": _ANSWER_KEYS,
    "run_command": {"env", "wrapper"},
    "mcp": {"prefix", "tools"},
}
_PLAIN = {
    "ask_user": [waiting.ask_user],
    "request_review": [waiting.request_review],
    "sleep": [waiting.sleep],
}


@dataclass
class Toolbox:
    agent: Agent
    document: Document
    directory: Path
    # The project's agents, which this one may delegate to.
    agents: Mapping[str, Agent]
    tools: dict[str, Tool] = field(default_factory=dict)
    specs: list[ToolSpec] = field(default_factory=list)

    def fill(self) -> None:
        for index, entry in enumerate(self.agent.tools):
            at = ("tools", index)
            self._check_keys(entry, at)
            answer = Rule(**entry.model_dump(include=_ANSWER_KEYS, exclude_unset=True))
            for tool in self._make(entry, at):
                self._add(tool, [(entry, at)], answer)
        self._add(READ_RESULT, [(ToolKeys(), ("tools",))])

    def _make(self, entry: ToolEntry, at: Location) -> list[Tool]:
        if entry.agent:
            return [waiting.delegation(entry.agent, self.agents[entry.agent].description)]
        if isinstance(entry.use, str) and ":" not in entry.use:
            return self._built_in(entry, entry.use, at)
        found = find(entry.use, self.document, (*at, "use")) if isinstance(entry.use, str) else entry.use
        try:
            return [found if isinstance(found, Tool) else FunctionTool(found)]
        except DefinitionError as error:
            raise self.document.error(at, str(error)) from None

    def _built_in(self, entry: ToolEntry, name: str, at: Location) -> list[Tool]:
        if name in _PLAIN:
            return list(_PLAIN[name])
        hint = suggest(name, _PLAIN, "built-in tools")
        raise self.document.error(at, f"unknown built-in tool {name!r}. {hint} Write your own as module:name")

    def _check_keys(self, entry: ToolEntry, at: Location) -> None:
        own = _OWN_KEYS.get("mcp" if entry.mcp else str(entry.use), set())
        for key in sorted(entry.model_fields_set - {*ToolKeys.model_fields, "use", "agent", "mcp", *own}):
            owners = " and ".join(name for name, keys in _OWN_KEYS.items() if key in keys)
            hint = ". To gate this tool, put it under `approval:`" if key in _ANSWER_KEYS else ""
            raise self.document.error((*at, key), f"`{key}` is a key of {owners} only{hint}")
        if "approvers" in entry.model_fields_set and not entry.approvers:
            raise self.document.error((*at, "approvers"), "`approvers` is empty. Name a group, or remove it")

    def _add(self, tool: Tool, layers: list[tuple[ToolKeys, Location]], answer: Rule | None = None) -> None:
        """A later layer's keys replace an earlier one's."""
        keys = {
            key: value
            for layer, _ in layers
            for key, value in layer
            if key in layer.model_fields_set and value is not None
        }
        places = {key: (*at, key) for layer, at in layers for key in layer.model_fields_set}
        tool = copy.copy(tool)
        for key in keys.keys() & {"name", "description", "effect", "timeout", "max_attempts", "parallel"}:
            setattr(tool, key, keys[key])
        tool.metadata = tool.metadata | keys.get("metadata", {})
        self._check_name(tool.name, layers[-1][1])
        spec = ToolSpec(
            name=tool.name,
            description=tool.description,
            parameters=tool.schema,
            effect=tool.effect,
            timeout=tool.timeout,
            max_attempts=tool.max_attempts,
            parallel=tool.parallel,
            metadata=tool.metadata,
            trusted=tool.trusted,
            reconciles=tool.reconciler is not None,
            queue=keys.get("queue", DEFAULT_QUEUE),
            show=keys.get("show"),
            approval=keys.get("approval", ()),
            answer=answer or Rule(),
        )
        check_show(spec, self.document, places.get("show", ()))
        if "approval" in keys:
            check_rules(spec.approval, self.document, places["approval"])
            check_conditions(spec.approval, [spec], self.document, places["approval"])
        self.tools[tool.name] = tool
        self.specs.append(spec)

    def _check_name(self, name: str, at: Location) -> None:
        if name in self.tools:
            raise self.document.error(at, f"two tools are named {name!r}. Give one of them another `name:`")
        if not re.fullmatch(TOOL_NAME, name):
            cause = f"providers refuse the name {name!r}. Set `name:` to at most 64 letters, digits, _ and -"
            raise self.document.error(at, cause)
