"""Finds out who makes a request. Every kind of credential ends as a `Caller` with grants."""

import re
from datetime import datetime
from functools import cache, lru_cache
from typing import Literal

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from streams.api.auth.access import Access, Credential, digest
from streams.api.auth.guesses import Guesses
from streams.api.auth.issued import SESSION_SECRET, TOKEN_SECRET, Issued
from streams.api.auth.policy import CALLERS_CACHED, MADE_TOKEN, Policy, ProviderSettings
from streams.api.auth.providers import Provider, claimed_issuer
from streams.api.auth.roles import Caller, Grant
from streams.api.errors import ApiError
from streams.storage import Files

COOKIE = "headrace_session"

_ANYBODY = Caller(None, (Grant("admin"),))


class Lapsed(ApiError):
    """A token that once was good. Whoever has its secret may be told its name."""

    def __init__(self, actor: str, cause: Literal["expired", "revoked"]) -> None:
        super().__init__(401, f"The token {actor.removeprefix(MADE_TOKEN)} is {cause}. Make a new one")
        self.actor = actor
        self.cause = cause


class Callers:
    """Use it from the event loop."""

    def __init__(self, access: Access, files: Files) -> None:
        self.access = access
        self.issued = Issued(files)
        self._guesses = Guesses()
        self._providers = cache(Provider)  # A provider keeps its keys when the file is read again.

    @property
    def login_provider(self) -> Provider | None:
        policy = self.access.policy.current()
        return next((self._provider(policy, each) for each in policy.providers if each.client_id), None)

    async def identify(self, request: Request) -> Caller:
        """Raises a 401 for a stranger. An open server takes anybody for an admin."""
        if self.access.is_open:
            return _ANYBODY
        scheme, secret = credentials_of(request)
        credential = self.access.credentials.get(key := digest(scheme, secret))
        if scheme == "basic":
            await self._guesses.take_turn(request, key, is_wrong=credential is None)
        if credential:
            return _bearer(self.access.policy.current(), credential)
        if scheme == "bearer" and (caller := await self._of_secret(secret)):
            return caller
        raise ApiError(401, "Send credentials that this server knows, and that have not expired")

    def _provider(self, policy: Policy, settings: ProviderSettings) -> Provider:
        longer = tuple(each.prefix for each in policy.providers if len(each.prefix) > len(settings.prefix))
        return self._providers(settings, self.access.client_secret, longer)

    async def _of_secret(self, secret: str) -> Caller | None:
        if SESSION_SECRET.fullmatch(secret):
            return await self._of_session(secret)
        if made := TOKEN_SECRET.fullmatch(secret):
            return await self._of_token(made[1], digest(secret))
        policy, issuer = self.access.policy.current(), claimed_issuer(secret)
        for settings in (each for each in policy.providers if each.issuer == issuer):
            return policy.caller(*await run_in_threadpool(self._provider(policy, settings).bearer_of, secret))
        return None

    async def _of_session(self, secret: str) -> Caller | None:
        """A session ends with the provider, token or password that began it."""
        policy = self.access.policy.current()
        if (session := await self.issued.session(secret)) is None:
            return None
        if session.token:
            return await self._of_token(*session.token)
        if any(each.client_id and each.issuer == session.issuer for each in policy.providers):
            return policy.caller(session.name, session.groups)
        known = self.access.credentials.items()
        return next(
            (_bearer(policy, each) for key, each in known if digest(secret, key) == session.proof), None
        )

    async def _of_token(self, tenant: str, its_digest: str) -> Caller | None:
        if token := await self.issued.token(tenant, its_digest):
            if token.has_expired:
                raise Lapsed(MADE_TOKEN + token.name, "expired")
            credential = Credential(token.name, token.grant)
            return _bearer(self.access.policy.current(), credential, MADE_TOKEN, token.expires)
        if name := await self.issued.revoked_name(its_digest):
            raise Lapsed(MADE_TOKEN + name, "revoked")
        return None


def credentials_of(request: Request) -> tuple[str, str]:
    """Returns the scheme and the secret. A cookie counts only if there is no header."""
    if not (authorization := request.headers.get("authorization")):
        return "bearer", request.cookies.get(cookie_name(request), "")
    scheme, _, secret = authorization.partition(" ")
    return scheme.lower(), secret.strip()


def cookie_name(request: Request, address: str | None = None) -> str:
    """A browser shares cookies among a host's ports, so the name has the port that the browser sees."""
    headers = request.headers
    address = address or headers.get("origin") or headers.get("referer") or f"//{headers.get('host', '')}"
    port = re.match(r"[^/]*//[^/]*:([0-9]{1,5})(/|\Z)", address)
    return f"{COOKIE}_{port[1]}" if port else COOKIE


@lru_cache(CALLERS_CACHED)
def _bearer(
    policy: Policy, credential: Credential, prefix: str = "", expires: datetime | None = None
) -> Caller:
    name, grant = credential
    return Caller(prefix + name, (grant, *policy.of_token(name, grant.tenant)), expires=expires)
