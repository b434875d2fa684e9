"""Runs one plugin without an engine, for its author's tests."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streams.storage import Files, Keyring, KeyValues, Secrets
from streams.tasks.base_context import Identity, Services
from streams.tasks.context import Context
from streams.tasks.controls import Controls
from streams.tasks.deployments import Deployments
from streams.tasks.history import History
from streams.tasks.metrics import Metric
from streams.tasks.run import Outcome, run_task


class PluginRunner:
    """Set its attributes before a run, and read `logs` and `metrics` after it. Runs share one storage."""

    def __init__(self, folder: Path) -> None:
        files = Files(folder / "storage")
        self._environ: dict[str, str] = {}
        cipher = Keyring([Keyring.generate_key()])
        self.services = Services(files, KeyValues(files), Secrets({}), folder / "work", True, cipher=cipher)
        self.identity = Identity("main", "tests", "flow", "execution", "task", "run", 0, "run-0")
        self.variables: dict[str, Any] = {"flow": {"id": "flow", "namespace": "tests"}}
        self.directory: str | None = None  # the name of a working directory that the runs share
        self.history: History | None = None
        self.deployments: Deployments | None = None
        self.controls: Controls | None = None
        self.note: dict[str, Any] | None = None  # A run keeps it only if it is let go.
        self.logs: list[tuple[str, str]] = []
        self.metrics: list[Metric] = []
        self._logged: set[tuple[str, int]] = set()

    def leave_note(self, note: dict[str, Any], lasts: bool) -> None:
        self.note = note

    def log_once(self, stream: str, number: int, level: str, message: str) -> None:
        if (stream, number) not in self._logged:
            self._logged.add((stream, number))
            self.logs.append((level, message))

    def set_secret(self, key: str, value: str) -> None:
        self._environ[f"SECRET_{key.upper()}"] = base64.b64encode(value.encode()).decode()
        self.services = self.services._replace(secrets=Secrets(self._environ, None))

    def context(self) -> Context:
        """Makes a context. Pass it to `run` to be able to cancel that run.

        After `cancel(let_go=True)`, the next run is another delivery of the same attempt.
        """
        return Context(
            self.services,
            self.identity,
            self.variables,
            lambda *line: self.logs.append(line),
            self.directory,
            self,
        )

    def run(
        self,
        type_: str,
        properties: Mapping[str, Any] | None = None,
        context: Context | None = None,
        /,
        **more: Any,
    ) -> Outcome:
        """Properties are written as in a flow. A keyword may end in `_`, as `from_` must."""
        written = {**(properties or {}), **{name.rstrip("_"): value for name, value in more.items()}}
        context = context or self.context()
        try:
            return run_task(type_, written, context)
        finally:
            self.metrics += context.metrics or ()
            context.close()
            if not context.is_let_go:
                self.note, self._logged = None, set()

    def outputs(self, type_: str, properties: Mapping[str, Any] | None = None, /, **more: Any) -> Any:
        """Returns the outputs of a run that must succeed."""
        outcome = self.run(type_, properties, **more)
        if outcome.state != "SUCCESS":
            raise AssertionError(f"{type_} ended {outcome.state}: {outcome.error}")
        return outcome.outputs

    def error(self, type_: str, properties: Mapping[str, Any] | None = None, /, **more: Any) -> str:
        """Returns the error of a run that must fail."""
        outcome = self.run(type_, properties, **more)
        if outcome.state != "FAILED":
            raise AssertionError(f"{type_} ended {outcome.state}, with the outputs {outcome.outputs}")
        return outcome.error or ""

    def store(self, content: str | bytes, uri: str = "kestra:///given/file.txt") -> str:
        with self.services.files.create(self.identity.tenant, uri) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return uri

    def read_bytes(self, uri: str) -> bytes:
        with self.services.files.open(self.identity.tenant, uri) as file:
            return file.read()

    def read(self, uri: str) -> str:
        return self.read_bytes(uri).decode()

    def messages(self, level: str = "INFO") -> list[str]:
        return [message for each, message in self.logs if each == level]
