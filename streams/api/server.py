"""The port that every role has: health, metrics and, where it is given, the API."""

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, ExitStack, closing, nullcontext
from threading import Event
from typing import Any, Protocol

import uvicorn
import uvloop
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streams.api.auth.addresses import is_loopback
from streams.api.limits import HEAD_BYTES_MAX
from streams.ops.metrics import ClusterMetrics, ReplicaMetrics, WithoutTenantNames
from streams.ops.status.collector import StatusCollector
from streams.runtime.errors import SetupError
from streams.runtime.loop import Loop

GRACE_SECONDS = 5  # for the requests that are under way
KEEP_ALIVE_SECONDS = 75  # This outlasts a load balancer's, which would otherwise reuse a closed connection.
HEADER_NAMES = "header_names"  # the key in a request's scope that maps lower-case names to their spelling


class Application(Protocol):
    """The API, as a protocol, so that a role without it never imports `streams.api.app`."""

    collector: StatusCollector

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    def sees_every_tenant(self, request: Request) -> bool: ...

    def running(self, stop: Event) -> AbstractAsyncContextManager[object]: ...


def serve_http(
    host: str,
    port: int,
    stop: Event,
    *,
    ready: Callable[[], bool],
    loops: Sequence[Loop],
    api: Application | None = None,
    metrics_port: int | None = None,
) -> None:
    """Serves until `stop` is set, from any thread. Raises SetupError if the port cannot be had."""

    own = ReplicaMetrics(loops, ready)
    collectors = [REGISTRY, own, *([ClusterMetrics(api.collector.status)] if api else [])]

    def is_on_metrics_port(scope: Scope) -> bool:
        return bool(scope["server"][1] == metrics_port)

    def metrics(request: Request) -> Response:
        is_trusted = api.sees_every_tenant(request) if api else is_loopback(host)
        is_whole = is_trusted or is_on_metrics_port(request.scope)
        shown = collectors if is_whole else [WithoutTenantNames(each) for each in collectors]
        return Response(b"".join(map(generate_latest, shown)), media_type=CONTENT_TYPE_LATEST)

    async def rest(scope: Scope, receive: Receive, send: Send) -> None:
        answer = api if api and not is_on_metrics_port(scope) else Response("Not Found", 404)
        await answer(scope, receive, send)

    async def liveness(_: Request) -> Response:
        return _health(not any(loop.is_stuck for loop in loops))

    async def readiness(_: Request) -> Response:
        return _health(ready() and not stop.is_set())

    routes = [Route("/health/live", liveness), Route("/health/ready", readiness), Route("/metrics", metrics)]
    config = uvicorn.Config(
        Router(routes, redirect_slashes=False, default=rest),
        http=_Http,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,  # A webhook's key is in its path.
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    logging.getLogger("uvicorn.error").addFilter(_reword_cut_requests)
    with closing(own), ExitStack() as stack:
        listeners = [stack.enter_context(_listen(host, port, "--port"))]
        if metrics_port:
            listeners.append(stack.enter_context(_listen(host, metrics_port, "--metrics-port")))
        uvloop.run(_serve(_Server(config, stop), listeners, stop, api))


async def _serve(
    server: uvicorn.Server, listeners: list[socket.socket], stop: Event, api: Application | None
) -> None:
    async with api.running(stop) if api else nullcontext():
        await server.serve(listeners)


def _reword_cut_requests(record: logging.LogRecord) -> bool:
    """Uvicorn logs this as an error, but it is ordinary while the executors restart too."""
    if "timeout graceful shutdown" in str(record.msg):
        record.levelno, record.levelname = logging.WARNING, "WARNING"
        record.msg = "Requests that were still waiting at the stop got a 503: %s"
    return True


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}. Choose another {option}.") from None


def _health(is_up: bool) -> Response:
    return JSONResponse({"status": "UP" if is_up else "DOWN"}, 200 if is_up else 503)


class _Server(uvicorn.Server):
    """Wakes once a second, to renew the `Date` header. Uvicorn would look for a stop ten times as often."""

    def __init__(self, config: uvicorn.Config, stop: Event) -> None:
        super().__init__(config)
        self._stop = stop

    async def main_loop(self) -> None:
        with ThreadPoolExecutor(1, "http-stop") as thread:
            while not (await self.on_tick(0) or self._stop.is_set()):
                await asyncio.wrap_future(thread.submit(self._stop.wait, 1))


class _Http(HttpToolsProtocol):
    _head_bytes = 0  # since the last end of a head, or piece of a body

    def data_received(self, data: bytes) -> None:
        """The parser would gather headers of any size, from a caller who has shown no credentials yet."""
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > HEAD_BYTES_MAX and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {HEAD_BYTES_MAX:,} bytes")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_header(self, name: bytes, value: bytes) -> None:
        """ASGI gives names in lower case, but a flow looks up a webhook's as the sender spelled them."""
        super().on_header(name, value)
        scope: Any = self.scope
        scope.setdefault(HEADER_NAMES, {})[name.lower()] = name
