"""Feature levels, which let two releases run together.

An older replica passes over a field that it does not know, and decides some steps in its own way. So the
catalog records the level of the oldest live replica, and the rules go by the level as of their stamp. That
also lets a replay follow the rules that were in force.
"""

from streams.engine.records import commands, cursors, flows, gates, holds, mailboxes, positions
from streams.engine.records.base import Message
from streams.flow.loading.dialects import Dialects
from streams.flow.loading.loader import load

FIRST_LEVEL = 1  # A log in which no level has been recorded yet is at this one.
# Level 2 adds recorded settings, seeds by path, costs by size, flowables' timeouts, ring limits, guards,
# notes, counted deliveries, chains, keyed gates, pools and priorities, assignments
# that are sent before their commit, triggers' positions, fences, and the dialect 2.0.
LEVEL = 2

# The fields that the first level would pass over, and so do more than was asked.
_GUARDS: dict[type, tuple[str, ...]] = {
    commands.Action: ("if_attempt",),
    commands.Start: ("priority", "deduplication_key"),
    commands.Resume: ("task_run_id", "if_paused_at"),
    commands.SetLabels: ("if_labels",),
    commands.Delete: ("keep_log", "keep_metrics"),
    cursors.Advance: ("moves",),
    flows.FlowRequest: ("if_revision",),
    flows.Deploy: ("reach", "dialect", "revision"),
    flows.SteerTrigger: ("if_backfill", "if_holder", "last_date"),
}
_NEW_REQUESTS: dict[tuple[type, ...], str] = {
    (gates.PoolRequest, gates.DescribeGate): "pool",
    (mailboxes.EventRequest,): "event",
    (flows.FindKey,): "deduplicationKey",
    (commands.Migrate,): "migrate",
    (positions.ClaimPositions, positions.SteerPositions): "positions",
    (holds.HoldRequest,): "hold",
}


def _new_word(request: Message, dialects: Dialects) -> str | None:
    if isinstance(request, flows.Deploy):
        loaded = load(request.source, dialect=dialects).flows
        words = [word for flow in loaded for word in flow.own_words]
        return next(
            iter(words + [f"dialect {flow.dialect}" for flow in loaded if flow.dialect != "1.3"]), None
        )
    if isinstance(request, flows.SteerTrigger) and request.backfill:
        return None if request.backfill.priority is None else "priority"
    return next((word for kinds, word in _NEW_REQUESTS.items() if isinstance(request, kinds)), None)


def objection(request: Message, level: int, dialects: Dialects) -> str | None:
    """Why the request must not be sent yet."""
    if level < LEVEL:
        if word := _new_word(request, dialects):
            return f"A replica of an older release would refuse `{word}`; upgrade every replica first"
        for kind, names in _GUARDS.items():
            for name in names if isinstance(request, kind) else ():
                if (value := getattr(request, name)) is not None and value is not False:
                    return (
                        f"A replica of an older release would ignore `{name}`, so this request must wait "
                        "until every replica has been upgraded"
                    )
    return None
