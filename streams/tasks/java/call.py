"""Runs one Java task, or one poll of a Java trigger, and answers its requests until it ends."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import msgspec

from streams import exact_json
from streams.flow.spec import PluginKind
from streams.pebble import TemplateError
from streams.storage import MissingFile
from streams.tasks.context import Context
from streams.tasks.errors import Cancelled, TaskError
from streams.tasks.files.folders import remove_tree
from streams.tasks.java.jvm import Jvm, Message, open_call
from streams.tasks.java.requests import Requests, without_encryption
from streams.tasks.java.triggers import TriggerRequests

CANCEL_SECONDS = 4.0  # The worker gives a task five.


class _End(msgspec.Struct, rename="camel"):
    outputs: dict[str, Any] | None = None
    state: str = "SUCCESS"
    error: str | None = None
    trace: str | None = None
    is_out_of_memory: bool = False


def run(context: Context, class_name: str, kind: PluginKind, properties: Mapping[str, Any]) -> Any:
    inbox = SimpleQueue[Message]()
    requests = (Requests if kind == "task" else TriggerRequests)(context, class_name)
    written = {**properties, "id": context.identity.task_id, "type": class_name}
    with (
        closing(requests),
        open_call(context, inbox) as (jvm, number),
        _lent_folder(context, jvm.folder / str(number)) as folder,
        context.on_cancel(lambda: inbox.put(Message("cancel"))),
    ):
        call = _Call(context, jvm, number, inbox, requests)
        start = {"type": class_name, "folder": str(folder), "variables": requests.identifiers}
        # As text, the properties are parsed exactly as Kestra parses them.
        jvm.send(number, start=start | {"properties": exact_json.encode(written).decode()})
        try:
            end = call.follow(is_endless=kind == "realtime trigger")
        finally:
            if not call.is_over:
                call.stop()
        if end.is_out_of_memory:
            jvm.retire()
    return _outputs(context, end)


class _Call:
    def __init__(
        self, context: Context, jvm: Jvm, number: int, inbox: SimpleQueue[Message], requests: Requests
    ) -> None:
        self.is_over = False
        self._context = context
        self._jvm = jvm
        self._number = number
        self._inbox = inbox
        self._requests = requests

    def follow(self, *, is_endless: bool) -> _End:
        while True:
            match self._next():
                case Message("end", body):
                    return _decoded(body, _End)  # type: ignore[no-any-return]
                case Message("lost"):
                    raise TaskError(str(self._jvm.ending))
                case Message("cancel"):
                    raise Cancelled
                case Message("retired") if is_endless:
                    return _End()  # It would keep the JVM for ever, so it starts again in the next one.
                case Message(name, body) if body:
                    self._answer(name, body)

    def stop(self) -> None:
        """The plugin may still make requests while it cleans up."""
        self._jvm.send(self._number, cancel=True)
        deadline = time.monotonic() + CANCEL_SECONDS
        while not self.is_over and (left := deadline - time.monotonic()) > 0:
            with suppress(Empty, Cancelled, TaskError, OSError):
                name, body = self._next(left)
                if body and not self.is_over:
                    self._answer(name, body)
        if not self.is_over:
            self._jvm.send(self._number, abandon=True)
            others = self._jvm.retire() - 1
            when = f"once its {others} other task(s) have ended" if others else "now"
            self._context.log("WARN", f"The plugin ignores the order to stop, so its JVM is stopped {when}")

    def _next(self, seconds: float | None = None) -> Message:
        message = self._inbox.get(timeout=seconds)
        self.is_over = message.name in ("end", "lost")
        return message

    def _answer(self, name: str, body: bytes) -> None:
        try:
            self._jvm.send(self._number, value=self._requests.answer(name, _decoded(body, dict[str, Any])))
        except BaseException as error:
            text = "the task was cancelled" if isinstance(error, Cancelled) else str(error)
            self._jvm.send(self._number, error=text, isMissing=isinstance(error, MissingFile))
            # A plugin may take the storage's fault for a missing value, or consume on after a failed commit.
            if name == "commit" or not isinstance(error, TaskError | TemplateError | ValueError):
                raise


def _decoded(body: bytes, kind: Any) -> Any:
    try:
        return exact_json.decode(body, type=kind)
    except ValueError as error:
        raise TaskError(f"the plugin gave a value that is not valid JSON: {error}") from None


@contextmanager
def _lent_folder(context: Context, folder: Path) -> Iterator[Path]:
    """The JVM sees only its own folder, so a WorkingDirectory's is moved there while the task runs."""
    shared = context.working_dir if context.shares_directory else None
    if shared:
        shared.rename(folder)
    try:
        yield folder
    finally:
        if shared and folder.exists():
            folder.rename(shared)
        remove_tree(folder)


def _outputs(context: Context, end: _End) -> dict[str, Any] | None:
    outputs: dict[str, Any] | None = without_encryption(end.outputs)
    if end.trace:
        context.log("TRACE", end.trace)
    if end.is_out_of_memory:
        raise TaskError(f"the JVM ran out of memory; give it more with --java-option=-Xmx2g ({end.error})")
    if end.error and "kestra.plugins.configurations" in end.error:
        raise TaskError(f"{end.error}\nIn Headrace, that list is `pluginConfigurations` in the --config file")
    if end.error is not None or end.state not in ("SUCCESS", "WARNING"):
        raise TaskError(end.error or f"the plugin ended the task as {end.state}", outputs)
    if end.state == "WARNING":
        context.warn()
    return outputs
