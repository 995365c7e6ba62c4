"""Finds users' code by the `module:name` paths in a definition."""

import pkgutil
from functools import cache
from typing import Any

from tarry.errors import DefinitionError


@cache
def resolve(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        raise DefinitionError(f"cannot import {path!r}: {type(error).__name__}: {error}") from error


def path_of(value: Any) -> Any:
    """The path of a function or class, for definitions written in Python. Anything else is left as it is."""
    return f"{value.__module__}:{value.__qualname__}" if hasattr(value, "__qualname__") else value
