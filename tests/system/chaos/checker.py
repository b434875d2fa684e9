"""The promises, as demands on the evidence. It shares no code with the engine, so it shares no mistake.

Each demand yields a sentence for each breach. The load reopens no execution, so each ends exactly once.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import inf
from typing import NamedTuple

from tests.system.chaos import order_checker

FINAL = {"SUCCESS", "WARNING", "FAILED", "KILLED", "CANCELLED"}
REPEATS_LISTED_MAX = 10
# The rows of a key's gate, of a claim on any gate, of an arrival, and of a wait. A mailbox has an `@`.
PASSING_ROW = re.compile("^[^@]*#|/(claim|holder|queue|arriv|wait|turn|nesting)")


class Pool(NamedTuple):
    limit: int
    flows: set[str]
    tasks: set[str]


@dataclass
class Terms:
    """What the run did and asked for."""

    acknowledged: dict[str, dict] = field(
        default_factory=dict
    )  # each start's allowed endings: state, outputs
    flow_limits: dict[str, int] = field(default_factory=dict)
    running_limit: float = inf
    key_limits: dict[str, int] = field(default_factory=dict)  # by flow, for each value of its input `key`
    rates: dict[str, tuple[int, float]] = field(default_factory=dict)  # by flow: starts, per so many seconds
    pools: dict[str, Pool] = field(default_factory=dict)
    is_at_rest: bool = False  # Every release has had the time to arrive.
    listeners: dict[str, str] = field(default_factory=dict)  # by flow, the one that its success triggers
    standstill_max: float = inf  # seconds
    history: dict[str, str] | None = None  # each execution's state, as the API's search gave it at the end
    task_runs: dict | None = None  # by attempt, the idempotency key of each time that its code really ran
    at_most_once: set[str] = field(default_factory=set)  # the ids of such tasks
    effects: dict[str, list] = field(default_factory=dict)  # by flow, the execution of each that it has had
    orders: dict[str, set] = field(default_factory=dict)  # the outcomes that each may have
    payments: set[str] = field(default_factory=set)  # the orders for which one was sent
    outcomes: list[tuple] = field(default_factory=list)  # each record of that topic: its order and outcome
    bookings: list[tuple] = field(default_factory=list)  # the gateway's: each one's path and order


def check(evidence, terms):
    """The breaches of each demand that has any."""
    found = {demand.__name__: list(demand(evidence, terms)) for demand in DEMANDS}
    return {name: breaches for name, breaches in found.items() if breaches}


def every_start_ends(evidence, terms):
    for execution in sorted({*terms.acknowledged, *evidence.starts, *evidence.chains}):
        chain = evidence.chains.get(execution)
        if not chain:
            yield f"{execution} is lost"
        elif not any(change.over for change in chain):
            yield f"{execution} of {chain[-1].flow} is stuck in {chain[-1].new}"


def nothing_else_runs(evidence, terms):
    """As a start would that was tried again and counted twice."""
    asked_for = set(terms.acknowledged).union(*evidence.orders.values())
    for execution, chain in evidence.chains.items():
        if execution not in asked_for and not chain[0].caller and not chain[0].upstream:
            yield f"{execution} of {chain[0].flow} ran, and is no start that was acknowledged"


def endings_are_right(evidence, terms):
    for execution, allowed in terms.acknowledged.items():
        if (end := _ending(evidence, execution)) and (end.new, end.outputs) not in allowed.items():
            yield f"{execution} ended {end.new} with {end.outputs}, not as one of {allowed}"
    for letter in evidence.dead_letters:
        yield f"a dead letter from {letter}"


def chains_are_unbroken_and_single(evidence, _terms):
    for execution, chain in evidence.chains.items():
        first = chain[0]
        begins = (first.number, first.old, first.new, first.over) == (1, None, "CREATED", False)
        if not begins or not all(_follows(*pair) for pair in pairwise(chain)):
            steps = (f"{each.number}:{each.old}>{each.new}{' over' * each.over}" for each in chain)
            yield f"{execution} went {', '.join(steps)}"


def limits_hold(evidence, terms):
    for flow, limit in terms.flow_limits.items():
        if (peak := most_running(evidence, flow)) > limit:
            yield f"{peak} executions of {flow} ran at once, and its limit is {limit}"
    if (peak := most_running(evidence)) > terms.running_limit:
        yield f"{peak} executions ran at once, and the installation's limit is {terms.running_limit}"


def keyed_limits_hold(evidence, terms):
    for flow, limit in terms.key_limits.items():
        spans = defaultdict(list)
        for execution, span in running_spans(evidence, flow).items():
            spans[evidence.keys[execution]].append(span)
        for key, own in spans.items():
            if (peak := most_at_once(own)) > limit:
                yield f"{peak} executions of {flow} ran at once with the key {key}, and its limit is {limit}"


def pools_hold(evidence, terms):
    for name, pool in terms.pools.items():
        if (peak := most_in_pool(evidence, pool)) > pool.limit:
            yield f"the pool {name} had {peak} holders at once, and its limit is {pool.limit}"


def rates_hold(evidence, terms):
    """An execution starts after its last grant is written, and before the record that says RUNNING is."""
    for flow, (limit, seconds) in terms.rates.items():
        starts = [
            (max(evidence.grants.get(execution, {}).values(), default=began), began)
            for execution, (began, _) in running_spans(evidence, flow).items()
        ]
        counts = (
            sum(since <= granted and round(began - since, 3) < seconds for granted, began in starts)
            for since, _ in starts
        )
        if (peak := max(counts, default=0)) > limit:
            yield f"{peak} executions of {flow} started within {seconds} s, and its rate is {limit}"


def each_key_keeps_its_order(evidence, terms):
    """Starts have an order if they share a partition, and so have the places that were taken for them."""
    overtakings = set()
    for flow in (flow for flow, limit in terms.key_limits.items() if limit == 1):
        spans = running_spans(evidence, flow)
        for executions in evidence.accepted.values():
            latest = {}
            for execution in (each for each in executions if each in spans):
                before = latest.get(key := evidence.keys[execution])
                if before and spans[execution][0] < spans[before][0]:
                    overtakings.add(f"{execution} started before {before}, which has its key and came first")
                latest[key] = execution
    yield from sorted(overtakings)


def no_gate_leaks(evidence, terms):
    if terms.is_at_rest:
        yield from (f"the row {key} is left" for key in leaked_rows(evidence))


def subflows_report_once(evidence, _terms):
    callers = {child: chain[0].caller for child, chain in evidence.chains.items() if chain[0].caller}
    for (parent, task_run), count in Counter(callers.values()).items():
        if count > 1:
            yield f"the task run {task_run} of {parent} has {count} subflows"
    for child in sorted({*callers, *evidence.results}):
        end = _ending(evidence, child)
        owed = [(callers[child][0], end.new)] if end and child in callers else []
        if (told := evidence.results.get(child, [])) != owed:
            yield f"the result of {child} was delivered as {told}, not as {owed}"


def triggers_fire_once(evidence, terms):
    owed = Counter(
        (execution, terms.listeners[chain[0].flow])
        for execution, chain in evidence.chains.items()
        if chain[0].flow in terms.listeners and any(change.new == "SUCCESS" for change in chain)
    )
    fired = Counter()
    for execution, chain in evidence.chains.items():
        if chain[0].upstream:  # the executor ignores a repeated start, so only the commands would show one
            fired[chain[0].upstream, chain[0].flow] += max(1, len(evidence.starts.get(execution, ())))
    for pair in sorted({*owed, *fired}):
        if fired[pair] != owed[pair]:
            yield f"{pair[0]} triggered {pair[1]} {fired[pair]} times, not {owed[pair]}"


def nothing_is_decided_twice(evidence, _terms):
    """The executor ignores a repeated grant or result, so no chain shows an agent that reran its input."""
    # An assignment is sent before its commit, so it may come again, but only exactly as it was.
    jobs = Counter(f"a worker for job {job} of {execution}" for _, _, execution, job in evidence.assignments)
    serials = Counter(
        f"the job with serial {serial} at {worker}" for worker, serial, _, _ in evidence.assignments
    )
    for decision, count in (evidence.decisions + jobs + serials).items():
        if count > 1:
            yield f"{decision} was decided {count} times"


def task_code_runs_only_when_booked(evidence, terms):
    delivered = _deliveries(evidence)
    for attempt in terms.task_runs or ():
        if attempt not in delivered:
            yield f"{attempt} ran with no committed booking"


def task_code_runs_again_only_after_a_loss(evidence, terms):
    """Its result counts once however often it runs, so only the task's own ledger shows a needless run.

    A job that is assigned twice is still one delivery, so the second assignment must run nothing.
    """
    if terms.task_runs is None:
        return
    assigned = {(execution, job) for _, _, execution, job in evidence.assignments}
    succeeded = {delivery for delivery, (state, _) in evidence.answers.items() if state == "SUCCESS"}
    for attempt, booked in sorted(_deliveries(evidence).items()):
        keys, own = terms.task_runs.get(attempt, []), [each for each in booked if each[:2] in assigned]
        lost = sum(each[:2] in evidence.lost_jobs for each in own)
        if len(keys) > (most := min(len(own), 1 + lost)):
            yield f"{attempt} ran {len(keys)} times, and {most} would do"
        if len(keys) < sum(each in succeeded and evidence.bookings[each].is_echo for each in booked):
            yield f"{attempt} succeeded more often than it ran"
        if len(set(keys)) > 1:
            yield f"{attempt} ran under {len(set(keys))} idempotency keys"


def every_repeat_is_shown(evidence, terms):
    attempts = defaultdict(list)
    for attempt, keys in (terms.task_runs or {}).items():
        attempts[attempt.execution, attempt.task_run].append(len(keys))
    for (execution, task_run), runs in attempts.items():
        if shown := evidence.task_runs.get((execution, task_run)):
            repeats = min(sum(runs) - len(runs), REPEATS_LISTED_MAX)
            if shown.deliveries < sum(runs) or shown.repeats < repeats:
                yield (
                    f"{shown.task} in {execution} ran {sum(runs)} times, "
                    f"and shows {shown.deliveries} deliveries and {shown.repeats} repeats"
                )
        elif _ending(evidence, execution):
            yield f"{execution} does not show its task run {task_run}, which ran"


def at_most_once_holds(evidence, terms):
    for attempt, keys in (terms.task_runs or {}).items():
        if attempt.task in terms.at_most_once and len(keys) > 1:
            yield f"{attempt} ran {len(keys)} times"
    for (execution, _), shown in evidence.task_runs.items():
        if shown.task in terms.at_most_once and shown.error and "AT_MOST_ONCE" not in shown.error:
            yield f"{shown.task} in {execution} failed for another cause: {shown.error}"


def effects_happen_once(evidence, terms):
    """Each success has inserted one row, or started one container, and nothing else has."""
    for flow, ledger in terms.effects.items():
        had = Counter(ledger)
        owed = Counter(
            execution
            for execution, chain in evidence.chains.items()
            if chain[0].flow == flow and chain[-1].new == "SUCCESS"
        )
        for execution in sorted({*had, *owed}):
            if had[execution] != owed[execution]:
                yield f"{execution} of {flow} had its effect {had[execution]} times, not {owed[execution]}"


def progress_is_steady(evidence, terms):
    for partition, seconds in standstills(evidence).items():
        if seconds > terms.standstill_max:
            yield f"partition {partition} had work and ended none of it for {seconds:.0f} s"


def history_agrees(evidence, terms):
    if terms.history is not None:
        states = {execution: chain[-1].new for execution, chain in evidence.chains.items()}
        for execution in sorted({*states, *terms.history}):
            if (shown := terms.history.get(execution)) != (state := states.get(execution)):
                yield f"history has {execution} as {shown}, and the topic as {state}"


DEMANDS = (
    every_start_ends,
    nothing_else_runs,
    endings_are_right,
    chains_are_unbroken_and_single,
    limits_hold,
    keyed_limits_hold,
    pools_hold,
    rates_hold,
    each_key_keeps_its_order,
    no_gate_leaks,
    subflows_report_once,
    triggers_fire_once,
    nothing_is_decided_twice,
    task_code_runs_only_when_booked,
    task_code_runs_again_only_after_a_loss,
    every_repeat_is_shown,
    at_most_once_holds,
    effects_happen_once,
    progress_is_steady,
    history_agrees,
    *order_checker.DEMANDS,
)


def most_running(evidence, flow=None):
    return most_at_once(running_spans(evidence, flow).values())


def most_in_pool(evidence, pool):
    """An attempt holds its slot at least from its first booking to its first result."""
    spans = [span for flow in pool.flows for span in running_spans(evidence, flow).values()]
    for attempt, own in _deliveries(evidence).items():
        if attempt.task in pool.tasks:
            ends = (evidence.answers[each][1] for each in own if each in evidence.answers)
            spans.append((min(evidence.bookings[each].time for each in own), min(ends, default=inf)))
    return most_at_once(spans)


def running_spans(evidence, flow=None):
    """When each execution began and ended: those of one flow or, without one, all but subflows.

    A slot is passed on only after the record of the ending has been read, and the brokers share a clock.
    So in a sound run the next holder's record is never dated earlier, though it may be dated the same.
    """
    spans = {}
    for execution, chain in evidence.chains.items():
        counts = chain[0].flow == flow if flow else not chain[0].caller
        if counts and (began := _first_time(chain, lambda change: change.new == "RUNNING")) < inf:
            spans[execution] = began, _first_time(chain, lambda change: change.over)
    return spans


def most_at_once(spans):
    edges = []
    for began, ended in spans:
        edges += (began, 2, 1), (ended, 1 if ended > began else 3, -1)
    return max(accumulate(step for _, _, step in sorted(edges)), default=0)


def leaked_rows(evidence):
    rows = evidence.flow_rows
    return sorted(
        key for key in rows if PASSING_ROW.search(key) or (key.endswith("/slots") and rows[key].get("held"))
    )


def standstills(evidence):
    """By partition, the longest time for which it had executions and none of them ended."""
    edges = defaultdict(list)
    for execution, chain in evidence.chains.items():
        began = min([chain[0].time, *evidence.starts.get(execution, ())])
        edges[chain[0].partition].append((began, False))
        if end := _ending(evidence, execution):
            edges[chain[0].partition].append((end.time, True))
    longest = dict.fromkeys(edges, 0.0)
    for partition, moments in edges.items():
        live, since = 0, 0.0
        for time, is_ending in sorted(moments):
            if live:
                longest[partition] = max(longest[partition], time - since)
            if is_ending or not live:
                since = time
            live += -1 if is_ending else 1
    return longest


def _deliveries(evidence):
    """By attempt, those that may run it. A follower may run only behind a result that goes on to it."""
    found = defaultdict(list)
    for delivery, booking in evidence.bookings.items():
        if not delivery.position or delivery in evidence.announced:
            found[booking.attempt].append(delivery)
    return found


def _follows(before, after):
    return (
        not before.over
        and (after.number, after.old, after.partition) == (before.number + 1, before.new, before.partition)
        and after.over == (after.old == after.new) == (before.new in FINAL)
    )


def _ending(evidence, execution):
    return next((change for change in evidence.chains.get(execution, ()) if change.over), None)


def _first_time(chain, is_wanted):
    return next((change.time for change in chain if is_wanted(change)), inf)
