"""The sessions and the tokens that servers have issued. Only the digests of their secrets are stored.

They are kept in the storage, which every replica shares, under a name that no tenant can have. So no flow
can reach them by a URI.
"""

import asyncio
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from secrets import token_urlsafe
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool

from streams.api.auth.access import digest
from streams.api.auth.roles import TENANT, Grant, Proof
from streams.engine.records.base import Part
from streams.storage import Files
from streams.storage.files import ACCESS_FOLDER
from streams.storage.uris import ROOT, path_of

SESSION_LENGTH = timedelta(hours=12)
FRESH_SECONDS = 1.0  # Another replica's revocation takes at most this long to count here.
SWEEP_SECONDS = 3600

SESSION_SECRET = re.compile(r"hrs_[\w-]{43}", re.ASCII)
TOKEN_SECRET = re.compile(rf"hrt_({TENANT})_[\w-]{{43}}", re.ASCII)

_SESSIONS = f"{ROOT}sessions"
_TOKENS = f"{ROOT}tokens"


class Session(Part, kw_only=True):
    proof: Proof
    expires: datetime


class Token(Part, kw_only=True):
    name: str
    grant: Grant
    maker: Proof
    created: datetime
    expires: datetime | None = None

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.now(UTC)


Tokens = dict[str, Token]  # by digest


def new_session_secret() -> str:
    return f"hrs_{token_urlsafe(32)}"


def new_token_secret(tenant: str) -> str:
    return f"hrt_{tenant}_{token_urlsafe(32)}"


class Issued:
    """Use it from the event loop."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._readings: dict[str, asyncio.Future[Any]] = {}
        self._stale_at = 0.0
        self._sweep_at = 0.0

    async def session(self, secret: str) -> Session | None:
        found: Session | None = await self._recent(_session_uri(secret), Session)
        return found if found and found.expires > datetime.now(UTC) else None

    async def add_session(self, secret: str, session: Session) -> None:
        await self._change(partial(self._write, _session_uri(secret), session))
        if time.monotonic() > self._sweep_at:
            self._sweep_at = time.monotonic() + SWEEP_SECONDS
            await run_in_threadpool(self._sweep)

    async def end_session(self, secret: str) -> None:
        await self._change(partial(self._files.delete, ACCESS_FOLDER, _session_uri(secret)))

    async def end_sessions(self, user: str) -> int:
        def delete() -> int:
            stored = ((uri, self._read(uri, Session)) for uri in self._files.list(ACCESS_FOLDER, _SESSIONS))
            own = [uri for uri, each in stored if each and each.proof.name == user]
            return sum(self._files.delete(ACCESS_FOLDER, uri) for uri in own)

        count: int = await self._change(delete)
        return count

    async def recent_tokens(self, tenant: str, wanted: str) -> Tokens:
        """Reads them again if they lack the digest `wanted`, which another replica may just have made."""
        recent: Tokens = await self._recent(_tokens_uri(tenant), Tokens) or {}
        return recent if wanted in recent else await self.tokens(tenant)

    async def tenants(self) -> list[str]:
        """Returns those that have had a token."""
        uris = await run_in_threadpool(self._files.list, ACCESS_FOLDER, _TOKENS)
        return [path_of(each)[-1].removesuffix(".json") for each in uris]

    async def revoke(self, tenant: str, revoked: Tokens) -> None:
        """Their names are kept, so that the audit trail can say whose requests are refused."""
        for its_digest, token in revoked.items():
            await run_in_threadpool(self._write, _revoked_uri(its_digest), token.name)
        await self.change_tokens(tenant, lambda old: {key: old[key] for key in old if key not in revoked})

    async def revoked_name(self, its_digest: str) -> str | None:
        name: str | None = await run_in_threadpool(self._read, _revoked_uri(its_digest), str)
        return name

    async def tokens(self, tenant: str) -> Tokens:
        return await run_in_threadpool(self._read, _tokens_uri(tenant), Tokens) or {}

    async def change_tokens(self, tenant: str, changed: Callable[[Tokens], Tokens]) -> None:
        """No other change comes between the read and the write, on any replica."""

        def rewritten(stored: bytes | None) -> bytes:
            return msgspec.json.encode(changed(msgspec.json.decode(stored or b"{}", type=Tokens)))

        await self._change(partial(self._files.rewrite, ACCESS_FOLDER, _tokens_uri(tenant), rewritten))

    async def _recent(self, uri: str, kind: Any) -> Any:
        if (now := time.monotonic()) > self._stale_at:
            self._readings, self._stale_at = {}, now + FRESH_SECONDS
        if uri not in self._readings:
            self._readings[uri] = asyncio.ensure_future(run_in_threadpool(self._read, uri, kind))
        return await asyncio.shield(self._readings[uri])  # Other requests may be waiting for it too.

    def _read(self, uri: str, kind: Any) -> Any:
        stored = self._files.read(ACCESS_FOLDER, uri)
        return None if stored is None else msgspec.json.decode(stored, type=kind)

    def _write(self, uri: str, value: object) -> None:
        with self._files.create(ACCESS_FOLDER, uri) as file:
            file.write(msgspec.json.encode(value))

    def _sweep(self) -> None:
        """A login waits for it, so it goes by the files' dates and reads none."""
        for each in self._files.walk(ACCESS_FOLDER, _SESSIONS):
            if each.modified + SESSION_LENGTH < datetime.now(UTC):
                self._files.delete(ACCESS_FOLDER, each.uri)

    async def _change(self, change: Callable[[], Any]) -> Any:
        try:
            return await run_in_threadpool(change)
        finally:
            self._readings = {}


def _session_uri(secret: str) -> str:
    return f"{_SESSIONS}/{digest(secret)}.json"


def _revoked_uri(its_digest: str) -> str:
    return f"{ROOT}revoked/{its_digest}.json"


def _tokens_uri(tenant: str) -> str:
    return f"{_TOKENS}/{tenant}.json"
