"""What every part of one process shares: the log, its codec, the catalog's mirror, settings and storage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streams.engine.catalog import Catalog
from streams.engine.effects import Settings
from streams.engine.levels import FIRST_LEVEL, objection
from streams.engine.records import (
    audit,
    commands,
    cursors,
    events,
    flows,
    gates,
    holds,
    jobs,
    mailboxes,
    positions,
    reports,
    rows,
    unstarted,
)
from streams.engine.records.base import Message, Row
from streams.flow.model import Input
from streams.installation.mirror import Mirror
from streams.installation.vault import StorageVault
from streams.pebble import to_text
from streams.runtime.codec import Codec
from streams.runtime.log import Log
from streams.runtime.memory import MemoryLog
from streams.runtime.topics import shipped_topics
from streams.tasks import Services

if TYPE_CHECKING:
    from streams.history import History

RECORD_TYPES = {
    kind
    for module in (
        audit,
        commands,
        cursors,
        events,
        flows,
        gates,
        holds,
        jobs,
        mailboxes,
        positions,
        reports,
        rows,
        unstarted,
    )
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Message | Row)
}


class Installation:
    """`settings` are this process's own. Whatever decides a step should go by `shared_settings`."""

    def __init__(
        self, log: Log, settings: Settings, services: Services, catalog_type: type[Catalog] = Catalog
    ) -> None:
        self.log = log
        # A log that outlasts its process may hold an older release's records, until the catalog says not.
        self.settings = settings if isinstance(log, MemoryLog) else replace(settings, level=FIRST_LEVEL)
        self.services = services._replace(cipher=settings.cipher)
        self.codec = Codec(shipped_topics(), RECORD_TYPES, log.partitions, log.schemas)
        self.catalog = catalog_type(settings.plugin_defaults)
        self.catalog.own_fences = {} if self.settings.level == FIRST_LEVEL else settings.fences
        self.mirror = Mirror(log, self.codec, self.catalog, self.settings)
        self.history: Callable[[], History] | None = None  # Tasks use it, if this process has one.
        self.faults: dict[str, str] = {}  # what is wrong with this process's storage, key or database

    def shared_settings(self, as_of: int | None = None) -> Settings:
        """Returns the settings as of that catalog offset, or else the latest that the mirror has."""
        return self.catalog.settings(as_of) or self.settings

    @property
    def plugin_defaults(self) -> Sequence[Mapping[str, Any]]:
        return self.shared_settings().plugin_defaults

    def objection(self, request: Message) -> str | None:
        """Why a replica of an older release must not be sent the request."""
        settings = self.shared_settings()
        return objection(request, settings.level, settings.dialects)

    def vault(
        self, tenant: str, execution: tuple[str, str, str] | None = None, secrets: set[str] | None = None
    ) -> StorageVault:
        """Opens a tenant's values. To store any, it needs their execution's namespace, flow id and id."""
        return StorageVault(self.settings.cipher, tenant, self.services.files, execution, secrets)

    def pack_inputs(
        self,
        tenant: str,
        execution: tuple[str, str, str],
        declared: Sequence[Input],
        given: Mapping[str, Any],
        secrets_used: set[str] | None = None,
    ) -> Any:
        """Makes inputs fit for a topic, by encrypting secrets and putting large values in storage.

        `execution` is its namespace, flow id and id. Raises TemplateError if there is no key or no storage.
        """
        vault = self.vault(tenant, execution, secrets_used)
        secret_ids = {each.id for each in declared if each.type == "SECRET"}

        def protect(name: str, value: Any) -> Any:
            if name in secret_ids:
                return None if value is None else vault.encrypt_input(to_text(value))
            if isinstance(value, Mapping) and any(each.startswith(f"{name}.") for each in secret_ids):
                return {key: protect(f"{name}.{key}", each) for key, each in value.items()}
            return vault.seal(value)

        return vault.fit({name: protect(name, value) for name, value in given.items()})

    def close(self) -> None:
        self.mirror.close()
        self.log.close()
