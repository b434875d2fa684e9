"""The audit entry of a request. Its agent commits that with whatever the request changes."""

from collections.abc import Sequence

from streams.engine.context import RuleContext
from streams.engine.effects import Effect
from streams.engine.records import commands, flows, gates, holds, mailboxes, positions
from streams.engine.records.audit import AuditEntry, Outcome
from streams.engine.records.base import Message
from streams.engine.records.events import Reply
from streams.engine.records.rows import Execution
from streams.engine.records.unstarted import HEAD
from streams.flow.spec import camel_case

DETAIL_CHARACTERS_MAX = 1000

# Each request that is recorded, with the fields that may be shown.
_DETAILS: dict[type, str] = {
    commands.Start: "revision",
    commands.Kill: "cascade",
    commands.Pause: "",
    commands.Resume: "task_run_id",
    commands.Restart: "",
    commands.Replay: "new_id task_run_id revision",
    commands.Migrate: "revision",
    commands.ChangeTaskState: "task_run_id state",
    commands.ChangeState: "state",
    commands.Unqueue: "state",
    commands.ForceRun: "",
    commands.SetLabels: "",
    commands.Delete: "",
    flows.Deploy: "",
    flows.DeleteFlow: "",
    flows.SteerTrigger: "trigger_id disabled unlock pause_backfill drop_backfill last_date",
    flows.SetSkip: "key skipped",
    positions.SteerPositions: "trigger_id cancel",
    gates.SetPool: "name limit per",
    gates.DeletePool: "name",
    holds.AddHold: "reason drains everything",
    holds.RemoveHold: "everything",
    mailboxes.SendEvent: "name",
    mailboxes.ClearMailbox: "name",
}
_OF_EVERY_DAY = (commands.Start, mailboxes.SendEvent)  # Only one that names its sender is recorded.


def entries_for(context: RuleContext, command: Message, effects: Sequence[Effect]) -> list[AuditEntry]:
    if (names := _DETAILS.get(type(command))) is None or not _is_somebodys(command):
        return []
    request = getattr(command, "request", None)
    reply = next((each for each in effects if type(each) is Reply and each.request == request), None)
    values = ((name, getattr(command, name)) for name in names.split())
    details = {camel_case(name): _text(value) for name, value in values if value is not None}
    if isinstance(command, commands.Replay) and command.inputs is not None:
        details["inputs"] = "changed"
    entry = AuditEntry(
        at=context.now,
        tenant=None if getattr(command, "everything", False) else getattr(command, "tenant", None),
        actor=getattr(command, "actor", None),
        action=type(command).__name__,
        outcome=_outcome(reply, effects),
        namespace=getattr(command, "namespace", None),
        flow_id=getattr(command, "flow_id", None),
        details=details | ({"revision": str(reply.revision)} if reply and reply.revision else {}),
    )
    if isinstance(command, commands.Command):
        entry.execution_id = command.execution_id
        head = context.rows.get(command.key, HEAD)
        if isinstance(head, Execution) and head.tenant == entry.tenant:
            entry.namespace, entry.flow_id = head.namespace, head.flow_id
    if webhook := _webhook_of(command):  # Its caller has no name. The start's actor is the flow's deployer.
        entry.actor, entry.details["webhook"] = None, webhook
    return [entry]


def _webhook_of(command: Message) -> str | None:
    trigger = command.trigger if isinstance(command, commands.Start) else None
    return trigger.id if trigger and trigger.type.endswith(".Webhook") else None


def _is_somebodys(command: Message) -> bool:
    """The engine's own commands have no `request`, and an actor only where a start inherits one."""
    if isinstance(command, commands.Start) and (command.trigger or command.parent_id):
        # A caller awaits the reply for a webhook, a tool or a replay, and a replay has its own entry.
        return bool(command.request and not command.parent_id and (command.actor or _webhook_of(command)))
    if getattr(command, "dry_run", False):
        return False
    is_asked = getattr(command, "request", None) and not isinstance(command, _OF_EVERY_DAY)
    return bool(getattr(command, "actor", None) or is_asked)


def _outcome(reply: Reply | None, effects: Sequence[Effect]) -> Outcome:
    if reply is None:
        return "ACCEPTED" if effects else "REFUSED"
    return "DONE" if reply.verdict == "done" else "REFUSED"


def _text(value: object) -> str:
    return (str(value).lower() if isinstance(value, bool) else str(value))[:DETAIL_CHARACTERS_MAX]
