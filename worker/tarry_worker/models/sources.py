"""Context sources: users' functions that give fresh text for each model step."""

import asyncio
import inspect
from collections.abc import Awaitable
from typing import Any

from tarry.imports import resolve
from tarry.text import clean_text, shorten
from tarry.tools import ToolContext
from tarry.versions import Version
from tarry_worker.models.entries import result_limit


class SourceFailed(Exception):
    """The model is not asked without text that its agent counts on."""


def gather(version: Version, ctx: ToolContext) -> str:
    texts = []
    for path in version.context:
        source = resolve(path)
        try:
            text = source(ctx)
            if inspect.isawaitable(text):
                text = asyncio.run(_within(version.model.timeout, text))
            if not isinstance(text, str | None):
                raise TypeError(f"it must return text or None, not {type(text).__name__}")
        except Exception as error:
            raise SourceFailed(
                f"The context source {path} failed: {type(error).__name__}: {error}"
            ) from error
        if text:
            texts.append(shorten(clean_text(text), result_limit(version)))
    return "\n\n".join(texts)


async def _within(seconds: float, text: Awaitable[Any]) -> Any:
    return await asyncio.wait_for(text, seconds)
