"""A run's events: those given on its command line, those it waits for, and the records that it emits."""

import shlex
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TextIO

import click
import msgspec

from streams import exact_json
from streams.cli.errors import BadUse
from streams.cli.options.names import checked_name
from streams.engine.executions.actions.basic import WAITS_MAX
from streams.engine.questions.about_events import KEY_CHARACTERS_MAX, plain_key
from streams.engine.records.events import ExecutionView, Reply, Wait
from streams.engine.records.mailboxes import SendEvent
from streams.engine.times import iso_date
from streams.flow.vault import VALUE_BYTES_MAX, quoted, size_of
from streams.runtime.log import Record

LONG_WAIT_SECONDS = 60


def given_event(namespace: str, name: str, key: str, body: str) -> SendEvent:
    if not 0 < len(key) <= KEY_CHARACTERS_MAX:
        raise BadUse(f"An event's key has 1 to {KEY_CHARACTERS_MAX:,} characters.")
    return SendEvent(namespace=namespace, name=checked_name(name), event_key=key, body=event_body(body))


def event_body(text: str) -> Any:
    try:
        body = quoted(exact_json.decode(text)) if text.strip() else None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BadUse(f"An event's body must be JSON: {error}") from None
    if size_of(body) > VALUE_BYTES_MAX:
        raise BadUse(f"An event's body may take {VALUE_BYTES_MAX:,} bytes.")
    return body


class EventWait(NamedTuple):
    execution: ExecutionView
    wait: Wait

    @property
    def key(self) -> str:
        return plain_key(self.wait.key or "")

    def __str__(self) -> str:
        wait = self.wait
        deadline = f", until {iso_date(wait.until)}" if wait.until else ""
        return f"`{wait.task_id}` waits for the event `{wait.name}` with the key `{self.key}`{deadline}"

    def advice(self, *, in_memory: bool) -> str:
        address = shlex.join([self.wait.name or "", self.key])
        if in_memory:
            return f"To give it one, run with: --event {address} JSON"
        return f"To send it: headrace event send {self.execution.namespace} {address}"


def event_waits(replies: Sequence[Reply]) -> list[EventWait]:
    return [
        EventWait(reply.execution, wait)
        for reply in replies
        for wait in reply.waits
        if reply.execution and wait.kind == "event"
    ]


def need_an_event(replies: Sequence[Reply]) -> bool:
    """Whether nothing but an event can move any of these executions soon."""
    soon = 1000 * (time.time() + LONG_WAIT_SECONDS)
    return all(
        0 < len(reply.waits) < WAITS_MAX
        and all(wait.kind in ("event", "child") and (wait.until or soon) >= soon for wait in reply.waits)
        for reply in replies
    )


class AnyTopic(defaultdict[str, list[Record]]):
    """Stands in for the users' topics of a cluster."""

    def __init__(self) -> None:
        super().__init__(list)

    def __contains__(self, _topic: object) -> bool:
        return True


def write_emitted(topics: Mapping[str, Sequence[Record]], file: TextIO) -> None:
    def text(content: bytes | None) -> str | None:
        return None if content is None else content.decode(errors="backslashreplace")

    for topic, records in topics.items():
        for record in records:
            headers = {name: text(value) for name, value in record.headers}
            line = {"topic": topic, "key": text(record.key), "value": text(record.value), "headers": headers}
            click.echo(exact_json.encode(line).decode(), file)
