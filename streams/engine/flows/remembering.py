"""Rows that remove themselves, and the deduplication keys that are such rows."""

from streams.engine.context import RuleContext
from streams.engine.effects import Count, Effect, Refused, SetTimer
from streams.engine.ids import derived_id, digest_of_key
from streams.engine.records.events import Reply
from streams.engine.records.flows import FindKey
from streams.engine.records.mailboxes import ClaimKey, ForgetRow, KeyVerdict, Remembered

DAY_MS = 86_400_000
UNKNOWN_KEY = "No execution of the flow has that key, or its days are over"


def remember(context: RuleContext, owner: str, name: str, row: Remembered) -> SetTimer:
    context.rows.put(key := f"{owner}/{name}", row)
    return SetTimer(row.expires, derived_id(key), ForgetRow(flow=owner, row=name, expires=row.expires))


def recall(context: RuleContext, owner: str, name: str) -> Remembered | None:
    row = context.rows.get(f"{owner}/{name}", Remembered)
    return row if row and row.expires > context.now else None


def forget(context: RuleContext, command: ForgetRow) -> list[Effect]:
    row = context.rows.get(key := f"{command.flow}/{command.row}", Remembered)
    if row and row.expires == command.expires:
        context.rows.delete(key)
    return []


def claim(context: RuleContext, command: ClaimKey) -> tuple[str, list[Effect]]:
    """Returns the id of the execution that has the key from now on."""
    if (row := recall(context, command.flow, f"key/{command.digest}")) and row.execution_id:
        is_repeat = row.execution_id != command.execution_id and command.is_awaited
        return row.execution_id, [Count("starts_deduplicated")] if is_repeat else []
    row = Remembered(expires=context.now + command.days * DAY_MS, execution_id=command.execution_id)
    return command.execution_id, [remember(context, command.flow, f"key/{command.digest}", row)]


def on_claim_key(context: RuleContext, command: ClaimKey) -> list[Effect]:
    holder, effects = claim(context, command)
    return effects + [KeyVerdict(execution_id=command.execution_id, holder=holder)] * command.is_awaited


def find_key(context: RuleContext, command: FindKey) -> list[Effect]:
    if (row := recall(context, command.key, f"key/{digest_of_key(command.deduplication_key)}")) is None:
        raise Refused("missing", UNKNOWN_KEY)
    return [Reply(request=command.request or "", verdict="done", execution_id=row.execution_id)]
