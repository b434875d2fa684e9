"""Finds out who makes a request. Every kind of credential ends as a `Caller` with grants."""

import re
from datetime import datetime
from functools import cache, lru_cache
from typing import Literal

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from streams.api.auth.access import Access, Credential, digest
from streams.api.auth.guesses import Guesses
from streams.api.auth.issued import SESSION_SECRET, TOKEN_SECRET, Issued, Token, Tokens
from streams.api.auth.policy import CALLERS_CACHED, MADE_TOKEN, Policy, ProviderSettings
from streams.api.auth.providers import Provider, claimed_issuer
from streams.api.auth.roles import Caller, Grant, Proof
from streams.api.errors import ApiError
from streams.storage import Files

COOKIE = "headrace_session"

Lapse = Literal["expired", "revoked", "orphaned"]

_ANYBODY = Caller(None, (Grant("admin"),))


class Lapsed(ApiError):
    """A token that once was good. Whoever has its secret may be told its name."""

    def __init__(self, name: str, cause: Lapse) -> None:
        reason = ": whoever made it could not make it now" if cause == "orphaned" else ""
        super().__init__(401, f"The token {name} is {cause}{reason}. Make a new one")
        self.actor = MADE_TOKEN + name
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

    def lapse_of(self, token: Token, tokens: Tokens) -> Lapse | None:
        """A token counts only while its maker could make it again. `tokens` are its tenant's."""
        while not token.has_expired:
            maker = self._caller_by(token.maker, tokens)
            if not (maker and maker.may("admin", token.grant.tenant, token.grant.namespace)):
                return "orphaned"
            if not token.maker.token:
                return None
            token = tokens[token.maker.token[1]]
        return "expired"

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
            return policy.caller(await run_in_threadpool(self._provider(policy, settings).bearer_of, secret))
        return None

    async def _of_session(self, secret: str) -> Caller | None:
        """A session ends with the provider, token or password that began it."""
        if (session := await self.issued.session(secret)) is None:
            return None
        proof, provider = session.proof, self.login_provider
        if proof.issuer and not (provider and provider.settings.issuer == proof.issuer):
            return None
        return await self._of_token(*proof.token) if proof.token else self._caller_by(proof, {})

    async def _of_token(self, tenant: str, its_digest: str) -> Caller | None:
        tokens = await self.issued.recent_tokens(tenant, its_digest)
        if token := tokens.get(its_digest):
            if lapse := self.lapse_of(token, tokens):
                raise Lapsed(token.name, lapse)
            return self._caller_by(Proof(MADE_TOKEN + token.name, token=(tenant, its_digest)), tokens)
        if name := await self.issued.revoked_name(its_digest):
            raise Lapsed(name, "revoked")
        return None

    def _caller_by(self, proof: Proof, tokens: Tokens) -> Caller | None:
        """Returns the caller with today's grants, unless their provider or their credential has gone."""
        policy = self.access.policy.current()
        if proof.token:
            token = tokens.get(proof.token[1])
            return _bearer(policy, Credential(proof, token.grant), token.expires) if token else None
        if any(each.issuer == proof.issuer for each in policy.providers):
            return policy.caller(proof)
        known = self.access.credentials.values()
        return next((_bearer(policy, each) for each in known if each.proof == proof), None)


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
def _bearer(policy: Policy, credential: Credential, expires: datetime | None = None) -> Caller:
    proof, grant = credential
    granted = policy.of_token(proof.name.removeprefix(MADE_TOKEN), grant.tenant)
    return Caller(proof, (grant, *granted), expires)
