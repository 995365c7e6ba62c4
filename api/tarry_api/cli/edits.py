"""Turns `NAME=VALUE` into an edit's arguments, typed by the tool's schema."""

import json
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from tarry.errors import TarryError
from tarry.resources import Interaction
from tarry.text import clean

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def edited(interaction: Interaction, settings: Mapping[str, str]) -> dict[str, Any]:
    """All of the shown arguments, with these changed. The server validates the result."""
    schema = interaction.parameters or {}
    properties = schema.get("properties", {})
    known = [name for name in {**interaction.args, **properties} if name not in interaction.masked]
    args = dict(interaction.args)
    for name, text in settings.items():
        if name in interaction.masked:
            raise TarryError(f"The argument {name!r} is masked, so it cannot be edited.")
        if name not in known and not schema.get("additionalProperties"):
            close = get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(map(repr, known))}."
            raise TarryError(f"{interaction.tool} has no argument {name!r}. {hint}")
        args[name] = _typed(name, text, _types(properties.get(name), schema), args.get(name))
    return args


def _typed(name: str, text: str, types: set[str], current: Any) -> Any:
    try:
        value = clean(json.loads(text))
    except (ValueError, RecursionError):
        if types and "string" not in types:
            wanted = " or ".join(sorted(types))
            raise TarryError(f"The argument {name!r} takes a JSON {wanted}, which {text!r} is not.") from None
        return text
    if types and "string" not in types:
        return value
    if value is None and "null" in types:
        return None
    # Text will do, so `version=1.10` stays text, unless the argument now holds another type that also fits.
    fits = not types or _TYPES[type(value)] in types or (type(value) is int and "number" in types)
    return value if fits and not isinstance(value, str) and not isinstance(current, str) else text


def _types(schema: Any, root: dict[str, Any], depth: int = 0) -> set[str]:
    """The JSON types that a schema admits. Empty if it does not say."""
    if not isinstance(schema, dict) or depth > 8:
        return set()
    declared = schema.get("type", [])
    types = {declared} if isinstance(declared, str) else set(declared)
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    branches = [branch for key in ("anyOf", "oneOf", "allOf") for branch in schema.get(key, [])]
    if "$ref" in schema:
        branches.append(root.get("$defs", root.get("definitions", {})).get(schema["$ref"].rpartition("/")[2]))
    return types.union(
        (_TYPES[type(value)] for value in values), *(_types(branch, root, depth + 1) for branch in branches)
    )
