"""Roles, the grants that give them, and the caller who has those."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

# Each role may do all that those before it may.
Role = Literal["viewer", "approver", "operator", "author", "admin"]
ROLES: Sequence[Role] = get_args(Role)

TENANT = r"[a-zA-Z0-9][a-zA-Z0-9_-]{0,99}"


class Grant(Struct, frozen=True, omit_defaults=True):
    """A role on every tenant, on one, or on one of its namespaces with their children."""

    role: Role
    tenant: str | None = None
    namespace: str | None = None


class Proof(Struct, frozen=True, omit_defaults=True):
    """How a caller came by their name, in a form that a session or a token keeps and that is checked again.

    It has a provider's `issuer`, a made `token`, or the `fingerprint` of a credential from the command line.
    """

    name: str
    issuer: str | None = None
    groups: tuple[str, ...] = ()
    token: tuple[str, str] | None = None  # its tenant and its digest
    fingerprint: str | None = None


class Scope(NamedTuple):
    """Where in one tenant a caller has a role: in all of it, or in these namespaces and their children."""

    is_whole: bool = False
    namespaces: frozenset[str] = frozenset()

    def covers(self, namespace: str | None) -> bool:
        """None stands for the whole tenant."""
        while namespace and not self.is_whole:
            if namespace in self.namespaces:
                return True
            namespace = namespace.rpartition(".")[0]
        return self.is_whole


WHOLE = Scope(is_whole=True)
NOWHERE = Scope()


@dataclass(frozen=True)
class Caller:
    """On an open server nobody has a proof, and so nobody has a name."""

    proof: Proof | None
    grants: tuple[Grant, ...]
    expires: datetime | None = None  # when a made token does

    @property
    def name(self) -> str | None:
        """It is recorded on what they start, deploy and approve."""
        return self.proof.name if self.proof else None

    @property
    def groups(self) -> tuple[str, ...]:
        return self.proof.groups if self.proof else ()

    def scope(self, role: Role, tenant: str | None) -> Scope:
        """With no tenant, only a grant on every tenant counts."""
        return self._scopes.get((role, None)) or self._scopes.get((role, tenant), NOWHERE)

    def may(self, role: Role, tenant: str | None, namespace: str | None = None) -> bool:
        return self.scope(role, tenant).covers(namespace)

    @cached_property
    def _scopes(self) -> dict[tuple[Role, str | None], Scope]:
        granted: dict[tuple[Role, str | None], list[str | None]] = {}
        for grant in self.grants:
            for role in ROLES[: ROLES.index(grant.role) + 1]:
                granted.setdefault((role, grant.tenant), []).append(grant.namespace)
        return {key: _scope_of(namespaces) for key, namespaces in granted.items()}


def _scope_of(namespaces: Sequence[str | None]) -> Scope:
    return Scope(False, frozenset(filter(None, namespaces))) if all(namespaces) else WHOLE
