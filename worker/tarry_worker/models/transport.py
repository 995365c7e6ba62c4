"""Sends requests. They all share one event loop, which SDKs' connection pools are bound to."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future

from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import ModelRequestParameters

from tarry.machine.outcomes import Failed, Overflowed, TryAgain
from tarry.versions import ModelSpec
from tarry_worker.models.clients import Client
from tarry_worker.models.failures import outcome_of_error

OnText = Callable[[str], None]


class Transport:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name="tarry-models", daemon=True).start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()

    def send(
        self,
        client: Client,
        spec: ModelSpec,
        messages: list[ModelMessage],
        parameters: ModelRequestParameters,
        unwanted: Future[None],
        on_text: OnText | None = None,
    ) -> ModelResponse | Failed | Overflowed | TryAgain:
        """Make one request, and wait until it ends, times out or is no longer wanted."""
        dropped = TryAgain("The request was dropped, because its step was stopped.")
        if unwanted.done():
            return dropped
        if spec.stream:
            request = _stream(client, messages, parameters, on_text)
        else:
            request = model_request(
                client.model, messages, model_settings=client.settings, model_request_parameters=parameters
            )
        response = asyncio.run_coroutine_threadsafe(request, self._loop)
        unwanted.add_done_callback(lambda _: response.cancel())
        try:
            return response.result(spec.timeout)
        except CancelledError:
            return dropped
        except TimeoutError:
            response.cancel()
            return TryAgain(f"{spec.name or spec.use} did not answer within {spec.timeout:g} s.")
        except Exception as error:
            return outcome_of_error(error, spec)


async def _stream(
    client: Client, messages: list[ModelMessage], parameters: ModelRequestParameters, on_text: OnText | None
) -> ModelResponse:
    async with model_request_stream(
        client.model, messages, model_settings=client.settings, model_request_parameters=parameters
    ) as stream:
        async for event in stream:
            text = ""
            if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                text = event.part.content
            elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                text = event.delta.content_delta
            if text and on_text:
                on_text(text)
        response = stream.get()
    # Pydantic AI takes a stream that just stops for one that finished. Only the provider's own word counts.
    said_why = "finish_reason" in (response.provider_details or {}) or response.finish_reason not in (
        None,
        "stop",
    )
    if response.provider_url and not said_why:
        response.state = "incomplete"
    return response
