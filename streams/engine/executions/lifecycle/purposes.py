"""Whether a start has a deduplication key to claim, or an event to send in its place."""

from typing import Any

from streams.engine.executions.step import Step
from streams.engine.ids import digest_of_key
from streams.engine.questions.asking import KEY_CHARACTERS_SHOWN
from streams.engine.records.base import flow_key
from streams.engine.records.commands import Start
from streams.engine.records.mailboxes import ClaimKey, claim_of
from streams.engine.records.rows import Origin


def early_claim(start: Start) -> ClaimKey | None:
    """Starts that are sent together scatter over the partitions. This keeps the key for the first."""
    if start.deduplication_key is None or start.request:
        return None
    claim = claim_of(flow_key(start.tenant, start.namespace, start.flow_id), start.key, given_key(start))
    claim.is_awaited = False
    return claim


def has_purpose(step: Step, origin: Origin, is_gated: bool) -> bool:
    """The `trigger` role has seen to an outside trigger's, unless it could not render them."""
    if (trigger := step.flow.trigger(origin.id)) is None or trigger.type != origin.type:
        return False
    has_one = bool(trigger.event) or trigger.deduplication_key is not None
    return has_one and (is_gated or trigger.kind != "outside")


def given_key(start: Start) -> dict[str, Any]:
    text = str(start.deduplication_key)
    return {
        "key": text[:KEY_CHARACTERS_SHOWN],
        "digest": digest_of_key(text),
        "days": start.deduplication_days,
    }
