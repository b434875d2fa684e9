"""`dev --flows`: keeps a folder deployed. A file with a mistake keeps its last good revision."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from threading import Event

from watchfiles import watch

from streams.agents.client import Client
from streams.agents.installation import Installation
from streams.cli.errors import BadUse
from streams.cli.options import Config
from streams.cli.printing import harmless
from streams.cli.validate import flow_files, load_paths
from streams.engine.records.events import Reply
from streams.engine.records.flows import Deploy
from streams.runtime.errors import TooLarge, Unavailable

logger = logging.getLogger(__name__)

LOOK_ANYWAY_MILLIS = 1000  # for a save before the watch began, or on a mount that sends no events


class Redeployer:
    def __init__(self, installation: Installation, folder: Path, config: Config) -> None:
        self.has_deployed = Event()
        self._client = Client(installation)
        self._folder = folder
        self._config = config
        self._seen: dict[Path, tuple[int, int]] = {}

    def run(self, stop: Event) -> None:
        with closing(self._client):
            self._deploy_changed(stop)
            self.has_deployed.set()
            for _ in watch(
                self._folder, stop_event=stop, rust_timeout=LOOK_ANYWAY_MILLIS, yield_on_timeout=True
            ):
                self._client.poll(0)  # others' replies, which would else pile up
                self._deploy_changed(stop)

    def _deploy_changed(self, stop: Event) -> None:
        for file in flow_files([self._folder]):
            try:
                status = file.stat()
                if self._seen.get(file) != (version := (status.st_mtime_ns, status.st_size)):
                    self._seen[file] = version
                    self._deploy(file, stop)
            except FileNotFoundError:
                continue  # an editor is replacing it
            except (BadUse, TooLarge) as error:
                logger.error("%s is not deployed: %s", file, harmless(str(error)))
            except Unavailable as error:
                logger.warning("%s will be tried again: %s", file, error)
                del self._seen[file]

    def _deploy(self, file: Path, stop: Event) -> None:
        flows = load_paths([file], self._config)
        wishes = [Deploy(namespace=flow.namespace, flow_id=flow.id, source=flow.source) for flow in flows]
        for flow, reply in zip(flows, self._replies(self._client.submit(wishes), stop), strict=False):
            if reply.verdict != "done":
                raise BadUse(reply.message)
            logger.info("Deployed %s.%s, revision %d, from %s", flow.namespace, flow.id, reply.revision, file)

    def _replies(self, futures: Sequence[Future[Reply]], stop: Event) -> list[Reply]:
        """None once the server stops, since nobody would answer."""
        while not all(future.done() for future in futures):
            if stop.is_set():
                return []
            self._client.poll(0.05)
        return [future.result() for future in futures]
