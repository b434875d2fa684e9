"""The API as one ASGI application."""

import asyncio
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import cache, partial
from importlib.metadata import version
from threading import Event

import msgspec
from anyio import from_thread
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router, compile_path
from starlette.types import Message, Receive, Scope, Send

from streams.api.auth import reloading
from streams.api.auth.access import Access
from streams.api.auth.auditing import Auditor, is_recorded_first, shortened
from streams.api.auth.callers import Callers, Lapsed, credentials_of
from streams.api.auth.roles import Caller
from streams.api.auth.session import CALLBACK, Sessions
from streams.api.backend.agent_client import AgentClient
from streams.api.backend.history_client import HistoryClient
from streams.api.backend.log_poller import LogPoller
from streams.api.backend.subscriptions import POLL_SECONDS, SharedReader, endings, mentions
from streams.api.errors import ApiError, RefusedByAgent, as_api_error, error_response
from streams.api.http import openapi, unserved
from streams.api.http.route_call import Backend, Call
from streams.api.http.routing import JSON, Operation
from streams.api.http.web_page import is_page, page_response
from streams.api.routes import OPERATIONS, starts
from streams.engine.records.base import MAIN_TENANT, flow_key
from streams.history import History
from streams.history.filters import SYSTEM_NAMESPACE
from streams.installation import Installation
from streams.ops.status.collector import StatusCollector

logger = logging.getLogger(__name__)

BROKER_THREADS = 32  # Three threads always poll. Each of the rest may wait seconds for a broker that is down.
KESTRA_VERSION = "1.3.19"  # A client that is told 1.x needs nothing that only 2.0's server does.

_ROOT = "/api/v1/"
_FAMILIES = {each.path.split("/")[1] for each in OPERATIONS}
[_START] = starts.routes
_START_PATH = compile_path(_START.pattern)[0]


class Api:
    """The application for `serve_http`. It makes and polls its own `Client`."""

    _backend: Backend

    def __init__(self, installation: Installation, history: History, access: Access) -> None:
        self._installation = installation
        self._history = history
        self._access = access
        self._version = version("headrace")
        self._callers = Callers(access, installation.services.files)
        self.collector = StatusCollector(
            installation.log, lambda: installation.catalog.holds(None, installation.mirror.refresh())
        )
        routes = [
            Route(each.pattern, partial(self._answer, each), methods=[each.method]) for each in OPERATIONS
        ]
        others = [
            *Sessions(
                self._callers, self._identify, lambda *entry: self._backend.auditor.note(*entry)
            ).routes,
            Route(f"{_ROOT}configs", self._configs),
            Route("/openapi.json", _openapi),
        ]
        self._router = Router([*routes, *others], redirect_slashes=False)
        # A router tries its routes in turn, so a request goes first to the few that have its shape.
        self._routers: dict[tuple[str, int], Router] = {}
        for operation, route in zip(OPERATIONS, routes, strict=True):
            shape, router = _shape(operation.method, route.path), Router([], False, default=self._router)
            self._routers.setdefault(shape, router).routes.append(route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # `app` makes the router raise its 404 and 405, which then get Kestra's form like any other.
        scope = {**scope, "app": self, "path": _with_tenant(scope["path"], scope["raw_path"])}
        request, has_begun = Request(scope), False

        async def send_answer(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            if is_page(scope["path"]):  # A link in an alert comes from another origin.
                await (await page_response(scope))(scope, receive, send)
            elif scope["path"] != CALLBACK and (refusal := self._access.cross_site_refusal(request.headers)):
                raise ApiError(403, refusal)
            elif reason := _unserved(request):
                raise ApiError(501, reason)
            else:
                router = self._routers.get(_shape(request.method, scope["path"]), self._router)
                await router(scope, receive, send_answer)
        except (Exception, asyncio.CancelledError) as error:  # Only a server that stops cancels a request.
            response = error_response(request, error)
            if has_begun:  # The server now breaks the connection, so half an answer cannot pass for all.
                logger.warning("An answer ends early: %r", error)
                return
            if response.status_code == 401 and "x-requested-with" in request.headers:
                response.headers["WWW-Authenticate"] = "Bearer"  # `Basic` opens the browser's own dialog.
            await response(scope, receive, send)

    def sees_every_tenant(self, request: Request) -> bool:
        """Call it from one of the server's worker threads."""
        try:
            return from_thread.run(self._identify, request).may("viewer", None)
        except ApiError:
            return False

    @asynccontextmanager
    async def running(self, stop: Event) -> AsyncIterator[None]:
        """Runs the backend. Setting `stop` ends event streams; other requests are answered until exit."""
        installation = self._installation
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(BROKER_THREADS, "api"))
        readers = (
            SharedReader(installation, "execution-state-change", endings),
            SharedReader(installation, "execution-journal", mentions),
        )
        has_exited = Event()

        def poll_replies() -> None:
            while not has_exited.is_set():
                agents.client.poll(POLL_SECONDS)

        async def close_readers() -> None:
            while not (stop.is_set() or has_exited.is_set()):
                await asyncio.sleep(POLL_SECONDS)
            await asyncio.gather(*(reader.close() for reader in readers))

        with closing(AgentClient(installation)) as agents, closing(HistoryClient(self._history)) as history:
            logs, auditor = LogPoller(history, stop), Auditor(agents)
            self._backend = Backend(
                installation, agents, history, self.collector, *readers, logs, stop, self._callers, auditor
            )
            polling = asyncio.create_task(asyncio.to_thread(poll_replies))
            polling.add_done_callback(lambda _: stop.set())  # Without replies there is no API.
            following = asyncio.create_task(
                reloading.follow(self._access.policy, auditor, installation.faults)
            )
            following.add_done_callback(lambda _: stop.set())  # Without it no grant could be withdrawn.
            background = asyncio.gather(polling, close_readers())
            try:
                yield
            finally:
                has_exited.set()
                following.cancel()
                await background
                await asyncio.to_thread(self.collector.close)

    async def _answer(self, operation: Operation, request: Request) -> Response:
        caller = await self._identify(request, operation) if operation.need else None
        if operation is not _START and operation.method == "POST" and (flow := await self._flow_at(request)):
            operation, request.scope["path_params"] = _START, flow
        call = self._call(operation, request, caller)
        try:
            await call.admit()
            if operation.changes and is_recorded_first(call.route):
                await call.record(None)
            response = await operation.answer(call)
        except Exception as exception:
            error = as_api_error(exception)
            if call.denied or (error.status == 403 and not isinstance(error, RefusedByAgent)):
                await self._record_refusal(call, error.status)
            elif call.recorded:
                await self._backend.auditor.failed(call.recorded, error.status)
            raise error from None
        if call.denied:  # A bulk action has passed over some.
            await self._record_refusal(call, response.status_code)
        return response

    async def _identify(self, request: Request, operation: Operation | None = None) -> Caller:
        """Records a refusal, unless no header was sent, as in a browser's first request."""
        try:
            return await self._callers.identify(request)
        except ApiError as error:
            if "authorization" in request.headers:
                auditor = self._backend.auditor
                if operation:
                    entry = self._call(operation, request, None).audit_entry("REFUSED", None)
                else:
                    entry = auditor.entry(None, f"{request.method} {request.scope['path']}", "REFUSED")
                address = request.client and request.client.host
                user = self._access.known_user(*credentials_of(request))
                entry.details |= shortened({"address": address, "triedAs": user})
                if isinstance(error, Lapsed):
                    entry.actor, entry.details["token"] = error.actor, error.cause
                await auditor.refused(entry, error.status)
            raise

    def _call(self, operation: Operation, request: Request, caller: Caller | None) -> Call:
        route = f"{operation.method} {operation.path}"
        return Call(self._backend, request, request.path_params["tenant"], caller, operation.need, route)

    async def _record_refusal(self, call: Call, status: int) -> None:
        for namespace in call.denied or {None}:
            await self._backend.auditor.refused(call.audit_entry("REFUSED", namespace), status)

    async def _configs(self, request: Request) -> Response:
        """Kestra's clients ask this first, with any tenant's token, to learn which routes to call."""
        await self._identify(request)
        configs = {
            "version": KESTRA_VERSION,
            "edition": "OSS",
            "headraceVersion": self._version,
            "systemNamespace": SYSTEM_NAMESPACE,
            "isBasicAuthInitialized": not self._access.is_open,
        }
        return Response(msgspec.json.encode(configs), media_type=JSON)

    async def _flow_at(self, request: Request) -> dict[str, str] | None:
        """Returns the flow that the path names, if any: `/executions/team/restart` may be a start."""
        if not (found := _START_PATH.fullmatch(request.scope["path"])):
            return None
        names, end = found.groupdict(), await self._backend.agents.catalog_end()
        return names if self._installation.catalog.latest(flow_key(**names), end) else None


def _shape(method: str, path: str) -> tuple[str, int]:
    return method, path.count("/")


def _unserved(request: Request) -> str | None:
    path: str = request.scope["path"]
    return (
        unserved.reason(request.method, path[len(_ROOT) - 1 :], _FAMILIES) if path.startswith(_ROOT) else None
    )


def _with_tenant(path: str, raw_path: bytes) -> str:
    """Adds the tenant that older clients leave out, and drops a trailing slash, unless that is escaped."""
    if not path.startswith(_ROOT):
        return path
    words = path.removeprefix(_ROOT).removesuffix("/" * raw_path.endswith(b"/")).split("/")
    # A tenant may have the name of a family, such as `logs`.
    lacks_tenant = words[0] in _FAMILIES and _FAMILIES.isdisjoint(words[1:2])
    return _ROOT + "/".join([MAIN_TENANT, *words] if lacks_tenant else words)


@cache
def _document() -> bytes:
    return msgspec.json.encode(openapi.document(OPERATIONS))


def _openapi(_: Request) -> Response:
    return Response(_document(), media_type=JSON)
