"""The JVMs of a process: one for each tenant, started by its first Java task and stopped when idle.

A plugin may run a flow's own code, so tenants never share one, and it is confined as a script is.

The worker writes lines of JSON: first `configure`, then each with the number of a `call` and one of `start`,
`value`, `error`, `cancel` and `abandon`. The JVM writes `NUMBER NAME JSON`: a request, whose answer the call
waits for, or the call's `end`. Only the call's own thread parses that JSON, so one task's bad value harms no
other.
"""

import atexit
import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, NamedTuple

from streams import exact_json
from streams.tasks.base_context import BaseContext
from streams.tasks.confinement.children import end_child, start_child
from streams.tasks.confinement.process import inherited_environment
from streams.tasks.confinement.sandbox import require_confinement, sandbox_of
from streams.tasks.errors import TaskError
from streams.tasks.files.folders import remove_tree
from streams.tasks.java.folder import class_path, plugin_folder
from streams.tasks.java.jdk import java_program

IDLE_SECONDS = 300.0
JVMS_PER_TENANT_MAX = 3  # With this many retired, the newest takes tasks again.

_LINE_BYTES_MAX = 65_000_000
_PRINTED_BYTES = 2000
_POLL_SECONDS = 0.05
_OUT_OF_MEMORY_STATUS = 3
_OPTIONS = (
    # Collecting a full heap stalls every task. Unlike the serial one, this collector gives up.
    *("-XX:+UseParallelGC", "-XX:GCTimeLimit=50", "-XX:GCHeapFreeLimit=10"),
    "-XX:MaxNewSize=64m",  # It would otherwise spend memory on garbage.
    "-Xms32m",  # The heap grows as needed, to Java's limit of a quarter of the memory.
    "-XX:-UsePerfData",
    "-Djdk.virtualThreadScheduler.parallelism=256",  # A virtual thread that computes gives way to no other.
    "-Duser.timezone=UTC",
)


class Message(NamedTuple):
    name: str  # a request's, or "end"; or from this side "cancel", "retired" or "lost"
    body: bytes = b""


class Jvm:
    def __init__(self, context: BaseContext) -> None:
        plugins = plugin_folder()
        if not plugins.runtime.exists():
            raise TaskError(f"{plugins.path} was filled by another release; run `headrace plugins install`")
        java = java_program("java")
        self.owner = _owner(context)
        self.folder = context.services.work_root.resolve() / f"java-{os.urandom(8).hex()}"
        self.is_retired = False
        self.ending: str | None = None  # why it has gone
        self._calls: dict[int, SimpleQueue[Message]] = {}
        self._numbers = count(1)
        self._outbox: SimpleQueue[bytes] = SimpleQueue()  # A JVM that does not read must not block a task.
        self._is_ready = threading.Event()
        self._printed = b""
        sandbox = sandbox_of(context, with_folders=False)._replace(own=(self.folder,))
        self.folder.mkdir(mode=0o700)
        (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
        command = [
            *("/bin/sh", "-c", 'exec "$@" >&2', "java", str(java), *_OPTIONS),
            *(f"-Djava.io.tmpdir={self.folder}", *context.services.java_options),
            *("-cp", class_path(plugins.runtime), "io.kestra.core.runners.Main", str(plugins.plugins)),
            *(f"/dev/fd/{their_input}", f"/dev/fd/{their_output}"),
        ]
        env = inherited_environment() | {"LC_ALL": "C.UTF-8"}  # Java's file names follow the locale.
        try:
            self.process = start_child(
                command, env, self.folder, (their_input, their_output), sandbox=sandbox
            )
        finally:
            os.close(their_input)
            os.close(their_output)
        self.send(0, configure=context.services.plugin_configurations)
        self._printing = _thread(self._keep_printed, self.process.stderr)
        _thread(self._write, os.fdopen(our_output, "wb"))
        self._reading = _thread(self._read, os.fdopen(our_input, "rb", 2**16))

    def send(self, number: int, **message: Any) -> None:
        self._outbox.put(exact_json.encode({"call": number, **message}) + b"\n")

    def retire(self) -> int:
        """Has it stop once its calls are over, which it returns the number of. Java cannot end a thread."""
        with _lock:
            self.is_retired = True
            for inbox in self._calls.values():
                inbox.put(Message("retired"))
            self._tidy()
            return len(self._calls)

    def stop(self) -> None:
        self._withdraw()
        self.process.kill()

    def _withdraw(self) -> None:
        with _lock, suppress(ValueError):
            _jvms.remove(self)

    def _enter(self, inbox: SimpleQueue[Message]) -> int:
        self._calls[number := next(self._numbers)] = inbox
        return number

    def _leave(self, number: int) -> None:
        with _lock:
            del self._calls[number]
            self._tidy()

    def _tidy(self) -> None:
        """The folder outlasts the calls, since it may hold a WorkingDirectory that one must take back."""
        if self.is_retired and not self._calls:
            self.stop()
        if self.ending and not self._calls:
            remove_tree(self.folder)

    def _await_start(self, context: BaseContext) -> None:
        while not self._is_ready.wait(_POLL_SECONDS):
            context.check_cancelled()

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(BrokenPipeError), pipe:
            while self.ending is None:
                try:
                    pipe.write(self._outbox.get(timeout=IDLE_SECONDS))
                    pipe.flush()
                except Empty:
                    with _lock:
                        if not self._calls:
                            self.stop()

    def _read(self, pipe: IO[bytes]) -> None:
        with suppress(ValueError), pipe:
            while (line := pipe.readline(_LINE_BYTES_MAX)).endswith(b"\n"):
                number, name, body = line.split(b" ", 2)
                if name == b"ready":
                    self._is_ready.set()
                elif name == b"crowded":
                    self.retire()
                elif inbox := self._calls.get(int(number)):
                    inbox.put(Message(name.decode(), body))
        self._bury()

    def _keep_printed(self, pipe: IO[bytes]) -> None:
        with suppress(OSError, ValueError):
            for line in iter(lambda: pipe.readline(_PRINTED_BYTES), b""):
                if not line.startswith(b"\t"):
                    self._printed = (self._printed + line)[-_PRINTED_BYTES:]

    def _bury(self) -> None:
        self._withdraw()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)  # It may be about to give its own status.
        self.process.kill()
        self._printing.join(1)
        end_child(self.process)
        with _lock:
            self.ending = self._describe_ending(self.process.returncode)
            for inbox in self._calls.values():
                inbox.put(Message("lost"))
            self._tidy()
        self._is_ready.set()
        self._outbox.put(b"")

    def _describe_ending(self, status: int) -> str:
        if not self._is_ready.is_set():  # Once tasks have run, what it has printed may hold their secrets.
            return f"the JVM did not start: {self._printed.decode(errors='replace').strip()}"
        causes = {_OUT_OF_MEMORY_STATUS: "ran out of memory", -9: "was killed, perhaps for lack of memory"}
        cause = causes.get(status) or (
            f"crashed with signal {-status}" if status < 0 else f"exited with {status}"
        )
        return f"the JVM {cause}, and its {len(self._calls)} running task(s) failed; the next gets a new one"


_lock = threading.RLock()
_jvms: list[Jvm] = []


@contextmanager
def open_call(context: BaseContext, inbox: SimpleQueue[Message]) -> Iterator[tuple[Jvm, int]]:
    """Gives the tenant's JVM, once its start is over, and the number whose messages reach `inbox`."""
    require_confinement(context, is_java=True)
    with _lock:
        own = [each for each in _jvms if each.owner == _owner(context)]
        if not own or (own[-1].is_retired and len(own) < JVMS_PER_TENANT_MAX):
            own.append(Jvm(context))
            _jvms.append(own[-1])
        number = (jvm := own[-1])._enter(inbox)
    try:
        jvm._await_start(context)
        yield jvm, number
    finally:
        jvm._leave(number)


def running_jvms() -> list[Jvm]:
    return list(_jvms)


@atexit.register
def stop_jvms() -> None:
    for jvm in running_jvms():
        jvm.stop()
        jvm._reading.join()


def _owner(context: BaseContext) -> tuple[Path, str]:
    return context.services.work_root, context.identity.tenant


def _thread(work: Callable[[Any], None], pipe: IO[bytes] | None) -> threading.Thread:
    (thread := threading.Thread(target=work, args=(pipe,), name="jvm", daemon=True)).start()
    return thread
