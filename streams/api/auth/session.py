"""Logging in and out. A browser keeps its session in a cookie, which no script can read."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from secrets import token_urlsafe
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from streams.api.auth.access import same_secret
from streams.api.auth.callers import Callers, cookie_name, credentials_of
from streams.api.auth.issued import SESSION_LENGTH, SESSION_SECRET, Session, new_session_secret
from streams.api.auth.providers import Declined, Provider
from streams.api.auth.roles import Caller, Proof
from streams.api.errors import ApiError
from streams.api.http import bodies

LOGIN_SECONDS = 600  # that a person may spend at the provider
CALLBACK = "/session/callback"

_LOGIN_COOKIE = "headrace_login"
_HOME = "/ui/"
_NOT_YET = ("authorization_pending", "slow_down")
_NO_STORE = {"Cache-Control": "no-store"}


class Sessions:
    def __init__(
        self,
        callers: Callers,
        identify: Callable[[Request], Awaitable[Caller]],
        record: Callable[[str, str], Awaitable[None]],
    ) -> None:
        """`identify` puts a refusal in the audit trail, and `record` an actor and an action."""
        self._identify = identify
        self._record = record
        self._callers = callers
        self.routes = [
            Route("/session", self.describe, methods=["GET"]),
            Route("/session", self.log_in, methods=["POST"]),
            Route("/session", self.log_out, methods=["DELETE"]),
            Route("/session/provider", self.describe_provider, methods=["GET"]),
            Route("/session/login", self.leave_for_provider, methods=["GET"]),
            Route(CALLBACK, self.return_from_provider, methods=["GET"]),
            Route("/session/device", self.start_device, methods=["POST"]),
            Route("/session/device/token", self.poll_device, methods=["POST"]),
        ]

    async def describe(self, request: Request) -> Response:
        return _described(await self._identify(request))

    async def describe_provider(self, _: Request) -> Response:
        return _json({"signsIn": self._callers.login_provider is not None})

    async def log_in(self, request: Request) -> Response:
        """Trades the password or a token for a cookie. Neither a session nor a JWT can prolong itself."""
        response = _described(caller := await self._identify(request))
        proof = caller.proof
        if proof is None or proof.issuer or SESSION_SECRET.fullmatch(credentials_of(request)[1]):
            return response
        return _with_session(response, request, await self._begin(proof), request.headers.get("origin"))

    async def log_out(self, request: Request) -> Response:
        issued, secret = self._callers.issued, credentials_of(request)[1]
        if SESSION_SECRET.fullmatch(secret) and (session := await issued.session(secret)):
            await issued.end_session(secret)
            await self._record(session.proof.name, "LogOut")
        response = Response(status_code=204)
        response.delete_cookie(cookie_name(request))
        return response

    async def leave_for_provider(self, request: Request) -> Response:
        """Starts the code flow. Its secrets go in a cookie, so only this browser can finish it."""
        secrets = {name: token_urlsafe(32) for name in ("state", "nonce", "verifier")}
        address = self._address(request)
        try:
            url = await run_in_threadpool(self._provider().authorization_url, address + CALLBACK, **secrets)
        except ApiError as error:
            return _back_to_page(problem=error)
        response = RedirectResponse(url, 303, _NO_STORE)
        kept = urlencode(secrets | {"next": request.query_params.get("next", _HOME)[:1000]})
        # The way back from the provider is a link from another site, on which a strict cookie is not sent.
        response.set_cookie(
            _LOGIN_COOKIE, kept, LOGIN_SECONDS, path=CALLBACK, secure=_is_tls(address), httponly=True
        )
        return response

    async def return_from_provider(self, request: Request) -> Response:
        kept, query = dict(parse_qsl(request.cookies.get(_LOGIN_COOKIE, ""))), request.query_params
        address = self._address(request)
        try:
            if not kept.keys() >= {"state", "nonce", "verifier"} or not same_secret(
                kept["state"], query.get("state", "")
            ):
                raise ApiError(401, f"This sign-in has expired, or did not begin at {address}. Try again")
            if "error" in query:
                raise Declined(query)
            provider, proofs = self._provider(), (kept["nonce"], kept["verifier"])
            person = await run_in_threadpool(
                provider.redeem_code, query.get("code", ""), address + CALLBACK, *proofs
            )
            response = _with_session(
                _back_to_page(kept.get("next", "")), request, await self._begin(person), address
            )
        except ApiError as error:
            response = _back_to_page(problem=error)
        response.delete_cookie(_LOGIN_COOKIE, CALLBACK)
        return response

    async def start_device(self, _: Request) -> Response:
        """Starts the device flow for a terminal, which so needs neither the client's id nor its secret."""
        return _json(await run_in_threadpool(self._provider().start_device))

    async def poll_device(self, request: Request) -> Response:
        provider, code = self._provider(), bodies.text(await bodies.read(request), None)
        try:
            person = await run_in_threadpool(provider.redeem_device_code, code)
        except Declined as declined:
            if declined.code in _NOT_YET:
                return _json({"waiting": declined.code})
            raise
        return _json({"actor": person.name, "token": await self._begin(person)})

    async def _begin(self, proof: Proof) -> str:
        """Returns the secret of a new session."""
        secret, session = (
            new_session_secret(),
            Session(proof=proof, expires=datetime.now(UTC) + SESSION_LENGTH),
        )
        await self._callers.issued.add_session(secret, session)
        await self._record(proof.name, "LogIn")
        return secret

    def _provider(self) -> Provider:
        if (provider := self._callers.login_provider) is None:
            raise ApiError(404, "This server has no provider to sign in with. Use its password or a token")
        return provider

    def _address(self, request: Request) -> str:
        return (self._callers.access.url or str(request.base_url)).rstrip("/")


def _described(caller: Caller) -> Response:
    return _json({"actor": caller.name, "groups": caller.groups, "grants": caller.grants})


def _with_session(response: Response, request: Request, secret: str, address: str | None) -> Response:
    name, seconds = cookie_name(request, address), int(SESSION_LENGTH.total_seconds())
    response.set_cookie(name, secret, seconds, secure=_is_tls(address), httponly=True, samesite="strict")
    return response


def _is_tls(address: str | None) -> bool:
    """TLS ends at a proxy, so only the address that the browser sees can tell."""
    return (address or "").startswith("https:")


def _back_to_page(path: str = "", problem: ApiError | None = None) -> Response:
    """A problem travels in a cookie that the page reads, since any link could put words in the address."""
    response = RedirectResponse(path if path.startswith(_HOME) else _HOME, 303, _NO_STORE)
    if problem:
        response.set_cookie("headrace_problem", quote(str(problem)[:500], safe=""), 10, path=_HOME)
    return response


def _json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), headers=_NO_STORE, media_type="application/json")
