"""The Start that a trigger of the flow agent sends."""

from typing import Any

from streams.engine.context import RuleContext
from streams.engine.effects import Effect
from streams.engine.flows import remembering
from streams.engine.records.base import flow_key
from streams.engine.records.commands import Start
from streams.engine.records.flows import Revision
from streams.engine.records.mailboxes import claim_of, rendered_event
from streams.engine.records.rows import DEDUPLICATION_KEY, Origin
from streams.flow.model import Trigger


def triggered_start(revision: Revision, trigger: Trigger, execution_id: str, variables: Any) -> Start:
    tenant, namespace, flow_id = revision.flow.split(":")
    return Start(
        execution_id=execution_id,
        tenant=tenant,
        actor=revision.actor,
        namespace=namespace,
        flow_id=flow_id,
        revision=revision.revision,
        input_templates=dict(trigger.inputs),
        label_templates=dict(trigger.labels),
        labels={"system.from": "trigger"},
        trigger=Origin(id=trigger.id, type=trigger.type, variables=variables),
    )


def serve_purpose(context: RuleContext, start: Start, purpose: dict[str, Any], effects: list[Effect]) -> bool:
    """Sends a firing's event, or claims its deduplication key. Returns whether its start is to be sent."""
    if event := purpose.get("event"):
        effects.append(rendered_event(start.tenant, event))
        return False
    if key := purpose.get("deduplication"):
        flow = flow_key(start.tenant, start.namespace, start.flow_id)
        holder, claimed = remembering.claim(context, claim_of(flow, start.key, key))
        effects += claimed
        start.labels[DEDUPLICATION_KEY] = key["key"]
        return holder == start.key
    return True
