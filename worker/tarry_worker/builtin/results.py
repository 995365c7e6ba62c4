"""`read_result`: pages through a stored result that the model was shown only the start of."""

from typing import TYPE_CHECKING

from tarry.tools import Args, InvalidArguments, Tool, ToolError
from tarry_worker.models.entries import READER, as_text, result_limit

if TYPE_CHECKING:
    from tarry_worker.claim import StepContext

_RESULT = "SELECT content FROM tarry.messages WHERE conversation_id = %s AND seq = %s AND role = 'tool'"
# A page and its footer must fit in one result, or the page would be shortened in its turn.
_FOOTER = 120


def _validate(args: Args) -> Args:
    filled = {"result": None, "offset": 0} | args
    if len(filled) > 2:
        raise InvalidArguments("the only arguments are result and offset")
    for name, value in filled.items():
        if not (str(value).isdecimal() and len(str(value)) < 10):
            raise InvalidArguments(f"{name}: must be a whole number from 0 to 999,999,999")
    return {name: int(str(value)) for name, value in filled.items()}


def _read(ctx: "StepContext", args: Args) -> str:
    result, start = args["result"], args["offset"]
    row = ctx.store.db.one(_RESULT, [ctx.claim.conversation.id, result])
    if row is None:
        raise ToolError(f"There is no result {result}. Use the number given with a shortened result.")
    text = as_text(row["content"])
    if start > len(text):
        raise ToolError(f"Result {result} has only {len(text)} characters.")
    end = start + result_limit(ctx.claim.version) - _FOOTER
    if end >= len(text):
        return f"{text[start:]}\n[End of result {result}.]"
    return f"{text[start:end]}\n[{len(text) - end} more characters: {READER}(result={result}, offset={end})]"


READ_RESULT = Tool(
    READER,
    "Read one page of a tool result that was shortened.",
    {
        "type": "object",
        "properties": {
            "result": {"type": "integer", "description": "The number given with the shortened result."},
            "offset": {"type": "integer", "default": 0, "description": "The first character to read."},
        },
        "required": ["result"],
        "additionalProperties": False,
    },
    _validate,
    _read,
    effect="read",
)
