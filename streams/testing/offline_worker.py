"""A worker that reaches nothing but what its test gives it."""

import binascii
from base64 import b64decode, b64encode
from collections import ChainMap
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from hashlib import blake2b
from typing import Any

from msgspec import DecodeError
from msgspec.structs import replace

from streams import exact_json
from streams.engine.catalog import Catalog
from streams.engine.effects import Settings
from streams.engine.executions.variables import server_variables
from streams.engine.questions import QUESTIONS
from streams.engine.questions.asking import Asked, Failure, log_line
from streams.engine.records.base import Message, flow_key
from streams.engine.records.jobs import EMIT, Job
from streams.engine.times import to_datetime
from streams.flow.masking import MASK
from streams.flow.model import Flow
from streams.flow.unquoted import resolved
from streams.flow.vault import Opened, Vault
from streams.installation import Installation
from streams.installation.vault import StorageVault
from streams.pebble import Host, TemplateError, render_value
from streams.runtime.memory import MemoryLog
from streams.runtime.topics import shipped_topics
from streams.storage import Files, KeyValues, Secrets, child_uri, execution_uri, namespace_file_uri
from streams.tasks import Context, Identity, Services, TaskError
from streams.tasks.host import WorkerHost
from streams.tasks.installed import find_plugin
from streams.testing.cases import FILE, Case
from streams.testing.harness import Harness
from streams.worker.job import RunningJob

# What a type adds to its templates' variables exists only while it really runs.
_PLACEHOLDERS = {"workingDir": "{{ workingDir }}", "outputDir": "{{ outputDir }}"}


class Unknown(Exception):
    """The run cannot go on without something that it has not been given."""


@dataclass
class Rendered:
    """A job's rendered properties. One that needs something unknown stays as it was written."""

    properties: dict[str, Any]
    error: str | None = None  # the error that would have failed the task


class OfflineWorker:
    """Writes only under the harness's `scratch`. Large values that it lacks are read from its `recorded`."""

    def __init__(
        self, case: Case, home: tuple[str, str], catalog: Catalog, settings: Settings, harness: Harness
    ) -> None:
        self.case = case
        self.settings = settings
        self.recorded = harness.recorded
        self._tenant, self._namespace = home
        self._catalog = catalog
        self._harness = harness
        self._file_count = 0

    @cached_property
    def services(self) -> Services:
        case, files = self.case, Files(self._harness.scratch / "storage")
        secrets = {f"SECRET_{key}": b64encode(text.encode()).decode() for key, text in case.secrets.items()}
        work, harness = self._harness.scratch / "work", self._harness
        services = Services(
            files,
            KeyValues(files),
            Secrets(secrets),
            work,
            harness.allow_process_fallback,
            harness.container_engines,
            private_paths=harness.private_paths,
            container_privileges=harness.container_privileges,
            pods=harness.pods,
            plugin_configurations=harness.plugin_configurations,
        )
        for name, value in (case.kv or {}).items():
            namespace, _, key = name.rpartition("/")
            services.key_values.set(self._tenant, namespace or self._namespace, key, value)
        for path, text in (case.files or {}).items():
            with files.create(self._tenant, namespace_file_uri(self._namespace, path)) as file:
                file.write(text.encode())
        return services

    def vault(self, execution: tuple[str, str, str] | None = None, secrets: set[str] | None = None) -> Vault:
        return _Vault(self, self._tenant, execution, secrets)

    def with_files(self, value: Any, execution: tuple[str, str, str], name: str = "file") -> Any:
        """Stores each `$file` in the value, and puts its URI in its place."""
        if isinstance(value, list):
            return [self.with_files(each, execution, name) for each in value]
        if not isinstance(value, dict):
            return value
        if value.keys() != {FILE}:
            return {key: self.with_files(each, execution, key) for key, each in value.items()}
        self._file_count += 1
        uri = child_uri(execution_uri(*execution), f"files/{self._file_count}/{name}")
        with self.services.files.create(self._tenant, uri) as file:
            file.write(str(value[FILE]).encode())
        return uri

    def answer(self, job: Job) -> Any:
        """Raises Failure if a template fails."""
        return QUESTIONS[job.question or ""](self._asked(job))

    def render(self, job: Job) -> Rendered:
        if job.plugin == EMIT:
            return self._emitted(job)
        asked, rendered = self._asked(job, guesses=True), Rendered({})
        variables = Opened(ChainMap(asked.variables, _PLACEHOLDERS), asked.vault)  # type: ignore[arg-type]
        for name, written in {**job.properties, "timeout": job.timeout}.items():
            if written is None:
                continue
            annotation, is_rendered_first = _declared(job, name)
            rendered.properties[name] = written = resolved(written, annotation)
            with asked.apart():
                try:
                    rendered.properties[name] = asked.vault.seal(render_value(written, variables, asked.host))
                except Unknown:
                    continue
                except TemplateError as error:
                    if not rendered.error and is_rendered_first and not _has_guessed(asked.host):
                        cause = f"the property `{name}` cannot be rendered: {error}"
                        rendered.error = log_line(asked.vault, cause)
        return rendered

    def run(self, job: Job) -> list[Message]:
        """Runs the task as a real worker would."""
        with closing(Installation(MemoryLog(shipped_topics()), self.settings, self.services)) as installation:
            ending = RunningJob(installation, "test", replace(job, followers=[]), lambda _: None).run()
            return [*ending.pages, ending.result]

    def _emitted(self, job: Job) -> Rendered:
        """A key or a value is given as JSON where it is that, and else as text."""
        vault = self.vault()
        record = vault.reveal(job.argument["record"])
        for name in (name for name in ("key", "value") if record[name] is not None):
            # An export has a stand-in, which is not Base64, for what was made from a secret.
            with suppress(binascii.Error, DecodeError):
                record[name] = text = b64decode(record[name], validate=True).decode(errors="replace")
                record[name] = exact_json.decode(text) if text[:1] in ("{", "[") else text
        return Rendered(
            {"topic": job.argument["topic"], **{name: vault.seal(each) for name, each in record.items()}}
        )

    def _asked(self, job: Job, *, guesses: bool = False) -> Asked:
        execution = job.namespace, job.flow_id, job.execution_id
        identity = Identity(
            job.tenant, *execution, job.task_id, job.task_run_id, job.attempt, job.key, job.dialect
        )
        context = Context(self.services, identity, {}, lambda *_: None)
        vault = self.vault(execution, context.secrets_used)
        copied = exact_json.decode(exact_json.encode([job.argument, job.variables]))
        try:
            variables = ChainMap(vault.unwrapped(copied[1]) or {}, server_variables(self.settings))
        except TemplateError as error:
            raise Failure(str(error)) from None
        flow, host = flow_of(job, self._catalog), _OfflineHost(context, self.case, job, guesses)
        task = flow.task(job.task_id)
        return Asked(job.tenant, flow, task, copied[0], variables, vault, host, self._catalog, job.catalog)


def flow_of(job: Job, catalog: Catalog) -> Flow:
    revision = catalog.revision(flow_key(job.tenant, job.namespace, job.flow_id), job.revision, job.catalog)
    if revision is None:
        raise Unknown(f"there is no revision {job.revision} of {job.namespace}.{job.flow_id}")
    return catalog.compile(revision)


def digest_of(job: Job, catalog: Catalog, settings: Settings) -> str:
    """Returns a digest of all that decides a question's answer, apart from the outside world."""
    flow, argument = flow_of(job, catalog), job.argument
    task, vault, host = flow.task(job.task_id), Vault(settings.cipher, job.tenant), Host(to_datetime(0), "")
    asked = Asked(job.tenant, flow, task, argument, {}, vault, host, catalog, job.catalog)
    declared = flow.inputs if job.question == "admit" else flow.outputs if job.question == "results" else ()
    causes = [
        QUESTIONS[job.question or ""].templates(asked),
        {**argument, "request": None} if isinstance(argument, dict) else argument,
        job.variables,
        [task.kind.name, list(task.cases), bool(task.tasks)],
        [[each.id, each.type, each.required] for each in declared],
    ]
    return blake2b(exact_json.encoder(enc_hook=dict, order="sorted")(causes), digest_size=8).hexdigest()


def _declared(job: Job, name: str) -> tuple[Any, bool]:
    """Returns the property's type, and whether the worker renders it before the task gets it."""
    try:
        parameters = list(find_plugin(job.plugin or "").parameters)
    except TaskError:
        return Any, True
    for parameter in parameters:
        parameters += parameter.members or ()
    found = ((each.property.annotation, each.rendered) for each in parameters if each.property_name == name)
    return next(found, (Any, name == "timeout"))


def _has_guessed(host: Host) -> bool:
    return isinstance(host, _OfflineHost) and host.has_guessed


class _OfflineHost(WorkerHost):
    """The functions that templates call. If it `guesses`, a secret that the test does not give is masked."""

    def __init__(self, context: Context, case: Case, job: Job, guesses: bool) -> None:
        super().__init__(context)
        self.has_guessed = False
        self._case = case
        self._guesses = guesses
        self._pure = Host(to_datetime(job.at), f"{job.execution_id}/{job.task_id}/{job.variables}")

    def now(self) -> datetime:
        return self._pure.now()

    def random_bytes(self, n: int) -> bytes:
        return self._pure.random_bytes(n)

    def random_port(self) -> int:
        return 49152 + int.from_bytes(self.random_bytes(2)) % 16384

    def secret(self, key: str, namespace: str | None) -> str:
        if key.upper() in map(str.upper, self._case.secrets):
            return super().secret(key, namespace)
        if not self._guesses:
            raise Unknown(f"reads the secret `{key}`, which is not among the `secrets`")
        self.has_guessed = True
        return MASK

    def kv(self, key: str, namespace: str | None) -> Any:
        try:
            return super().kv(key, namespace)
        except KeyError:
            if self._case.kv is None:
                raise Unknown(f"reads the key `{key}`, and there is no `kv`") from None
            raise

    def read(self, path: str, namespace: str | None, revision: int | None) -> str:
        self.file_size(path, namespace)
        return super().read(path, namespace, revision)

    def file_size(self, path: str, namespace: str | None) -> int | None:
        if (size := super().file_size(path, namespace)) is None and self._case.files is None:
            raise Unknown(f"reads the file `{path}`, and there are no `files`")
        return size

    def http(self, uri: str, *_: Any, **__: Any) -> Any:
        raise Unknown("calls `http()`, which cannot be done offline")


class _Vault(Vault):
    def __init__(
        self,
        worker: OfflineWorker,
        tenant: str,
        execution: tuple[str, str, str] | None,
        secrets: set[str] | None,
    ) -> None:
        super().__init__(worker.settings.cipher, tenant, secrets)
        self._worker = worker
        self._execution = execution

    def store(self, value: Any) -> str:
        return self._on(self._worker.services.files).store(value)

    def store_log(self, text: str) -> str:
        return self._on(self._worker.services.files).store_log(text)

    def load(self, reference: str) -> Any:
        for files in filter(None, (self._worker.services.files, self._worker.recorded)):
            try:
                return self._on(files).load(reference)
            except TemplateError:
                continue
        raise Unknown("reads a large value that is not in the storage")

    def _on(self, files: Files) -> StorageVault:
        return StorageVault(self._cipher, self._tenant, files, self._execution, self.secrets)
