"""Making and revoking tokens, and ending a person's sessions."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from streams.api.auth.access import digest
from streams.api.auth.issued import Token, Tokens, new_token_secret
from streams.api.auth.policy import Namespace
from streams.api.auth.roles import Grant, Role
from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.api.http.routing import Routes
from streams.api.routes.bulk import Count
from streams.engine.records.base import Part
from streams.flow.properties import parse_duration

routes = Routes()

TOKENS_MAX = 1000  # in a tenant
LIFE_MAX = timedelta(days=3660)


class NewToken(Part, kw_only=True, forbid_unknown_fields=True):
    """`expiresIn` is an ISO 8601 duration, or null for a token that lasts until it is revoked."""

    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$(?!\n)")]
    role: Role
    namespace: Namespace | None = None
    expires_in: str | None = "P90D"


class MadeToken(Token, kw_only=True):
    secret: str


@routes.on("GET /tokens")
async def list_tokens(call: Call) -> list[Token]:
    """List the tokens that have been made, with those that have expired."""
    tokens = (await call.backend.callers.issued.tokens(call.tenant)).values()
    return sorted((each for each in tokens if call.allows(each.grant.namespace)), key=lambda each: each.name)


@routes.on("POST /tokens")
async def create_token(call: Call, body: NewToken) -> MadeToken:
    """Make a token, which expires no later than one that makes it. Only this answer has its secret."""
    callers, now = call.backend.callers, datetime.now(UTC).replace(microsecond=0)
    if callers.access.is_open:
        raise ApiError(
            409, "This server asks for no credentials. Start it with --basic-auth or --access-file"
        )
    grant = Grant(body.role, call.tenant, body.namespace)
    # Its name must not bring it more from the access file than its maker has.
    for each in (grant, *callers.access.policy.current().of_token(body.name, call.tenant)):
        call.check(each.namespace)
    life = None if body.expires_in is None else parse_duration(body.expires_in)
    if life is not None and not timedelta(0) < life <= LIFE_MAX:
        raise ApiError(422, f"`expiresIn` must be above zero, and at most {LIFE_MAX.days:,} days")
    ends = (now + life if life else None, call.caller.expires if call.caller else None)
    expires = min(filter(None, ends), default=None)
    token = Token(name=body.name, grant=grant, created=now, created_by=call.actor, expires=expires)
    secret = new_token_secret(call.tenant)

    def add(tokens: Tokens) -> Tokens:
        tokens = _with_room(tokens, body.name)
        if any(each.name == body.name for each in tokens.values()):
            raise ApiError(409, f"There is a token {body.name} already. Revoke it, or choose another name")
        if len(tokens) >= TOKENS_MAX:
            raise ApiError(409, f"A tenant has at most {TOKENS_MAX:,} tokens. Revoke some")
        return tokens | {digest(secret): token}

    await call.record(body.namespace, name=body.name, role=body.role, expires=token.expires)
    await callers.issued.change_tokens(call.tenant, add)
    return MadeToken(**asdict(token), secret=secret)


@routes.on("DELETE /tokens/{name}", status=204)
async def revoke_token(call: Call, name: str) -> None:
    """Revoke a token, which ends the sessions that began with it."""
    issued = call.backend.callers.issued
    for its_digest, token in (await issued.tokens(call.tenant)).items():
        if token.name == name and call.allows(token.grant.namespace):
            await call.record(token.grant.namespace, role=token.grant.role)
            return await issued.revoke(call.tenant, its_digest, name)
    raise ApiError(404, f"There is no token {name}")


@routes.on("DELETE /sessions/{user}")
async def end_sessions(call: Call, user: str) -> Count:
    """End all of a user's sessions, in every tenant."""
    return Count(await call.backend.callers.issued.end_sessions(user))


def _with_room(tokens: Tokens, name: str) -> Tokens:
    """An expired token is kept until its name or its place is needed, so that its refusals can be traced."""
    is_full = len(tokens) >= TOKENS_MAX
    return {key: it for key, it in tokens.items() if not (it.has_expired and (is_full or it.name == name))}
