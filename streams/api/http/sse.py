"""Server-sent events as Kestra sends them: the kind of each is in its `id`."""

import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from starlette.responses import Response, StreamingResponse

from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.api.http.routing import EVENTS
from streams.history import HistoryUnavailable
from streams.runtime.errors import Unavailable

logger = logging.getLogger(__name__)

RECHECK_SECONDS = 1.0

Events = AsyncGenerator[tuple[str, Any] | None, None]  # None only keeps the connection open.


def event_stream(call: Call, events: Events) -> Response:
    async def chunks() -> AsyncGenerator[bytes, None]:
        checked_at = time.monotonic()
        try:
            async with aclosing(events):
                async for event in events:
                    if time.monotonic() > checked_at + RECHECK_SECONDS:
                        await _check_again(call)
                        checked_at = time.monotonic()
                    if event is None:
                        yield b":\n\n"
                    else:
                        yield b"id: %s\ndata: %s\n\n" % (event[0].encode(), await call.encode(event[1]))
        except (ApiError, Unavailable, HistoryUnavailable) as error:
            logger.info("A stream ends early: %s", error)  # The status is sent, so the caller reconnects.

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(chunks(), headers=headers, media_type=EVENTS)


async def _check_again(call: Call) -> None:
    """A stream must not outlast its caller's session, token or grants."""
    if call.caller and await call.backend.callers.identify(call.request) != call.caller:
        raise ApiError(403, "The caller's grants have changed")
