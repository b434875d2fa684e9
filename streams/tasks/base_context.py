"""The part of a task's context that needs no template: its identity, files and cancellation.

`Context` adds rendering. What a template can call, such as `http()` and jq, is built on this part alone.
"""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, BinaryIO, NamedTuple, TypeVar

from streams.flow.fence import NO_FENCE, Fence
from streams.flow.vault import Cipher, Vault
from streams.pebble import Dialect
from streams.storage import Files, Keyring, KeyValues, Secrets, task_run_uri
from streams.storage.file_authors import create_as
from streams.storage.uris import open_to_flows
from streams.tasks.errors import Cancelled, TaskError
from streams.tasks.fenced_files import check_author, check_file
from streams.tasks.files.folders import remove_tree
from streams.tasks.pace import Pace
from streams.tasks.pod_template import WorkerPods

_COPY_BYTES = 2**20

_T = TypeVar("_T")


class Services(NamedTuple):
    """What all tasks of a worker share."""

    files: Files
    key_values: KeyValues
    secrets: Secrets
    work_root: Path
    allow_process_fallback: bool
    container_engines: tuple[str, ...] = ()  # The first of these programs that answers is used.
    identity_borrowers: tuple[str, ...] = ()  # tenants whose tasks may act as the worker's user
    private_paths: tuple[Path, ...] = ()  # the engine's files and folders, which a flow's code cannot reach
    container_privileges: tuple[str, ...] = ()  # what a flow may ask of Docker beyond an isolated container
    pods: WorkerPods | None = None  # where flows may start pods as the worker
    java_options: tuple[str, ...] = ()  # for the JVMs that run Java plugins
    plugin_configurations: tuple[object, ...] = ()  # for those plugins, each with a `type` and `values`
    cipher: Cipher = Keyring([])
    installation_id: str | None = (
        None  # None where the engine dies with its worker, so nothing is redelivered
    )


class Identity(NamedTuple):
    tenant: str
    namespace: str
    flow_id: str
    execution_id: str
    task_id: str
    task_run_id: str
    attempt: int
    idempotency_key: str  # the same on every delivery of an attempt
    dialect: Dialect = "1.3"  # the flow's
    trace: str | None = None  # the execution's W3C `traceparent`


class BaseContext:
    def __init__(self, services: Services, identity: Identity, directory: str | None) -> None:
        self.services = services
        self.identity = identity
        self.fence = NO_FENCE
        self._unfenced = services
        self.secrets_used: set[str] = set()
        self.vault = Vault(services.cipher, identity.tenant, self.secrets_used)
        self.named_files: set[str] | None = None  # the URIs that the flow names, or None to trust any
        self.run_subflow: Callable[[Mapping[str, Any]], dict[str, Any]] | None = None  # A worker sets it.
        self.cancelled = False
        self.is_let_go = False  # The cancel is no kill: another delivery follows, and may attach to the work.
        self.pace = Pace((identity.tenant, identity.namespace, identity.flow_id))
        self.left_behind: list[threading.Thread] = []  # the threads that `wait_for` has abandoned
        self._directory = directory
        self._scratch_dir: Path | None = None
        self._cancel_lock = threading.Lock()
        self._on_cancel: list[Callable[[], object]] = []

    def set_fence(self, fence: Fence) -> None:
        """Puts the fence of the flow whose task or templates come next in the place of any other."""
        if fence == self.fence:
            return
        self.fence, shared = fence, self._unfenced
        files = shared.files.guarded(partial(check_file, fence))
        borrowers = shared.identity_borrowers if fence.allows("identity") else ()
        self.services = self.services._replace(
            files=files, key_values=KeyValues(files), identity_borrowers=borrowers
        )

    @property
    def key_values(self) -> KeyValues:
        return self.services.key_values.sealed_by(self.vault)

    def shorten(self, text: str, length: int) -> str:
        """Cuts text for a log or an error. It masks first, since half of a secret is not recognised."""
        if len(text) <= length:
            return text
        text = self.vault.mask(text)
        return text if len(text) <= length else f"{text[:length]}... (cut short)"

    @property
    def working_dir(self) -> Path:
        """The task's own folder, or the one that it shares with the other tasks of a WorkingDirectory."""
        folder = self.scratch_dir / "work" if self._directory is None else self._shared_dir(self._directory)
        if folder.is_symlink():
            raise TaskError("the working directory was replaced by a link")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    @property
    def shares_directory(self) -> bool:
        return self._directory is not None

    @property
    def folders(self) -> tuple[Path, ...]:
        """The folders that hold all of the task's local files."""
        return (self.scratch_dir, self.working_dir) if self.shares_directory else (self.scratch_dir,)

    @property
    def scratch_dir(self) -> Path:
        """A folder that no other task sees."""
        if self._scratch_dir is None:
            self._scratch_dir = self.services.work_root.resolve() / f"task-{os.urandom(8).hex()}"
            self._scratch_dir.mkdir(mode=0o700, parents=True)
        return self._scratch_dir

    def _shared_dir(self, name: str) -> Path:
        root = self.services.work_root.resolve()
        if root not in (folder := (root / name).resolve()).parents:
            raise TaskError(f"the shared directory {name!r} is not inside the worker's work root")
        return folder

    def open(self, uri: str) -> BinaryIO:
        """Reads a stored file of the task's tenant."""
        with ExitStack() as if_refused:
            file = if_refused.enter_context(self.open_untrusted(uri))
            # An author is noted before the file appears, so this must follow the opening.
            check_author(self.services.files, self.identity.tenant, self.fence, uri)
            if_refused.pop_all()
        return file

    def open_untrusted(self, uri: str) -> BinaryIO:
        """Reads a file only to hand it on, so its author does not matter."""
        return self.services.files.open(self.identity.tenant, open_to_flows(uri))

    def create(self, uri: str) -> AbstractContextManager[BinaryIO]:
        """Writes a stored file, which appears whole when the block ends."""
        return create_as(self.services.files, self.identity.tenant, uri, self.fence.own)

    def uri(self, path: str) -> str:
        """The URI of a file in the task run's folder of the storage."""
        who = self.identity
        return task_run_uri(who.namespace, who.flow_id, who.execution_id, who.task_id, who.task_run_id, path)

    def new_uri(self, extension: str = ".tmp") -> str:
        """A URI in the task run's folder that no file has yet."""
        if "/" in extension:
            raise TaskError(f"{extension!r} is not a file extension, such as .csv")
        dot = "." if extension and not extension.startswith(".") else ""
        return self.uri(f"{os.urandom(8).hex()}{dot}{extension}")

    def copy(self, source: IO[bytes], target: IO[bytes]) -> None:
        """Copies a stream of any size, unless the task is cancelled meanwhile."""
        while chunk := source.read(_COPY_BYTES):
            self.check_cancelled()
            target.write(chunk)

    def cancel(self, *, let_go: bool = False) -> None:
        with self._cancel_lock:
            self.is_let_go = let_go and (self.is_let_go or not self.cancelled)
            self.cancelled = True
            while self._on_cancel:
                self._on_cancel.pop()()

    def check_cancelled(self) -> None:
        """A long loop calls this on each pass. It is also where tasks that compute take turns."""
        if not self.cancelled:
            self.pace.take_turn()
        if self.cancelled:
            raise Cancelled

    @contextmanager
    def on_cancel(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Has the cancelling thread call `interrupt`, which must not block, if it comes during the block."""
        with self._cancel_lock:
            if self.cancelled:
                raise Cancelled
            self._on_cancel.append(interrupt)
        try:
            yield
        finally:
            with self._cancel_lock, suppress(ValueError):
                self._on_cancel.remove(interrupt)

    def sleep(self, seconds: float, until: threading.Event | None = None) -> None:
        """A cancel ends it at once, and so does `until`."""
        until = until or threading.Event()
        with self.on_cancel(until.set):
            until.wait(seconds)
        self.check_cancelled()

    def wait_for(self, blocking: Callable[[], _T]) -> _T:
        """Runs an uninterruptible call on a thread. A cancel abandons the thread, to end by itself."""
        endings: SimpleQueue[tuple[_T] | BaseException] = SimpleQueue()

        def call() -> None:
            try:
                endings.put((blocking(),))
            except BaseException as error:
                endings.put(error)

        with self.on_cancel(lambda: endings.put(Cancelled())):
            (thread := threading.Thread(target=call, daemon=True)).start()
            ending = endings.get()
        if self.cancelled:
            self.left_behind.append(thread)
        if not isinstance(ending, BaseException):
            return ending[0]
        try:
            raise ending
        finally:
            del ending  # Its traceback refers to this frame, and the cycle would keep the task's values.

    def close(self) -> None:
        self.run_subflow = None
        if self._scratch_dir is not None:
            remove_tree(self._scratch_dir)
            self._scratch_dir = None
