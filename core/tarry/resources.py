"""What the HTTP API takes and answers with. The server and the client share these models.

GET  /v1/runs                          ?status &agent &conversation_id -> Page[Run], newest first
POST /v1/runs                          StartRun -> Run
GET  /v1/runs/{id}                     ?wait (0 to 300 seconds) -> Run
GET  /v1/runs/{id}/steps               -> Page[Step]
GET  /v1/runs/{id}/events              ?after -> Page[Event], or SSE whose `data:` lines are each an Event
POST /v1/runs/{id}/cancel              CancelRun -> Run
POST /v1/runs/{id}/steer               SteerRun -> Run
POST /v1/runs/{id}/retry               RetryRun -> the new Run
POST /v1/runs/{id}/fork                ForkRun -> Fork
POST /v1/steps/{id}/recover            RecoverStep -> Step
GET  /v1/interactions                  ?status &run_id &agent &mine -> Page[Interaction]
GET  /v1/interactions/{id}             -> Interaction
POST /v1/interactions/{id}/decisions   Decide -> Interaction
GET  /v1/conversations/{id}/messages   -> Page[Message]
GET  /v1/conversations/{id}/images/{image_id}   -> the image's bytes
GET  /v1/agents                        -> Page[Agent]
GET  /v1/audit                         ?run_id &actor &since &until -> Page[AuditRecord], oldest first
GET  /v1/deliveries                    ?run_id &status -> Page[Delivery], oldest first
POST /v1/deliveries/{id}/resend        ResendDelivery -> ResendReceipt
GET  /v1/me                            -> User
POST /v1/callbacks/{step_id}/{secret}  any JSON -> CallbackReceipt

Lists take `limit` and `cursor`. An error is a Problem.
"""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from tarry.machine.records import DecisionType
from tarry.versions import Limits

MAX_ID = 200
MAX_INPUT = 1_000_000
MAX_MESSAGE = 20_000
MAX_IMAGES = 20
MAX_PAGE = 1000
MAX_WAIT = 300


class Resource(BaseModel):
    """Unknown fields are dropped and enums are plain strings, so an old client can read a new server."""

    model_config = ConfigDict(extra="ignore", json_schema_serialization_defaults_required=True)


Item = TypeVar("Item")


class Page(Resource, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None


class Problem(Resource):
    """An RFC 9457 error. `code` is stable, and `detail` is written for a person."""

    title: str = ""
    status: int
    code: str
    detail: str


class Decision(Resource):
    type: str
    subject: str
    revision: int
    message: str | None = None
    at: datetime
    via: str | None = Field(None, description="The relay that sent it.")
    metadata: dict[str, Any] = {}
    changes: dict[str, Any] = Field({}, description="Of an edit: {argument: {from, to}}.")


class Ancestor(Resource):
    run_id: str
    agent: str


class Interaction(Resource):
    """Something that a step waits on a person for."""

    id: str
    run_id: str
    step_id: str
    agent: str
    requested_by: str
    ancestry: list[Ancestor] = Field([], description="The runs that delegated to this one, root first.")
    kind: str
    status: str
    revision: int
    tool: str
    args: dict[str, Any] = {}
    masked: list[str] = Field([], description="The names of arguments that people may not see.")
    parameters: dict[str, Any] | None = Field(None, description="The JSON Schema of an edit's `args`.")
    preview: str | None = None
    prompt: str | None = None
    options: list[str] = []
    code: str | None = None
    message: str | None = None
    reason: str | None = None
    metadata: dict[str, Any] = {}
    quorum: int = 1
    approvers: list[str] = []
    voters: list[str] = Field([], description="Whose votes count towards the quorum now.")
    allowed: list[str] = Field([], description="The decisions that are open now.")
    decisions: list[Decision] = []
    created_at: datetime
    expires_at: datetime | None = None
    closed_at: datetime | None = None


class Usage(Resource):
    model_steps: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0


class Run(Resource):
    """One input, carried to a final answer or another stop reason."""

    id: str
    agent: str
    agent_version: str
    conversation_id: str
    parent_run_id: str | None = None
    title: str = Field("", description="The start of the input.")
    status: str
    cancel_requested: bool = Field(False, description="The run is ending, once its running tools return.")
    stop_reason: str | None = None
    output: Any = None
    error: str | None = None
    waiting_on: str | None = None
    requested_by: str
    metadata: dict[str, Any] = {}
    usage: Usage = Usage()
    interactions: list[Interaction] = Field([], description="The pending ones, its children's included.")
    created_at: datetime
    ended_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.ended_at is not None


class Step(Resource):
    """One model request or one tool call."""

    id: str
    run_id: str
    kind: str
    tool: str | None = None
    state: str
    wait: str | None = Field(None, description="What a waiting step waits on.")
    due_at: datetime | None = Field(None, description="When that wait ends by itself.")
    attempt: int = 0
    worker: str | None = None
    args: dict[str, Any] | None = None
    masked: list[str] = []
    result: Any = None
    images: list[str] = []
    error: str | None = None
    child_run_id: str | None = None
    created_at: datetime
    claimed_at: datetime | None = None
    ended_at: datetime | None = None


class Event(Resource):
    """A fact in a run's log. Only `text.delta` has no `seq`; its `data` is {attempt, text}."""

    run_id: str
    seq: int | None = None
    type: str
    at: datetime
    actor: str
    step_id: str | None = None
    data: dict[str, Any] = {}


class ProposedCall(Resource):
    step_id: str
    tool: str
    args: dict[str, Any] | None = None
    masked: list[str] = []
    state: str


class Message(Resource):
    """An entry in a timeline. Its role is user, assistant, tool, correction, or card for an interaction."""

    role: str
    run_id: str
    step_id: str | None = None
    at: datetime
    actor: str | None = None
    content: Any = None
    images: list[str] = []
    calls: list[ProposedCall] = Field([], description="What an assistant's message proposed.")
    tool: str | None = None
    is_error: bool = False
    interaction: Interaction | None = None


class Fork(Resource):
    conversation_id: str
    forked_from: str = Field(description="The run whose history the new conversation starts with.")


class AgentTool(Resource):
    name: str
    description: str = ""
    effect: str


class Agent(Resource):
    name: str
    version: str
    description: str = ""
    tools: list[AgentTool] = []


class AuditRecord(Resource):
    """One event of the record of who allowed what, flattened for export."""

    at: datetime
    run_id: str
    seq: int
    step_id: str | None = None
    type: str
    actor: str
    via: str | None = None
    event_id: str | None = Field(None, description="The Idempotency-Key of the request behind it.")
    interaction_id: str | None = None
    tool: str | None = None
    args: Any = None
    rule: Any = None
    revision: int | None = None
    decision: str | None = None
    message: str | None = None
    changes: Any = None
    state: str | None = None
    result: Any = None
    error: str | None = None
    details: dict[str, Any] = Field({}, description="The rest of the event's data.")


class Delivery(Resource):
    """An event that a webhook, Slack, an observer or a hook has not had. `failed` means given up."""

    id: str
    run_id: str
    event_seq: int
    event_type: str
    kind: str
    target: str = Field(description="A channel, a function, a variable's name or a host.")
    status: str
    attempts: int = 0
    error: str | None = None
    created_at: datetime
    next_attempt_at: datetime | None = None
    failed_at: datetime | None = None


class ResendReceipt(Resource):
    id: str


class User(Resource):
    subject: str
    tenant: str
    groups: list[str] = []
    roles: list[str] = []


class CallbackReceipt(Resource):
    accepted: bool = Field(description="False if an earlier callback was taken, so this one changed nothing.")


# A name of only dots would be lost when a URL is normalised.
Name = Annotated[
    str, Field(min_length=1, max_length=MAX_ID, pattern=r"^\.*[^\x00-\x1f\x7f.][^\x00-\x1f\x7f]*$")
]
Count = Annotated[int, Field(ge=1, lt=2**31, strict=True)]
Remark = Annotated[str, Field(max_length=MAX_MESSAGE)]


class InputImage(BaseModel):
    model_config = ConfigDict(extra="forbid")

    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: str = Field(description="The image's bytes, in base64.", repr=False)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    on_behalf_of: Name | None = Field(None, description="For the role `relay`: the user who is asking.")


class SteerRun(Body):
    input: str = Field(min_length=1, max_length=MAX_INPUT)
    images: list[InputImage] = Field([], max_length=MAX_IMAGES)


class StartRun(SteerRun):
    agent: Name
    conversation_id: Name | None = None
    limits: Limits | None = None
    metadata: dict[str, Any] | None = None
    on_busy: Literal["reject", "enqueue"] = "reject"


class CancelRun(Body):
    reason: Remark | None = None


class RetryRun(Body):
    pass


class ForkRun(Body):
    conversation_id: Name | None = None


class ResendDelivery(Body):
    pass


class RecoverStep(Body):
    attempt: Count


class Decide(Body):
    type: DecisionType
    revision: Count = 1
    message: Remark | None = None
    args: dict[str, Any] | None = Field(None, description="For an edit: all of the shown arguments.")
    metadata: dict[str, Any] | None = None
