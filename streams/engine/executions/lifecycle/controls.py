"""Which gates an execution must pass, and on what terms.

Its own revision says which, and gives their keys. The terms are those of the flow's latest revision.
"""

from typing import Any

from streams.engine import rings
from streams.engine.context import RuleContext
from streams.engine.executions import claims
from streams.engine.executions.step import Step
from streams.engine.flows.slots import terms_of
from streams.engine.records.gates import Terms, gate_name, pool_name
from streams.engine.records.rows import Execution, Gate
from streams.engine.times import to_millis
from streams.flow.model import Flow
from streams.flow.problems import FlowError

# The word of a flow that makes each of these gates.
WORDS = {
    Gate.DEBOUNCE: "debounce",
    Gate.KEY_ENTRY: "concurrency",
    Gate.KEY: "concurrency",
    Gate.RATE_ENTRY: "rate",
    Gate.RATE: "rate",
}


def take_keys(step: Step, rendered: dict[str, Any]) -> None:
    head, digests = step.head, rendered["digests"]
    head.keys, head.priority = rendered["shown"], rendered["priority"]
    if head.given_priority is not None:
        head.priority = head.given_priority
    head.gate_names = {
        gate: gate_name(head.flow_key, word, digests[word]) for gate, word in WORDS.items() if word in digests
    }
    if step.flow.pool:
        head.gate_names[Gate.POOL] = pool_name(head.tenant, step.flow.pool)


def next_gate(step: Step) -> Gate | None:
    head, context = step.head, step.context
    asked = claims.asked(head)
    if not asked and rings.is_counted(head):
        return Gate.RING
    names, is_top = head.gate_names or {}, not _is_subflow(head)
    is_limited = has_plain_limit(context, head.flow_key, is_keyed=Gate.KEY in names)
    is_shared = is_top and context.settings.running_limit > 0
    if not (names or is_shared):
        return Gate.FLOW if is_limited and not head.asked_for_slot else None
    wanted = {
        # Whoever restarts or replays an execution means that one, whatever has come since.
        Gate.DEBOUNCE: Gate.DEBOUNCE in names and not (head.epoch or head.parent_id),
        Gate.KEY_ENTRY: Gate.KEY in names and is_shared,
        Gate.ENTRY: is_limited and (is_shared or (is_top and Gate.POOL in names)),
        Gate.RATE_ENTRY: Gate.RATE in names and is_shared,
        Gate.INSTALLATION: is_shared,
        Gate.KEY: Gate.KEY in names and names[Gate.KEY] not in head.inherited,
        Gate.POOL: Gate.POOL in names,
        Gate.FLOW: is_limited,
        Gate.RATE: Gate.RATE in names,
    }
    ahead = list(Gate)[list(Gate).index(asked[-1]) + 1 if asked else 0 :]
    return next((gate for gate in ahead if wanted.get(gate)), None)


def has_plain_limit(context: RuleContext, flow: str, *, is_keyed: bool) -> bool:
    """An execution of a revision from before the limit had a key passes the flow's one gate."""
    try:
        latest = _latest(context, flow)
    except FlowError:
        return not is_keyed  # The flow agent still knows the limit that it had.
    return bool(latest and latest.concurrency and not (is_keyed and latest.concurrency.key))


def terms_at(step: Step, gate: Gate) -> Terms | None:
    if (word := WORDS.get(gate)) is None:
        return None
    try:
        latest = _latest(step.context, step.head.flow_key)
    except FlowError:
        latest = None
    flow = latest if getattr(latest, word, None) and latest else step.flow
    if word == "rate" and flow.rate:
        return Terms(limit=flow.rate.limit, per=to_millis(flow.rate.per))
    if word == "debounce" and (debounce := flow.debounce):
        longest = to_millis(debounce.max_wait) if debounce.max_wait else 0
        return Terms(behavior="LATEST", period=to_millis(debounce.period), max_wait=longest)
    return terms_of(flow.concurrency) if flow.concurrency else None


def is_in_order(step: Step, gate: Gate) -> bool:
    """Whether the gate is one key's, whose executions keep their order whatever their priority."""
    return WORDS.get(gate) in step.head.keys


def _latest(context: RuleContext, flow: str) -> Flow | None:
    latest = context.catalog.latest(flow, context.as_of)
    return context.compile(latest) if latest else None


def _is_subflow(head: Execution) -> bool:
    """A subflow counts as one even if its parent does not wait for it."""
    variables = head.trigger and head.trigger.variables
    return head.caller is not None or (
        head.depth > 0 and isinstance(variables, dict) and "taskRunId" in variables
    )
