"""The question that a Subflow asks before it starts its child."""

from datetime import datetime
from typing import Any, Literal

from streams.engine.executions.variables import describe_flow, nest
from streams.engine.questions.asking import Asked, question
from streams.engine.questions.inputs import checked_inputs
from streams.engine.records.base import flow_key
from streams.engine.times import to_millis
from streams.flow.problems import FlowError
from streams.flow.properties import PropertyError
from streams.flow.vault import quoted


def _templates(asked: Asked) -> list[Any]:
    # The old `outputs` are rendered in the child.
    return [value for name, value in asked.task.properties.items() if name != "outputs"] + ["{{ taskrun }}"]


@question(_templates)
def call(asked: Asked) -> dict[str, Any]:
    """The argument has the child's id, the caller's labels and, for a batch, what `taskrun` gains."""
    if batch := asked.argument.get("batch"):
        asked = asked.seeing(taskrun={**asked.variables["taskrun"], **batch})
    namespace, flow_id, number = (
        asked.get("namespace", str),
        asked.get("flowId", str),
        asked.get("revision", int),
    )
    asked.fence.check_use(namespace)
    key, catalog = flow_key(asked.tenant, namespace, flow_id), asked.catalog
    latest = catalog.latest(key, asked.as_of)
    revision = latest and (latest if number is None else catalog.revision(key, number, asked.as_of))
    if revision is None:
        named = f"{namespace}.{flow_id}" + ("" if number is None else f" at revision {number}")
        raise PropertyError(f"Unable to find the flow {named}")
    try:
        child = catalog.compile(revision, asked.as_of)
    except FlowError as error:
        raise PropertyError(f"The flow {namespace}.{flow_id} cannot be loaded: {error}") from None
    if child.disabled:
        raise PropertyError(f"The flow {namespace}.{flow_id} is disabled")
    fence = catalog.fence(key, revision.revision, asked.as_of)
    if asked.task.properties.get("outputs") and asked.fence.rules and fence != asked.fence:
        raise PropertyError(
            f"`outputs` would be rendered in {namespace}.{flow_id}, outside this flow's fence; "
            "read the outputs that it declares"
        )

    inherits = asked.get("inheritLabels", bool, False)
    labels = {
        name: value
        for name, value in asked.argument["labels"].items()
        if name.startswith("system.") or (inherits and name not in child.labels)
    } | asked.labels(asked.task.properties.get("labels"))
    given = asked.with_nulls().kept_map(asked.task.properties.get("inputs"))
    with asked.for_another(child, fence) as for_child:
        in_child = for_child.seeing(
            flow=describe_flow(asked.tenant, child, revision.revision),
            execution={"id": asked.argument["child"]},
            vars=child.variables,
            labels=quoted(nest({**child.labels, **labels})),
        )
        inputs = checked_inputs(in_child, child.inputs, given)
    date = asked.get("scheduleDate", datetime)
    return {
        "namespace": namespace,
        "flowId": flow_id,
        "revision": revision.revision,
        "inputs": inputs,
        "labels": labels,
        "scheduleDate": date and to_millis(date),
        "wait": asked.get("wait", bool, True),
        "transmitFailed": asked.get("transmitFailed", bool, True),
        "restarts": asked.get("restartBehavior", Literal["RETRY_FAILED", "NEW_EXECUTION"]) != "NEW_EXECUTION",
    }
