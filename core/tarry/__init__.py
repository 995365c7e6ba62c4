"""Tarry runs LLM agents that wait for people and do not repeat side effects.

The names here are the public API. They load on first use, so that the command line starts fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tarry.rules import Call as Call
    from tarry.rules import Rule as Rule
    from tarry.tools import Defer as Defer
    from tarry.tools import Image as Image
    from tarry.tools import Retry as Retry
    from tarry.tools import ToolContext as ToolContext
    from tarry.tools import ToolError as ToolError

_EXPORTS = {
    "tarry.rules": ["Call", "Rule"],
    "tarry.tools": ["Defer", "Image", "Retry", "ToolContext", "ToolError"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tarry' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
