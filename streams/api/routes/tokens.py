"""Making and revoking tokens, and ending a person's sessions."""

from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict
from starlette.concurrency import run_in_threadpool

from streams.api.auth.access import digest
from streams.api.auth.callers import Lapse
from streams.api.auth.issued import Token, Tokens, new_token_secret
from streams.api.auth.policy import Namespace
from streams.api.auth.roles import Grant, Role
from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.api.http.routing import Routes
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


class ListedToken(Part, kw_only=True):
    """One with a `lapse` does not count: it is `orphaned` while whoever made it could not make it again."""

    name: str
    grant: Grant
    created: datetime
    created_by: str
    expires: datetime | None = None
    lapse: Lapse | None = None


class MadeToken(ListedToken, kw_only=True):
    secret: str


class SignedOut(Part, kw_only=True):
    count: int  # of sessions
    revoked_tokens: list[str]  # each as TENANT/NAME


@routes.on("GET /tokens")
async def list_tokens(call: Call) -> list[ListedToken]:
    """List the tokens that have been made, with those that have expired or are orphaned."""
    callers = call.backend.callers
    tokens = await callers.issued.tokens(call.tenant)
    own = sorted(
        (each for each in tokens.values() if call.allows(each.grant.namespace)), key=attrgetter("name")
    )
    return await run_in_threadpool(lambda: [_listed(each, callers.lapse_of(each, tokens)) for each in own])


@routes.on("POST /tokens")
async def create_token(call: Call, body: NewToken) -> MadeToken:
    """Make a token, which counts while its maker could make it again. Only this answer has its secret."""
    callers, maker, now = call.backend.callers, call.caller, datetime.now(UTC).replace(microsecond=0)
    if not (maker and maker.proof):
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
    expires = min(filter(None, (now + life if life else None, maker.expires)), default=None)
    token = Token(name=body.name, grant=grant, maker=maker.proof, created=now, expires=expires)
    secret = new_token_secret(call.tenant)

    def add(tokens: Tokens) -> Tokens:
        # One that has lapsed is kept until its name or its place is needed, so that it can be traced.
        wanted = {key for key, each in tokens.items() if len(tokens) >= TOKENS_MAX or each.name == body.name}
        tokens = {
            key: it for key, it in tokens.items() if not (key in wanted and callers.lapse_of(it, tokens))
        }
        if any(each.name == body.name for each in tokens.values()):
            raise ApiError(409, f"There is a token {body.name} already. Revoke it, or choose another name")
        if len(tokens) >= TOKENS_MAX:
            raise ApiError(409, f"A tenant has at most {TOKENS_MAX:,} tokens. Revoke some")
        return tokens | {digest(secret): token}

    await call.record(body.namespace, name=body.name, role=body.role, expires=token.expires)
    await callers.issued.change_tokens(call.tenant, add)
    return MadeToken(**asdict(_listed(token)), secret=secret)


@routes.on("DELETE /tokens/{name}", status=204)
async def revoke_token(call: Call, name: str) -> None:
    """Revoke a token, which ends its sessions, the tokens that it made, and those that they made."""
    issued = call.backend.callers.issued
    for its_digest, token in (await issued.tokens(call.tenant)).items():
        if token.name == name and call.allows(token.grant.namespace):
            await call.record(token.grant.namespace, role=token.grant.role)
            return await issued.revoke(call.tenant, {its_digest: token})
    raise ApiError(404, f"There is no token {name}")


@routes.on("DELETE /sessions/{user}")
async def end_sessions(call: Call, user: str) -> SignedOut:
    """End all of a user's sessions, and revoke the tokens that they made, in every tenant."""
    issued = call.backend.callers.issued
    ended = SignedOut(count=await issued.end_sessions(user), revoked_tokens=[])
    for tenant in await issued.tenants():
        if own := {key: it for key, it in (await issued.tokens(tenant)).items() if it.maker.name == user}:
            await issued.revoke(tenant, own)
            ended.revoked_tokens += (f"{tenant}/{each.name}" for each in own.values())
    return ended


def _listed(token: Token, lapse: Lapse | None = None) -> ListedToken:
    fields = asdict(token)
    return ListedToken(created_by=fields.pop("maker").name, lapse=lapse, **fields)
