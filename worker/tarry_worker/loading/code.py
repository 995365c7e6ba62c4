"""Checks the `module:name` paths of a definition now, so that none fails in the middle of a run."""

import inspect
import sys
import traceback
from pathlib import Path
from typing import Any

from tarry.documents import Document, Location, suggest
from tarry.errors import DefinitionError
from tarry.imports import resolve


def find(path: str, document: Document, at: Location) -> Any:
    module, colon, name = path.partition(":")
    if not colon:
        raise document.error(at, f"{path!r} must be written as module:name")
    try:
        return resolve(path)
    except DefinitionError as error:
        if isinstance(error.__cause__, AttributeError) and module in sys.modules:
            members = vars(sys.modules[module])
            own = [key for key, value in members.items() if getattr(value, "__module__", "") == module]
            origin = Path(members.get("__file__") or module).name
            raise document.error(at, f"{origin} has no {name!r}. {suggest(name, own, 'names')}") from None
        raise document.error(at, f"{error}{_raised_at(error.__cause__, module)}") from error


def find_function(path: str, takes: tuple[str, ...], document: Document, at: Location) -> None:
    function = find(path, document, at)
    try:
        inspect.signature(function).bind(*takes)
    except (TypeError, ValueError):
        raise document.error(at, f"{path} must be a function that takes ({', '.join(takes)})") from None


def _raised_at(error: BaseException | None, module: str) -> str:
    stem = module.rpartition(".")[2]
    frames = traceback.extract_tb(error.__traceback__) if error else []
    own = [frame for frame in frames if Path(frame.filename).stem == stem]
    return f" ({stem}.py:{own[-1].lineno})" if own else ""
