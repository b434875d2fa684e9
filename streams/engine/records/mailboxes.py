"""Events, the mailboxes in which they meet their waits, and deduplication keys. The flow agent owns them.

TENANT:NAMESPACE:@NAME#DIGEST   the mailbox of one name and key
TENANT:NAMESPACE:@              the namespace's expired events
"""

from typing import Any

from msgspec import convert, field

from streams.engine.ids import digest_of_key
from streams.engine.records.base import MAIN_TENANT, Message, Part, Row
from streams.engine.records.commands import Command, Days, ExecutionId, Key
from streams.engine.records.gates import FlowCommand
from streams.engine.records.jobs import Name, Queue
from streams.flow.model import EVENT_DAYS


def mailbox_name(tenant: str, namespace: str, name: str, digest: str) -> str:
    return f"{tenant}:{namespace}:@{name}#{digest}"


def expired_of(name: str) -> str:
    """Returns the key under which the expired events of a mailbox's namespace are kept."""
    return name.partition("@")[0] + "@"


class Event(Part, kw_only=True):
    name: str
    key: str  # As it may be shown.
    body: Any = None
    event_id: str | None = None
    at: int
    expires: int
    place: int  # It orders the events of a mailbox.


class EventRequest(Message, kw_only=True):
    """With a `request`, the verdict goes to `reply`."""

    tenant: Name = MAIN_TENANT
    namespace: Name
    request: str | None = None
    actor: str | None = None


class MailboxRequest(EventRequest, kw_only=True):
    name: Name
    event_key: Key | int = field(name="key")
    digest: str | None = None  # The key's own, where `key` is only what may be shown of it.

    @property
    def key(self) -> str:
        digest = self.digest or digest_of_key(str(self.event_key))
        return mailbox_name(self.tenant, self.namespace, self.name, digest)


class SendEvent(MailboxRequest, kw_only=True):
    body: Any = None
    event_id: Key | int | None = None
    id_digest: str | None = None  # As `digest` is for the key.
    keep_days: Days = EVENT_DAYS


def rendered_event(tenant: str, rendered: dict[str, Any]) -> SendEvent:
    return convert(rendered | {"tenant": tenant}, SendEvent)


class DescribeMailbox(MailboxRequest, kw_only=True):
    pass


class ClearMailbox(MailboxRequest, kw_only=True):
    """Lets the kept events expire now. It sends itself again for as long as some are left."""

    before: int | None = None  # Events from this place on came after the request.


class ListExpired(EventRequest, kw_only=True):
    after: str = ""

    @property
    def key(self) -> str:
        return expired_of(mailbox_name(self.tenant, self.namespace, "", ""))


class MailboxStatus(Part, kw_only=True):
    """The lists hold only the first few."""

    kept: int = 0
    events: list[Event] = []
    waiting: int = 0
    waiters: list[str] = []
    after: str | None = None  # Where a list of expired events goes on.


class AwaitEvent(FlowCommand, kw_only=True):
    execution_id: ExecutionId
    claim: str  # It names the attempt that waits.
    path: str
    due: int | None = None


class StopAwaiting(FlowCommand, kw_only=True):
    execution_id: ExecutionId
    claim: str
    is_due: bool = False  # Its timer sent this, and not its executor.


class ReturnEvent(FlowCommand, kw_only=True):
    """The wait that was given this event had ended meanwhile."""

    event: Event


class ExpireEvent(FlowCommand, kw_only=True):
    place: int
    expires: int


class KeepExpired(FlowCommand, kw_only=True):
    event: Event


class ForgetRow(FlowCommand, kw_only=True):
    row: str
    expires: int


class EventVerdict(Command, kw_only=True):
    """Ends a wait: with its event or, if its time was up first, without one."""

    mailbox: str
    path: str
    claim: str | None = None  # A recorded verdict has none, since an edited flow numbers its runs anew.
    event: Event | None = None


class ClaimKey(FlowCommand, kw_only=True):
    """Takes a deduplication key for the execution, unless another has it."""

    execution_id: ExecutionId
    digest: str
    days: int
    is_awaited: bool = True


def claim_of(flow: str, execution_id: str, key: dict[str, Any]) -> ClaimKey:
    return ClaimKey(flow=flow, execution_id=execution_id, digest=key["digest"], days=key["days"])


class KeyVerdict(Command, kw_only=True):
    holder: str


class Mailbox(Row, kw_only=True):
    """One of its queues is always empty."""

    events: Queue = field(default_factory=Queue)
    waiters: Queue = field(default_factory=Queue)


class KeptEvent(Row, kw_only=True):
    event: Event


class Waiter(Row, kw_only=True):
    wait: AwaitEvent
    place: int


class Remembered(Row, kw_only=True):
    """An event's id, a deduplication key with its execution, or an expired event."""

    expires: int
    execution_id: str | None = None
    event: Event | None = None
