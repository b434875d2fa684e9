"""The triggers that cannot go on from where Kestra's stopped."""

from collections.abc import Iterator

from streams.engine.records.base import Part
from streams.flow.model import Flow, Trigger
from streams.tasks import specs
from streams.tasks.triggers.kafka import KAFKA_TRIGGER
from streams.tasks.triggers.kestra_state import default_state_key

# These keep nothing, or keep it in the system that they watch.
_NEED_NOTHING = ("http.Trigger", ".jdbc.", ".kafka.Trigger")
_OF_BUCKETS = (".aws.s3.Trigger", ".minio.Trigger")


class LostPosition(Part, kw_only=True):
    """If the namespace has `key`, the position is in it, and is not lost."""

    trigger_id: str
    reason: str
    key: str | None = None


def lost_positions(flow: Flow, *, is_exported: bool) -> Iterator[LostPosition]:
    for trigger in flow.triggers:
        if reason := _reason(trigger, is_exported=is_exported):
            key = trigger.properties.get("stateKey") or default_state_key(flow.namespace, flow.id, trigger.id)
            yield LostPosition(trigger_id=trigger.id, reason=reason, key=str(key))


def _reason(trigger: Trigger, *, is_exported: bool) -> str | None:
    kind, properties, spec = trigger.type, trigger.properties, specs().get(trigger.type)
    if trigger.kind == "schedule" and is_exported:
        return "An export lacks its next date, so it goes on from the time of the import"
    if trigger.preconditions:
        return "Its window starts empty, so what was met in Kestra must be met again"
    if trigger.kind != "outside" or any(each in kind for each in _NEED_NOTHING):
        return None
    if kind == KAFKA_TRIGGER:
        again = "It starts at `since`, not at its group's offsets, and so repeats records. Remove `since`"
        return again if properties.get("since") else None
    if kind.endswith(_OF_BUCKETS) and not (spec and spec.is_java):
        anew = "No key was found with the objects that Kestra has seen, so all that are there count as new"
        return None if properties.get("action") in ("MOVE", "DELETE") else anew
    return (
        "No key was found with its state. Unless its source keeps the position, as a queue does, "
        "it may repeat events, or miss those that come during the cut-over"
    )
