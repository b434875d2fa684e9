"""The API as one ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from threading import Event
from typing import Any

from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from streams.agents.installation import Installation
from streams.api.access import Access


class Api:
    """Give it to `serve_http`. It makes and polls its own `Client`. `history` is a `History`."""

    def __init__(self, installation: Installation, history: Any, access: Access) -> None:
        self._router = Router()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    @asynccontextmanager
    async def running(self, stop: Event) -> AsyncIterator[None]:
        yield
