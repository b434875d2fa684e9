"""All that a Java plugin can ask of its worker. Each request is a method, which uses the task's context."""

import base64
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import count
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple, TypeVar

from streams import pebble
from streams.flow.masking import revealing_parts
from streams.flow.properties import parse_instant
from streams.flow.vault import ENCRYPTED
from streams.storage import KvEntry, MissingFile, ValueType
from streams.storage.uris import open_to_flows
from streams.tasks.context import Context
from streams.tasks.errors import Cancelled, TaskError
from streams.tasks.files.ion import is_binary_ion
from streams.tasks.files.lines import encode_line, read_lines
from streams.tasks.files.local import find_namespace_files
from streams.tasks.metrics import MetricType

OPEN_FILES_MAX = 200

_READ_BYTES_MAX = 2**20
_Method = TypeVar("_Method", bound=Callable[..., Any])
_NAMES: set[str] = set()


def request(method: _Method) -> _Method:
    """Lets the JVM call a method."""
    _NAMES.add(method.__name__)
    return method


class _OpenFile(NamedTuple):
    uri: str
    stream: BinaryIO
    closing: ExitStack


class Requests:
    def __init__(self, context: Context, class_name: str) -> None:
        who = context.identity
        # A job carries only the variables that the flow names, and a plugin's own templates name these.
        self.identifiers: dict[str, dict[str, Any]] = {
            "flow": {"tenantId": who.tenant, "namespace": who.namespace, "id": who.flow_id},
            "execution": {"id": who.execution_id},
            "task": {"id": who.task_id, "type": class_name},
            "taskrun": {"id": who.task_run_id, "attemptsCount": who.attempt},
        }
        if (value := context.loop_value) is not None:
            self.identifiers["taskrun"]["value"] = value
        self._context = context
        self._tenant = who.tenant
        self._files: dict[int, _OpenFile] = {}
        self._file_numbers = count()

    def answer(self, name: str, arguments: Mapping[str, Any]) -> Any:
        if name not in _NAMES:
            raise TaskError(f"there is no request named {name}")
        return getattr(self, name)(**arguments)

    def close(self) -> None:
        """A file that the plugin has not finished writing never appears."""
        for file in self._files.values():
            with suppress(Cancelled), file.closing:
                raise Cancelled

    @request
    def render(self, template: str, extra: dict[str, Any]) -> Any:
        """It renders as the item of a list does, which is null if the template writes nothing."""
        return pebble.render_value([template], self._variables(extra), self._context.host)[0]

    @request
    def evaluate(self, template: str, extra: dict[str, Any]) -> Any:
        return pebble.evaluate(template, self._variables(extra), self._context.host)

    def _variables(self, extra: dict[str, Any]) -> Mapping[str, Any]:
        carried: Any = self._context.variables
        filled = {name: ChainMap(carried.get(name) or {}, own) for name, own in self.identifiers.items()}
        return ChainMap(extra, filled, carried)

    @request
    def keep_secret(self, text: str) -> None:
        self._context.secrets_used.update(revealing_parts(text) or {text})

    @request
    def log(self, level: str, message: str = "") -> None:
        self._context.log(level, message)

    @request
    def metric(self, type: MetricType, name: str, value: float, tags: dict[str, str] | None = None) -> None:
        self._context.metric(name, value, type, **tags or {})

    @request
    def open(self, uri: str) -> int:
        return self._hold(uri, self._context.open)

    @request
    def create(self, uri: str) -> int:
        return self._hold(open_to_flows(uri), self._context.create)

    def _hold(self, uri: str, opener: Callable[[str], Any]) -> int:
        if len(self._files) >= OPEN_FILES_MAX:
            raise TaskError(f"a task may have {OPEN_FILES_MAX} stored files open at once")
        closing, number = ExitStack(), next(self._file_numbers)
        self._files[number] = _OpenFile(uri, closing.enter_context(opener(uri)), closing)
        return number

    @request
    def turn_to_text(self, file: int) -> None:
        """Kestra 1.3 parses only text Ion, so a plugin that decodes a binary file gets its rows as lines."""
        held = self._files[file]
        if is_binary_ion(self._context, held.uri):
            copy = held.closing.enter_context(TemporaryFile(dir=self._context.scratch_dir))  # noqa: SIM115
            copy.writelines(map(encode_line, read_lines(self._context, held.uri)))
            copy.seek(0)
            self._files[file] = held._replace(stream=copy)

    @request
    def read(self, file: int, size: int) -> bytes:
        self._context.check_cancelled()
        return self._files[file].stream.read(min(abs(size), _READ_BYTES_MAX))

    @request
    def write(self, file: int, content: str) -> None:
        self._context.check_cancelled()
        self._files[file].stream.write(base64.b64decode(content))

    @request
    def close_file(self, file: int) -> str | None:
        if (held := self._files.pop(file, None)) is None:
            return None  # Java may close a stream twice.
        held.closing.close()
        return held.uri

    @request
    def stat(self, uri: str) -> dict[str, Any]:
        if (found := self._context.services.files.stat(self._tenant, open_to_flows(uri))) is None:
            raise MissingFile(uri)
        return {"size": found.size, "modified": found.modified}

    @request
    def delete(self, uri: str) -> bool:
        return self._context.services.files.delete(self._tenant, open_to_flows(uri))

    @request
    def namespace_files(self, namespace: str) -> list[str]:
        return list(find_namespace_files(self._context, namespace, ["**"]))

    @request
    def get_value(self, namespace: str, key: str) -> KvEntry | None:
        return self._context.key_values.get(self._tenant, namespace, key)

    @request
    def set_value(
        self,
        namespace: str,
        key: str,
        overwrite: bool,
        value: Any = None,
        type: ValueType | None = None,
        description: str | None = None,
        expires: str | None = None,
    ) -> None:
        ttl = parse_instant(expires) - datetime.now(UTC) if expires else None
        self._context.key_values.set(
            self._tenant,
            namespace,
            key,
            value,
            type=type,
            ttl=ttl,
            description=description,
            overwrite=overwrite,
        )

    @request
    def delete_value(self, namespace: str, key: str) -> bool:
        return self._context.key_values.delete(self._tenant, namespace, key)

    @request
    def keys(self, namespace: str) -> list[str]:
        return self._context.key_values.keys(self._tenant, namespace)


def without_encryption(value: Any) -> Any:
    """The bridge encrypts nothing. It notes the text as a secret, so that it is sealed like any other."""
    if isinstance(value, list):
        return [without_encryption(each) for each in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == ENCRYPTED:
        return value.get("value")
    return {key: without_encryption(each) for key, each in value.items()}
