"""What the client raises."""

import httpx2
from pydantic import ValidationError

from tarry.errors import TarryError
from tarry.resources import Problem, Run


class APIError(TarryError):
    """A call failed. `code` is stable, and `status` is the HTTP status, or None if no answer came."""

    def __init__(self, message: str, status: int | None = None, code: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        # Of a POST. Where its fate is unknown, the same call with this key finds out and cannot repeat it.
        self.idempotency_key: str | None = None


class Unauthenticated(APIError):
    """The token is unknown, expired or revoked."""


class Forbidden(APIError):
    """The user lacks a role, or is not eligible for this decision."""


class NotFound(APIError):
    """This tenant has no such object."""


class Conflict(APIError):
    """The object's state does not allow it: a busy conversation, an ended run, a stale revision."""


class InvalidRequest(APIError):
    """The request is malformed or past a limit."""


class Unavailable(APIError):
    """The server or its database is away. A POST that met this may or may not have been carried out."""


class WaitTimeout(TarryError):
    """A wait ran out, and changed nothing. `run` is the run as it was last seen."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.run = run


_BY_STATUS: dict[int, type[APIError]] = {
    401: Unauthenticated,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    **dict.fromkeys([400, 413, 414, 415, 422], InvalidRequest),
    **dict.fromkeys([429, 502, 503, 504], Unavailable),
}


def error_of(response: httpx2.Response) -> APIError:
    kind = _BY_STATUS.get(response.status_code, APIError)
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        return unexpected(response, Unavailable if kind is Unavailable else APIError)
    return kind(problem.detail, response.status_code, problem.code)


def unexpected(response: httpx2.Response, kind: type[APIError] = APIError) -> APIError:
    """For an answer from a proxy or some other server. Its 404 must not read as "no such run"."""
    return kind(
        f"The answer from {origin(response.url)} (HTTP {response.status_code}) is not from Tarry's API. "
        "Check TARRY_URL, and any proxy before the server.",
        response.status_code,
        "unexpected_answer",
    )


def origin(url: httpx2.URL) -> str:
    """Leaves out the password and the path, which may hold a callback's secret."""
    return f"{url.scheme}://{url.netloc.decode()}"
