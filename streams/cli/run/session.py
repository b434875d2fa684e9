"""The engine that one run talks to."""

import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import click

from streams import exact_json
from streams.cli.errors import BadUse
from streams.cli.options.names import open_input_file
from streams.cli.run.events import AnyTopic, write_emitted
from streams.client.pools import trial_pools
from streams.client.requests import Client, new_execution_id
from streams.client.watcher import Watcher
from streams.engine.records.base import MAIN_TENANT
from streams.engine.records.commands import Start
from streams.engine.records.events import LogLine
from streams.engine.records.flows import Deploy
from streams.engine.records.rows import Execution
from streams.flow.masking import MASK
from streams.flow.model import Flow, Input, Kind
from streams.indexer.private_history import PrivateHistory
from streams.installation import Installation
from streams.pebble import TemplateError
from streams.runtime.memory import MemoryLog
from streams.runtime.topics import shipped_topics
from streams.server.local import LocalEngine
from streams.server.own_key import OwnKeyring
from streams.server.settings.engine import EngineSettings
from streams.storage import Location, input_uri
from streams.storage.uris import SCHEME
from streams.user_files.config import DATA_DIR_DEFAULT

LAST_LINES_SECONDS = 5


class RunWatcher(Watcher):
    """A client may lack the server's key or storage. Values that it cannot open are shown masked."""

    def lines(self, timeout: float = 0) -> list[LogLine]:
        lines = self._sealed_lines(timeout)
        for line in lines:
            line.message = self.reveal(line.message)
        return lines

    def last_lines(self) -> list[LogLine]:
        """Reads `task-log` to its present end, since that topic may lag behind the journal."""
        ends = self._installation.log.ends("task-log", self._log.positions)
        lines, deadline = self.lines(), time.monotonic() + LAST_LINES_SECONDS
        while any(self._log.positions[each] < ends[each] for each in ends) and time.monotonic() < deadline:
            lines += self.lines(0.05)
        return lines

    def reveal(self, text: str) -> str:
        try:
            return str(self._installation.vault(MAIN_TENANT).reveal(text))
        except TemplateError as error:
            return f"{MASK} ({error})"

    def json(self, execution_id: str) -> Any:
        try:
            return super().json(execution_id)
        except TemplateError:
            return exact_json.to_builtins(self.view(execution_id))


class Session:
    in_memory = False

    def __init__(self, installation: Installation, wants: Callable[[str], bool]) -> None:
        self.installation = installation
        self.client = Client(installation)
        self.watcher = RunWatcher(installation, wants)
        self._history = installation.history = PrivateHistory(installation.log)
        self._closing = ExitStack()
        for each in (installation, self.client, self.watcher, self._history):
            self._closing.callback(each.close)

    def wait(self, seconds: float) -> list[tuple[str, Execution | bytes]]:
        """Lets the engine work for up to `seconds`, and returns what the watcher has seen."""
        raise NotImplementedError

    def has_work(self) -> bool:
        """Whether leaving now would cut off other executions."""
        return False

    def possibly_stuck(self, execution_id: str) -> Iterable[str]:
        """Returns the executions from which to look for a wait that will not end by itself."""
        return [execution_id]

    def expect(self, execution_id: str) -> None:
        """Has the watcher keep this execution, and those that retry it."""

    def deploy(self, flows: Sequence[Flow]) -> None:
        commands = [Deploy(namespace=flow.namespace, flow_id=flow.id, source=flow.source) for flow in flows]
        for flow, reply in zip(flows, self.client.ask_all(commands), strict=True):
            if reply.verdict != "done":
                raise BadUse(f"{flow.namespace}.{flow.id} cannot be deployed: {reply.message}")

    def start(self, flow: Flow, given: Mapping[str, str], priority: int | None = None) -> str:
        execution_id = new_execution_id()
        self.expect(execution_id)
        inputs = self.pack((flow.namespace, flow.id, execution_id), flow.inputs, given)
        start = Start(
            execution_id=execution_id,
            namespace=flow.namespace,
            flow_id=flow.id,
            inputs=inputs,
            priority=priority,
        )
        reply = self.client.ask(start)
        if reply.verdict != "done":
            raise BadUse(self.watcher.reveal(reply.message))
        return execution_id

    def pack(
        self, execution: tuple[str, str, str], declared: Sequence[Input], given: Mapping[str, str]
    ) -> Any:
        """Returns the inputs as they go on a topic. A FILE's path is uploaded."""
        values = dict(given)
        for each in declared:
            if each.type == "FILE" and (text := given.get(each.id)) and not text.startswith(SCHEME):
                values[each.id] = self._upload(execution, each.id, Path(text))
        try:
            return self.installation.pack_inputs(MAIN_TENANT, execution, declared, values)
        except TemplateError as error:
            raise BadUse(str(error)) from None

    def close(self) -> None:
        self._closing.close()

    def _upload(self, execution: tuple[str, str, str], input_id: str, path: Path) -> str:
        source = open_input_file(input_id, path)
        uri = input_uri(*execution, input_id, path.name)
        with source, self.installation.services.files.create(MAIN_TENANT, uri) as target:
            shutil.copyfileobj(source, target)
        return uri


class MemorySession(Session):
    """A run in memory. Every execution in it comes from the run, and ends with the process."""

    in_memory = True

    def __init__(
        self, engine: EngineSettings, storage: Location, scratch: Path, emitted: TextIO | None
    ) -> None:
        log = MemoryLog(shipped_topics())
        settings = engine.on_own_topics().for_rules(in_memory=True, schedules=False)
        if not engine.encryption_key:
            settings = replace(settings, cipher=OwnKeyring(DATA_DIR_DEFAULT))
        super().__init__(engine.installation(log, settings, storage, scratch), lambda _: True)
        self.installation.services.files.refuse_kestra_files()
        self._keeps_emitted = emitted is not None
        if emitted:
            log.outside = AnyTopic()
            self._closing.callback(write_emitted, log.outside, emitted)
        self._local = LocalEngine(self.installation, log, engine.slots, all_groups=True)
        self._closing.callback(self._local.close)
        self._history.spool()
        self._is_busy = True
        self._open: dict[str, Execution] = {}
        self.client.pump = self._turn

    def deploy(self, flows: Sequence[Flow]) -> None:
        super().deploy(flows)
        for pool in trial_pools(flows):
            self.client.ask(pool)
            click.echo(f"In this run the pool `{pool.name}` has a limit of {pool.limit}.", err=True)
        kinds = {line[-1].kind for flow in flows[:1] for line in flow.lineages.values()}
        if Kind.EMIT in kinds and not self._keeps_emitted:
            click.echo(
                "This run has no Kafka, so an Emit will fail. Give --emitted FILE, or --kafka.", err=True
            )

    def wait(self, seconds: float) -> list[tuple[str, Execution | bytes]]:
        self._turn(seconds if self._open else 0)
        changes = self.watcher.poll(0)
        for execution_id, change in changes:
            if isinstance(change, Execution):
                self._open[execution_id] = change
                if change.is_over:
                    del self._open[execution_id]
        return changes

    def has_work(self) -> bool:
        return self._is_busy or bool(self._open) or bool(self._local.worker.running)

    def possibly_stuck(self, execution_id: str) -> Iterable[str]:
        return sorted(self._open, key=lambda each: not self._open[each].paused_runs)

    def _turn(self, seconds: float) -> None:
        self._is_busy = self._local.turn(seconds)
        self.client.poll(0)
        self._history.spool()
