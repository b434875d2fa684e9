"""What a script prints: log lines, and `::{...}::` lines that carry outputs. Memory stays bounded."""

import re
from collections import deque
from typing import Any, Literal

import msgspec

from streams.tasks.context import Context

MAX_VARS_BYTES = 8 * 2**20
MAX_LOG_LINES = 100_000
MAX_LOG_BYTES = 32 * 2**20
MAX_LOG_LINE_LENGTH = 16_000

_LAST_LINES = 10
_LAST_LINE_LENGTH = 500
_MASK = "******"
_DATA_LINE = re.compile(rb"^::(\{.*\})::\r?$", re.MULTILINE)


class _LogLine(msgspec.Struct):
    message: Any = ""
    level: Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR"] = "INFO"


class _Data(msgspec.Struct):
    outputs: dict[str, msgspec.Raw] | None = None
    logs: list[_LogLine] | None = None


class ScriptOutput:
    """Takes the chunks of each stream, which is known by the level at which it is logged."""

    def __init__(self, context: Context) -> None:
        self.vars_overflowed = False
        self._context = context
        self._unfinished: dict[str, bytearray] = {"INFO": bytearray(), "ERROR": bytearray()}
        self._last_lines: deque[bytes] = deque(maxlen=_LAST_LINES)
        self._vars: dict[str, bytes] = {}
        self._vars_bytes = 0
        self._log_lines = 0
        self._log_bytes = 0
        self._is_logging = True

    def feed(self, level: str, chunk: bytes) -> None:
        """An empty chunk ends the stream."""
        unfinished = self._unfinished[level]
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline or (unfinished and not chunk):
            self._take_lines(level, bytes(unfinished + whole))
            unfinished.clear()
        if len(unfinished) <= MAX_VARS_BYTES:
            unfinished += rest
        elif unfinished.startswith(b"::{"):
            self.vars_overflowed = True

    def vars(self) -> dict[str, Any]:
        return {name: msgspec.json.decode(value) for name, value in self._vars.items()}

    def last_lines(self) -> list[str]:
        return [self._shorten(_text(line), _LAST_LINE_LENGTH) for line in self._last_lines]

    def _take_lines(self, level: str, lines: bytes) -> None:
        start = 0
        for data in _DATA_LINE.finditer(lines) if b"::{" in lines else ():
            if data.start() > start:
                self._take_text(level, lines[start : data.start() - 1])
            self._take_data(data[1])
            start = data.end() + 1
        if start <= len(lines):
            self._take_text(level, lines[start:])

    def _take_text(self, level: str, lines: bytes) -> None:
        # Once the log is full nothing is done line by line, so a flood costs little more than reading it.
        self._last_lines.extend(lines.rsplit(b"\n", _LAST_LINES)[-_LAST_LINES:])
        if self._is_logging:
            for line in (lines + b"\n").splitlines():
                self._log(level, _text(line))

    def _take_data(self, json: bytes) -> None:
        try:
            data = msgspec.json.decode(json.decode(errors="replace"), type=_Data)
            for value in (data.outputs or {}).values():
                msgspec.json.decode(value)
        except (msgspec.DecodeError, RecursionError) as error:
            self._log("WARN", f"a ::{{...}}:: line is passed over: {error}")
            return
        for line in data.logs or ():
            self._log(line.level, str(line.message))
        for name, value in (data.outputs or {}).items():
            old = self._vars.get(name)
            self._vars_bytes += len(value) + (len(name) if old is None else -len(old))
            self.vars_overflowed |= self._vars_bytes > MAX_VARS_BYTES
            if not self.vars_overflowed:
                self._vars[name] = bytes(value)

    def _log(self, level: str, message: str) -> None:
        if not self._is_logging:
            return
        message = self._shorten(message, MAX_LOG_LINE_LENGTH)
        self._log_lines += 1
        self._log_bytes += len(message.encode())
        if self._log_lines > MAX_LOG_LINES or self._log_bytes > MAX_LOG_BYTES:
            self._is_logging = False
            limits = f"{MAX_LOG_LINES:,} lines or {MAX_LOG_BYTES >> 20} MiB"
            level, message = "WARN", f"the script's log passed the limit of {limits}; the rest is dropped"
        self._context.log(level, message)

    def _shorten(self, line: str, length: int) -> str:
        if len(line) <= length:
            return line
        # Masked before the cut, after which half of a secret would not be recognised.
        for secret in sorted(self._context.secrets_used, key=len, reverse=True):
            line = line.replace(secret, _MASK)
        return line if len(line) <= length else f"{line[:length]}... (cut short)"


def _text(line: bytes) -> str:
    return line.removesuffix(b"\r").decode(errors="replace")
