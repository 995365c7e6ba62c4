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
