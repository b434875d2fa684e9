"""What a fence refuses. A flow has one if the configuration gives it one, or if its deployer's reach ends.

The reach is the namespaces in which the deployer was an author. Here a namespace includes its children.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

import msgspec

from streams.flow.properties import PropertyError

Fences = Mapping[str, Any]  # Rules as JSON, by TENANT or TENANT/NAMESPACE
Inherited = Literal["secrets", "kv", "files"]
Privilege = Literal[
    "java", "identity",
    "volumes", "privileged", "networkMode", "deviceRequests", "host", "config", "serviceAccount", "secrets",
]  # fmt: skip

INTERNAL = "headrace.internal."  # These types are steps of a flowable, which is checked itself.


class Fenced(PropertyError):
    """A flow has tried to cross its fence."""


class Rules(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """One entry of `fences`. Its defaults are the fence of a flow that has a reach and no entry."""

    namespaces: tuple[str, ...] = ()
    inherits: tuple[Inherited, ...] = ()
    types: tuple[str, ...] = ("*",)
    runners: tuple[Literal["Docker", "Kubernetes", "Process"], ...] = ("Docker", "Kubernetes")
    worker_groups: tuple[str, ...] = ("default",)
    allow: tuple[Privilege, ...] = ()


@dataclass(frozen=True, slots=True)
class Fence:
    """Each `check` raises Fenced."""

    namespace: str = ""
    own: tuple[str, ...] | None = None  # the namespaces that the flow may change; None is the whole tenant
    rules: Rules | None = None  # None for a flow that has no fence

    def owns(self, namespace: str) -> bool:
        return self.own is None or _is_within(namespace, self.own)

    @property
    def usable(self) -> tuple[str, ...] | None:
        """The namespaces that the flow may read, call, listen to and send events to. None is all."""
        if self.own is None or self.rules is None or "*" in self.rules.namespaces:
            return None
        return *self.own, *self.rules.namespaces

    def may_use(self, namespace: str) -> bool:
        return (usable := self.usable) is None or _is_within(namespace, usable)

    def keeps_within(self, reach: Sequence[str]) -> bool:
        return self.own is not None and all(_is_within(each, reach) for each in self.own)

    def is_below(self, namespace: str) -> bool:
        return self.namespace.startswith(f"{namespace}.")

    def allows(self, privilege: str) -> bool:
        return self.rules is None or privilege in self.rules.allow

    def check_change(self, namespace: str) -> None:
        if not self.owns(namespace):
            raise Fenced(
                f"the fence of {self.namespace} keeps it from managing {namespace or 'the whole tenant'}: "
                f"it may change only {', '.join(self.own or ())}"
            )

    def check_use(self, namespace: str) -> None:
        if not self.may_use(namespace):
            raise self._refusal(f"the namespace {namespace}" if namespace else "the tenant", "namespaces")

    def check_read(self, namespace: str, what: Inherited) -> None:
        if not self.is_below(namespace):
            self.check_use(namespace)
        elif self.rules and not (what in self.rules.inherits or self.may_use(namespace)):
            raise self._refusal(f"the {what} of {namespace}", "inherits")

    def check_secret(self, scope: str | None) -> None:
        """None is the tenant. `namespaces` opens no secrets."""
        if self.rules and not (self.owns(scope or "") or "secrets" in self.rules.inherits):
            raise self._refusal(f"the secrets of {scope or 'the tenant'}", "inherits")

    def check_type(self, *spellings: str) -> None:
        names = [each.partition("$")[0] for each in spellings]
        if self.rules and not (names[0].startswith(INTERNAL) or _any_matches(names, self.rules.types)):
            raise self._refusal(f"the type {names[0]}", "types")

    def check_runner(self, type_: str, purpose: str = "") -> None:
        if self.rules and (name := type_.rpartition(".")[2]) not in self.rules.runners:
            raise self._refusal(f"the {name} runner{purpose}", "runners")

    def check_worker_group(self, group: str) -> None:
        if self.rules and not _any_matches([group], self.rules.worker_groups):
            raise self._refusal(f"the worker group {group}", "workerGroups")

    def check_privilege(self, privilege: str) -> None:
        if not self.allows(privilege):
            raise self._refusal(f"`{privilege}`", "allow")

    def _refusal(self, what: str, setting: str) -> Fenced:
        return Fenced(
            f"the fence of {self.namespace} keeps it from {what}; an admin can change `{setting}` "
            "under `fences` in the configuration"
        )


NO_FENCE = Fence()


def fence_of(fences: Fences, tenant: str, namespace: str, reach: Sequence[str] | None) -> Fence:
    """The nearest entry applies, whole. The flow's own namespaces are those in both it and the reach."""
    scope = namespace
    while scope and f"{tenant}/{scope}" not in fences:
        scope = scope.rpartition(".")[0]
    entry = fences.get(f"{tenant}/{scope}" if scope else tenant)
    if entry is None and reach is None:
        return NO_FENCE
    own = None if reach is None else tuple(reach)
    if own is not None and not _is_within(namespace, own):
        own = (namespace,)  # So it is never empty, which no filter can say.
    if scope:
        is_inside = own is None or _is_within(scope, own)
        own = (scope,) if is_inside else tuple(each for each in own or () if _is_within(each, [scope]))
    return Fence(namespace, own, msgspec.convert(entry or {}, Rules))


def _is_within(namespace: str, parents: Iterable[str]) -> bool:
    return any(f"{namespace}.".startswith(f"{each}.") for each in parents)


def _any_matches(names: Iterable[str], patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
