"""The settings of a process that runs the engine, and the installation that they describe."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from streams.engine.effects import Settings
from streams.engine.records.base import MAIN_TENANT
from streams.installation import Installation
from streams.runtime.log import Log
from streams.storage import Files, Keyring, KeyValues, Location, Secrets
from streams.storage.secrets import open_store
from streams.tasks import Services
from streams.user_files.config import CONTAINER_ENGINES, Config, template_settings


@dataclass(frozen=True)
class EngineSettings:
    config: Config
    storage: Location | None
    secrets_dir: Path | None
    encryption_key: str | None
    keep_jobs: int
    keep_executions: int
    keep_markers: int
    lease: int
    deliveries: int
    running_limit: int | None
    ring_limit: int
    worker_group: str
    slots: int
    drain: int
    allow_process_fallback: bool
    container_engine: str
    allow_container: tuple[str, ...]
    lend_identity: tuple[str, ...]
    java_option: tuple[str, ...] = ()
    private_paths: tuple[Path, ...] = ()  # A flow's code must not see these.

    @property
    def has_secrets(self) -> bool:
        has_place = self.secrets_dir or self.config.secret_store
        return bool(has_place) or any(name.startswith("SECRET_") for name in os.environ)

    def for_rules(
        self, spare_keys: Sequence[str] = (), *, in_memory: bool = False, schedules: bool = True
    ) -> Settings:
        """Returns the settings that the rules go by. `spare_keys` encrypt if the user has given no key."""
        return Settings(
            cipher=Keyring(self.encryption_key.split(",") if self.encryption_key else spare_keys),
            plugin_defaults=self.config.plugin_defaults,
            dialects=self.config.dialects,
            **template_settings(self.config),
            writable_topics=self.config.writable_topics,
            fences=self.config.fences,
            keep_jobs=self.keep_jobs,
            keep_executions=self.keep_executions,
            keep_markers=self.keep_markers,
            lease=None if in_memory else self.lease,
            deliveries=self.deliveries,
            running_limit=self.running_limit or 0,
            ring_limit=self.ring_limit,
            schedules=schedules,
        )

    def on_own_topics(self) -> "EngineSettings":
        """Where no topic is anybody else's, flows may write to all unless the configuration names some."""
        topics = self.config.writable_topics or {MAIN_TENANT: ["*"]}
        return replace(self, config=structs.replace(self.config, writable_topics=topics))

    def storage_in(self, data_dir: Path) -> Location:
        return self.storage or data_dir / "storage"

    def installation(self, log: Log, settings: Settings, storage: Location, data_dir: Path) -> Installation:
        private = (*self.private_paths, data_dir)
        made = services(storage, self.secrets_dir, data_dir / "work", private, self.config.secret_store)
        made = made._replace(
            allow_process_fallback=self.allow_process_fallback,
            container_engines=CONTAINER_ENGINES[self.container_engine],
            container_privileges=self.allow_container,
            identity_borrowers=self.lend_identity,
            java_options=self.java_option,
            plugin_configurations=self.config.plugin_configurations,
            pods=self.config.pods,
        )
        return Installation(log, settings, made)


def services(
    storage: Location,
    secrets_dir: Path | None,
    work_root: Path,
    private_paths: Sequence[Path] = (),
    secret_store: Mapping[str, Any] | None = None,
) -> Services:
    files, store = Files(storage), open_store(secret_store) if secret_store else None
    private = (*private_paths, *(each for each in (storage, secrets_dir) if isinstance(each, Path)))
    private += tuple(store.private_paths if store else ())
    secrets = Secrets(os.environ, secrets_dir, store)
    return Services(files, KeyValues(files), secrets, work_root, False, private_paths=private)
