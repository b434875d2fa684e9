"""The outside world, as a template on a worker sees it."""

import base64
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from streams import exact_json
from streams.flow.fence import Fenced
from streams.flow.masking import revealing_parts
from streams.flow.properties import PropertyError, convert
from streams.pebble import Host, TemplateError, Watch
from streams.pebble.formats.ion import BINARY_ION
from streams.storage import StorageError, namespace_file_uri
from streams.storage.uris import SCHEME
from streams.tasks.base_context import BaseContext
from streams.tasks.errors import TaskError
from streams.tasks.files.globs import MATCH_TIMEOUT_SECONDS
from streams.tasks.files.ion import ion_lines
from streams.tasks.files.rows import json_of, read_rows, write_rows
from streams.tasks.http.content import BadContent, text_of, with_charset
from streams.tasks.http.options import Options

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MAX_READ_BYTES = 16 * 2**20
LONG_RENDER_STEPS = 100_000  # This many steps can build a few MB.

_WAIT_SECONDS = 0.25
_NONCE_BYTES = 12
_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:")
_NAMESPACE_FILE = re.compile(r"nsfile://([^/]*)(.*)", re.DOTALL)


class WorkerHost(Host):
    def __init__(self, context: BaseContext) -> None:
        self.dialect = context.identity.dialect
        self._context = context
        self._tenant = context.identity.tenant
        self._namespace = context.identity.namespace

    def now(self) -> datetime:
        return datetime.now(UTC)

    def random_bytes(self, n: int) -> bytes:
        return os.urandom(n)

    def watch(self) -> Watch:
        return _Watch(self._context)

    def match_timeout(self) -> float:
        self._context.check_cancelled()
        return MATCH_TIMEOUT_SECONDS

    def secret(self, key: str, namespace: str | None) -> str:
        secrets, check = self._context.services.secrets, self._context.fence.check_secret
        with _as_template_error():
            secret = secrets.get(self._tenant, self._namespace, key, namespace, check)
        self._context.secrets_used.update(revealing_parts(secret))
        return secret

    def kv(self, key: str, namespace: str | None) -> Any:
        with _as_template_error():
            entry = self._context.key_values.get(self._tenant, namespace or self._namespace, key)
        if entry is None:
            raise KeyError(key)
        return entry.value

    def read(self, path: str, namespace: str | None, revision: int | None) -> str:
        if revision not in (None, 1):
            raise TemplateError(f"only the latest revision of {path} is kept; leave the revision out")
        with _as_template_error(), self._context.open(self._resolve(path, namespace)) as file:
            content = file.read(MAX_READ_BYTES + 1)
        if len(content) > MAX_READ_BYTES:
            raise TemplateError(
                f"{path} is over the {MAX_READ_BYTES >> 20} MiB that a template can read; pass on its URI"
            )
        if content.startswith(BINARY_ION):
            if self.dialect == "2.0":
                return base64.b64encode(content).decode()
            with _as_template_error():
                return "".join(f"{line}\n" for line in ion_lines(self._context, io.BytesIO(content), path))
        return _text(content, path, "save it as UTF-8, or pass on its URI")

    def read_rows(self, uri: str) -> Iterator[Any]:
        with _as_template_error():
            for row in read_rows(self._context, self._resolve(uri, None)):
                yield exact_json.decode(json_of(row))

    def write_rows(self, rows: list[Any]) -> str:
        with _as_template_error():
            return str(write_rows(self._context, rows)["uri"])

    def file_size(self, path: str, namespace: str | None) -> int | None:
        with _as_template_error():
            found = self._context.services.files.stat(self._tenant, self._resolve(path, namespace))
        return None if found is None else found.size

    def file_uri(self, path: str, namespace: str | None) -> str:
        uri = self._resolve(path, namespace)
        if self._context.named_files is not None:
            self._context.named_files.add(uri)
        return uri

    def _resolve(self, path: str, namespace: str | None) -> str:
        if named := _NAMESPACE_FILE.fullmatch(path):
            namespace, path = named[1] or namespace, named[2]
        elif path.startswith(SCHEME):
            return path
        elif _URI.match(path):
            raise TemplateError(f"cannot read {path}: give a kestra:// or nsfile:// URI, or a namespace file")
        with _as_template_error():
            return namespace_file_uri(namespace or self._namespace, path)

    def http(
        self,
        uri: str,
        method: str,
        query: Mapping[str, Any] | None,
        body: Any,
        content_type: str,
        headers: Mapping[str, Any] | None,
        options: Mapping[str, Any] | None,
        accept: str,
    ) -> Any:
        from streams.tasks.http.call import build_request, encode_body, exchange, read_value

        try:
            settings = convert(dict(options or {}), Options)
        except PropertyError as error:
            raise TemplateError(f"the options of http() are wrong: {error}") from None
        content = None if body is None else encode_body(body, content_type)
        defaults = {"Accept": accept, "Content-Type": with_charset(content_type, content, "utf-8")}
        with _as_template_error():
            request = build_request(
                method, uri, query or {}, {**defaults, **(headers or {})}, content=content
            )
            return exchange(self._context, request, settings, lambda response: read_value(response, settings))

    def subflow(self, call: Mapping[str, Any]) -> dict[str, Any]:
        if self._context.run_subflow is None:
            raise TemplateError("`subflow` needs a running engine")
        return self._context.run_subflow(call)

    def encrypt(self, key: str, text: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return base64.b64encode(nonce + _cipher(key).encrypt(nonce, text.encode(), None)).decode()

    def decrypt(self, key: str, text: str) -> str:
        from cryptography.exceptions import InvalidTag

        cipher = _cipher(key)
        try:
            sealed = base64.b64decode(text, validate=True)
            plain = cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            raise TemplateError("cannot decrypt: the text is damaged, or was made with another key") from None
        return _text(plain, "the decrypted value", "encrypt its base64 instead")

    def random_port(self) -> int:
        import socket

        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])

    def jq(self, program: str, json_text: str) -> list[Any]:
        from streams.tasks.confinement.jq import run_jq

        return run_jq(self._context, program, json_text)


class _Watch:
    """Makes a render take turns and obey a cancel, and limits how many long ones a flow has at once."""

    def __init__(self, context: BaseContext) -> None:
        self._context = context
        self._is_long = self._has_ended = False

    def step(self, spent: int) -> None:
        self._context.check_cancelled()
        if spent > LONG_RENDER_STEPS and not (self._is_long or self._has_ended):
            while not self._context.pace.share.long_renders.acquire(timeout=_WAIT_SECONDS):
                self._context.check_cancelled()
            self._is_long = True

    def end(self) -> None:
        self._has_ended = True
        if self._is_long:
            self._context.pace.share.long_renders.release()


@contextmanager
def _as_template_error() -> Iterator[None]:
    try:
        yield
    except (StorageError, TaskError, Fenced) as error:
        raise TemplateError(str(error)) from None


def _text(content: bytes, subject: str, way_out: str) -> str:
    try:
        return text_of(content, "utf-8")
    except BadContent as error:
        raise TemplateError(f"{subject} {error}; {way_out}") from None


def _cipher(key: str) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        return AESGCM(base64.b64decode(key, validate=True))
    except ValueError:
        raise TemplateError("the key must be the base64 of 16, 24 or 32 bytes") from None
