"""What the tests of one run share: their flows, settings and scratch folder, and what scripts may do."""

from dataclasses import dataclass
from pathlib import Path

from streams.engine.effects import Settings
from streams.storage import Files
from streams.tasks.pod_template import WorkerPods
from streams.testing.offline_catalog import OfflineCatalog


@dataclass(frozen=True)
class Harness:
    catalog: OfflineCatalog
    settings: Settings
    scratch: Path
    recorded: Files | None = None  # the storage of recorded executions, which is only read
    container_engines: tuple[str, ...] = ()
    container_privileges: tuple[str, ...] = ()
    allow_process_fallback: bool = False
    private_paths: tuple[Path, ...] = ()
    pods: WorkerPods | None = None
    plugin_configurations: tuple[object, ...] = ()
