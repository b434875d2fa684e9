"""Every refusal, as a status and Kestra's error body."""

import errno
import logging
from asyncio import CancelledError
from collections.abc import Sequence
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from streams.engine.effects import Refused
from streams.flow.problems import FlowError
from streams.flow.properties import PropertyError
from streams.history import BadQuery, HistoryUnavailable
from streams.installation.vault import StorageFailed
from streams.pebble import TemplateError
from streams.runtime.errors import SetupError, TooLarge, Unavailable, Unreadable
from streams.storage.errors import MissingFile, StorageError, WrongStorage

logger = logging.getLogger(__name__)

VERDICT_STATUSES = {"missing": 404, "purged": 404, "conflict": 409, "forbidden": 403, "invalid": 422}

# Kestra's messages start with these, and scripts look for them.
_REASONS = {404: "Not Found", 409: "Illegal state", 422: "Invalid entity"}
_STATUSES: Sequence[tuple[type[Exception] | tuple[type[Exception], ...], int]] = [
    (MissingFile, 404),
    (ClientDisconnect, 400),
    (TooLarge, 413),
    ((Unavailable, HistoryUnavailable, SetupError, StorageFailed, WrongStorage), 503),
    ((StorageError, PropertyError, TemplateError, Unreadable, BadQuery), 422),
]
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="Headrace", Bearer'},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class Violation(msgspec.Struct):
    message: str
    path: str


class Invalid(msgspec.Struct, rename="camel"):
    """One of the executions of a bulk action, and why that does not apply to it."""

    message: str
    invalid_value: str


class Error(msgspec.Struct, omit_defaults=True):
    message: str
    links: dict[str, Any] = msgspec.field(name="_links")
    embedded: dict[str, list[Violation]] | None = msgspec.field(name="_embedded", default=None)
    invalids: list[Invalid] | None = None


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        violations: Sequence[Violation] = (),
        invalids: Sequence[Invalid] = (),
    ) -> None:
        super().__init__(message)
        self.status = status
        self.violations = list(violations)
        self.invalids = list(invalids)


class RefusedByAgent(ApiError):
    """An agent has refused a request, and has put that in the audit trail."""


def error_response(request: Request, exception: BaseException) -> Response:
    error = as_api_error(exception)
    reason = _REASONS.get(error.status, "")
    body = Error(
        message=f"{reason}: {error}" if reason and reason != str(error) else str(error),
        links={"self": {"href": request.scope["raw_path"].decode("latin-1"), "templated": False}},
        embedded={"errors": error.violations} if error.violations else None,
        invalids=error.invalids or None,
    )
    headers = exception.headers if isinstance(exception, HTTPException) else _HEADERS.get(error.status)
    return Response(msgspec.json.encode(body), error.status, headers, "application/json")


def as_api_error(error: BaseException) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, CancelledError):
        return ApiError(503, "The server is stopping. The request may still take effect.")
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, error.detail)
    if isinstance(error, Refused):
        return ApiError(VERDICT_STATUSES[error.verdict], str(error))
    if isinstance(error, FlowError):
        return ApiError(422, str(error), [Violation(each.text, each.path) for each in error.problems])
    if status := next((status for kinds, status in _STATUSES if isinstance(error, kinds)), None):
        return ApiError(status, str(error))
    if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
        return ApiError(422, "The path is longer than storage allows")
    logger.error("A request failed", exc_info=error)
    if isinstance(error, OSError):
        return ApiError(503, f"Storage cannot be used: {error.strerror}")
    return ApiError(500, "Internal server error. The server's log has the cause.")
