"""Events for the tasks that wait for them, and executions by their deduplication keys."""

from typing import Any, Literal

from streams.api.errors import ApiError
from streams.api.executions.lookup import Execution, find
from streams.api.http import bodies
from streams.api.http.route_call import IDEMPOTENCY_HEADER, Call
from streams.api.http.routing import JSON, Routes, header
from streams.engine.records import mailboxes
from streams.engine.records.base import Part
from streams.engine.records.commands import Days, Key
from streams.engine.records.flows import FindKey
from streams.engine.times import iso_date
from streams.flow.model import EVENT_DAYS
from streams.flow.vault import quoted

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
    text = bodies.text(await bodies.read(call.request), call.request.headers.get("content-type"))
    if (body := bodies.json_or_none(text)) is None and text.strip() not in ("", "null"):
        raise ApiError(422, "An event's body must be JSON")
    command = mailboxes.SendEvent(
        namespace=namespace,
        name=name,
        event_key=business_key,
        body=quoted(body),
        event_id=event_id or call.request.headers.get(IDEMPOTENCY_HEADER),
        keep_days=keep_days,
    )
    reply: Any = call.accept(await call.ask(command))
    return Receipt(outcome=reply.message, execution_id=reply.execution_id)


@routes.on(f"GET {_MAILBOX}")
async def get_mailbox(call: Call, namespace: str, name: str, business_key: str) -> Mailbox:
    """Get the events that are kept for a name and a key, or the executions that wait for one."""
    status = await _status(
        call, mailboxes.DescribeMailbox(namespace=namespace, name=name, event_key=business_key)
    )
    return Mailbox(
        kept=status.kept, events=_shown(status.events), waiting=status.waiting, execution_ids=status.waiters
    )


@routes.on("GET /events/{namespace}/expired")
async def list_expired_events(call: Call, namespace: str, after: str = "") -> ExpiredEvents:
    """List the events that expired unclaimed, oldest first. Give a page's `next` as `after` for more."""
    status = await _status(call, mailboxes.ListExpired(namespace=namespace, after=after))
    return ExpiredEvents(results=_shown(status.events), next=status.after)


@routes.on("GET /executions/by-key/{namespace}/{flow_id}/{business_key}")
async def get_by_key(call: Call, namespace: str, flow_id: str, business_key: str) -> Execution:
    """Get the execution that has a deduplication key."""
    reply = call.accept(
        await call.ask(FindKey(namespace=namespace, flow_id=flow_id, deduplication_key=business_key))
    )
    return (await find(call, reply.execution_id or "")).execution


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
