"""Events for the tasks that wait for them, and executions by their deduplication keys."""

import re
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

from streams.api.errors import ApiError
from streams.api.executions.lookup import Execution, find
from streams.api.http import bodies
from streams.api.http.route_call import IDEMPOTENCY_HEADER, Call
from streams.api.http.routing import JSON, Routes, header
from streams.engine.flows.remembering import UNKNOWN_KEY
from streams.engine.questions.about_events import KEY_CHARACTERS_MAX
from streams.engine.records import mailboxes
from streams.engine.records.base import Part
from streams.engine.records.commands import Days, Describe, Key
from streams.engine.records.events import Label
from streams.engine.records.flows import FindKey
from streams.engine.records.jobs import NAME_PATTERN
from streams.engine.records.rows import DEDUPLICATION_KEY
from streams.engine.times import iso_date
from streams.flow.model import EVENT_DAYS
from streams.flow.vault import VALUE_BYTES_MAX, quoted, size_of

routes = Routes()

_MAILBOX = "/events/{namespace}/{name}/{business_key}"
_ID = header(IDEMPOTENCY_HEADER, "It stands for `eventId`.")


class Receipt(Part, kw_only=True):
    outcome: Literal["DELIVERED", "KEPT", "REPEATED"]
    execution_id: str | None = None


class Event(Part, kw_only=True):
    name: str
    key: str
    event_id: str | None
    body: Any
    date: str
    expiry_date: str


class Mailbox(Part, kw_only=True):
    """The lists hold the first hundred."""

    kept: int
    events: list[Event]
    waiting: int
    execution_ids: list[str]


class Cleared(Part, kw_only=True):
    count: int


class ExpiredEvents(Part, kw_only=True):
    results: list[Event]
    next: str | None


@routes.on(f"POST {_MAILBOX}", status=202, takes=JSON, extras=(_ID,))
async def send_event(
    call: Call,
    namespace: str,
    name: str,
    business_key: str,
    event_id: Key | None = None,
    keep_days: Days = EVENT_DAYS,
) -> Receipt:
    """Send an event with any JSON as its body. It is kept if nothing waits for it yet."""
    _check(call, business_key, name)
    event_id = event_id or call.request.headers.get(IDEMPOTENCY_HEADER) or None
    if len(event_id or "") > KEY_CHARACTERS_MAX:
        raise ApiError(422, f"An event's id may have {KEY_CHARACTERS_MAX:,} characters")
    text = bodies.text(await bodies.read(call.request), call.request.headers.get("content-type"))
    if (body := bodies.json_or_none(text)) is None and text.strip() not in ("", "null"):
        raise ApiError(422, "An event's body must be JSON")
    if (size := size_of(body := quoted(body))) > VALUE_BYTES_MAX:
        raise ApiError(413, f"An event's body may take {VALUE_BYTES_MAX:,} bytes, and this has {size:,}")
    command = mailboxes.SendEvent(
        namespace=namespace,
        name=name,
        event_key=business_key,
        body=body,
        event_id=event_id,
        keep_days=keep_days,
    )
    reply: Any = call.accept(await call.ask(command))
    return Receipt(outcome=reply.message, execution_id=reply.execution_id)


@routes.on(f"GET {_MAILBOX}")
async def get_mailbox(call: Call, namespace: str, name: str, business_key: str) -> Mailbox:
    """Get the events that are kept for a name and a key, or the executions that wait for one."""
    _check(call, business_key, name)
    status = await _status(
        call, mailboxes.DescribeMailbox(namespace=namespace, name=name, event_key=business_key)
    )
    if not (call.sees_secrets or await _shows_key(call, status, business_key)):
        status = mailboxes.MailboxStatus()
    return Mailbox(
        kept=status.kept, events=_shown(status.events), waiting=status.waiting, execution_ids=status.waiters
    )


@routes.on(f"DELETE {_MAILBOX}", status=202)
async def clear_mailbox(call: Call, namespace: str, name: str, business_key: str) -> Cleared:
    """Let the events that are kept for a name and a key expire now. Waits are left alone."""
    _check(call, business_key, name)
    command = mailboxes.ClearMailbox(namespace=namespace, name=name, event_key=business_key)
    return Cleared(count=(await _status(call, command)).kept)


@routes.on("GET /events/{namespace}/expired")
async def list_expired_events(call: Call, namespace: str, after: str = "") -> ExpiredEvents:
    """List the events that expired unclaimed, oldest first. Give a page's `next` as `after` for more."""
    status = await _status(call, mailboxes.ListExpired(namespace=namespace, after=after))
    return ExpiredEvents(results=_shown(status.events), next=status.after)


@routes.on("GET /executions/by-key/{namespace}/{flow_id}/{business_key}")
async def get_by_key(call: Call, namespace: str, flow_id: str, business_key: str) -> Execution:
    """Get the execution that has a deduplication key."""
    _check(call, business_key)
    reply = call.accept(
        await call.ask(FindKey(namespace=namespace, flow_id=flow_id, deduplication_key=business_key))
    )
    execution = (await find(call, reply.execution_id or "")).execution
    if not (
        call.sees_secrets or Label(key=DEDUPLICATION_KEY, value=quoted(business_key)) in execution.labels
    ):
        raise ApiError(404, UNKNOWN_KEY)  # Else a read token could test guesses at a secret.
    return execution


def _check(call: Call, key: str, name: str | None = None) -> None:
    if name is not None and not re.match(NAME_PATTERN, name):
        raise ApiError(422, "An event's name has up to 150 letters, digits, `.`, `_` and `-`")
    if len(key) > KEY_CHARACTERS_MAX:
        raise ApiError(422, f"A key may have {KEY_CHARACTERS_MAX:,} characters, and this has {len(key):,}")
    try:
        unquote_to_bytes(call.request.scope["raw_path"]).decode()
    except UnicodeDecodeError:  # Two such keys would be read as the same.
        raise ApiError(422, "A key must be UTF-8") from None


async def _shows_key(call: Call, status: mailboxes.MailboxStatus, key: str) -> bool:
    """Whether a read token could see the key anyway. If not, it must not be able to test guesses at it."""
    shown: list[str | None] = [event.key for event in status.events]
    for waiter in status.waiters[:1]:
        shown += (wait.key for wait in (await call.ask(Describe(execution_id=waiter, why=True))).waits)
    return quoted(key) in shown


async def _status(call: Call, request: mailboxes.EventRequest) -> mailboxes.MailboxStatus:
    return call.accept(await call.ask(request)).mailbox or mailboxes.MailboxStatus()


def _shown(events: list[mailboxes.Event]) -> list[Event]:
    return [
        Event(
            name=each.name,
            key=each.key,
            event_id=each.event_id,
            body=each.body,
            date=iso_date(each.at),
            expiry_date=iso_date(each.expires),
        )
        for each in events
    ]
