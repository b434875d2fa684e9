"""The access file, which says whose word is taken for a caller's name, and who has which role."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import UNSET, Meta, Struct, UnsetType

from streams.api.auth.addresses import is_loopback
from streams.api.auth.roles import TENANT, Caller, Grant, Proof, Role
from streams.runtime.errors import SetupError
from streams.storage.uris import NAMESPACE
from streams.user_files import BadFile
from streams.user_files.config import read_yaml

CALLERS_CACHED = 4096
EVERY_TENANT = "*"
MADE_TOKEN = "token:"  # It starts a made token's name as a caller, so that none can pass for a person.

Text = Annotated[str, Meta(min_length=1)]
Namespace = Annotated[str, Meta(pattern=rf"(?a)^{NAMESPACE.pattern}\Z")]
Kind = Literal["users", "groups", "tokens"]


class _Section(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True, frozen=True):
    pass


class ProviderSettings(_Section, kw_only=True, frozen=True):
    issuer: Text
    client_id: Text | None = None  # With it, people sign in here.
    audience: Text | None = None  # With it, the provider's JWTs are bearer tokens.
    scopes: tuple[Text, ...] = ()
    user_claim: Text = "sub"
    machine_claim: Text | None = None  # It names the bearer of a JWT that lacks the user claim.
    groups_claim: Text = "groups"
    prefix: str = ""  # It goes before the names of its users and groups.

    def __post_init__(self) -> None:
        url = urlsplit(self.issuer)
        if not (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname or ""))):
            raise ValueError("An issuer must be an https:// URL")
        if not (self.client_id or self.audience):
            raise ValueError("A provider needs a `clientId`, an `audience`, or both")


class _Granted(_Section, kw_only=True, frozen=True):
    role: Role
    tenant: Annotated[str, Meta(pattern=rf"^({TENANT}|\*)\Z")]
    namespace: Namespace | UnsetType = UNSET  # One that is left blank must not mean the whole tenant.
    users: tuple[Text, ...] = ()
    groups: tuple[Text, ...] = ()
    tokens: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if (self.namespace or self.tokens) and self.tenant == EVERY_TENANT:
            raise ValueError("A grant on a namespace, or to a token, needs one tenant")
        if not (self.users or self.groups or self.tokens):
            raise ValueError("A grant needs `users`, `groups` or `tokens`")


class _Written(_Section, kw_only=True, frozen=True):
    providers: tuple[ProviderSettings, ...] = ()
    grants: tuple[_Granted, ...]  # It is required, since an editor may leave the file empty for a moment.

    def __post_init__(self) -> None:
        if sum(bool(each.client_id) for each in self.providers) > 1:
            raise ValueError("Only one provider may have a `clientId`")
        for field in ("issuer", "prefix"):
            if len({getattr(each, field) for each in self.providers}) < len(self.providers):
                raise ValueError(f"Each provider needs its own `{field}`")


class Policy:
    """One reading of the file."""

    def __init__(self, file: Path | None = None) -> None:
        written: _Written = read_yaml(file, _Written, refuses_repeats=True) if file else _Written(grants=())
        self.providers = written.providers
        self.caller = lru_cache(CALLERS_CACHED)(self._caller)
        self._grants: dict[tuple[Kind, str], list[Grant]] = {}
        for each in written.grants:
            grant = Grant(
                each.role, None if each.tenant == EVERY_TENANT else each.tenant, each.namespace or None
            )
            named: dict[Kind, Sequence[str]] = {
                "users": each.users,
                "groups": each.groups,
                "tokens": each.tokens,
            }
            for kind, names in named.items():
                for name in names:
                    self._grants.setdefault((kind, name), []).append(grant)

    def of_token(self, name: str, tenant: str | None) -> tuple[Grant, ...]:
        """A token belongs to its tenant, whose admins choose its name, so no grant takes it further."""
        return tuple(each for each in self._granted("tokens", [name]) if each.tenant == tenant)

    def _caller(self, proof: Proof) -> Caller:
        return Caller(proof, (*self._granted("users", [proof.name]), *self._granted("groups", proof.groups)))

    def _granted(self, kind: Kind, names: Iterable[str]) -> list[Grant]:
        return [grant for name in names for grant in self._grants.get((kind, name), ())]


class PolicyFile:
    """The last good reading of the file."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self._version = self._version_now()
        try:
            self._policy = Policy(file)
        except (OSError, BadFile) as error:
            raise SetupError(f"The access file cannot be used: {error}") from None

    def current(self) -> Policy:
        return self._policy

    def read_if_changed(self) -> bool:
        """It blocks, and raises once for each wrong form of the file."""
        if (version := self._version_now()) == self._version:
            return False
        self._version = version
        self._policy = Policy(self.file)
        return True

    def _version_now(self) -> tuple[int, ...] | None:
        try:
            stat = self.file.stat() if self.file else None
        except OSError:
            return None
        return stat and (stat.st_ino, stat.st_ctime_ns, stat.st_size)
