"""What needs a person's attention: failures, what is late or about to run, and pauses that wait."""

import asyncio
from collections.abc import Hashable, Mapping
from datetime import datetime, timedelta
from functools import cache
from heapq import nsmallest
from typing import TypeVar

from streams.api.executions.lookup import find
from streams.api.flows.outline import InputJson, input_json
from streams.api.http import searches
from streams.api.http.route_call import Call
from streams.api.http.routing import Instant, Number, PageSize, Routes
from streams.api.routes.triggers import Declared, TriggerState, matching_declared, states_of
from streams.engine.records.base import Part
from streams.engine.records.commands import Describe
from streams.engine.records.events import TaskRunView
from streams.engine.records.rows import Approval, Execution
from streams.engine.records.states import State
from streams.engine.times import iso_date, to_millis
from streams.history import Filter, History, Page

T = TypeVar("T")

routes = Routes()

LISTED = 10
FAILED_WITHIN = timedelta(hours=24)
REUSED_MS = 60_000  # for the state of a trigger that waits for no date
RENEWED = 50  # Each overview also asks about this many of the states that it could reuse, the oldest first.
GRACE_MS = 60_000  # Nothing is late by less than this.
UNKNOWN_DURATION_MS = 3_600_000  # An execution of a flow that has never succeeded is late after this long.
SUCCESSES_COMPARED = 10
UNFINISHED_COMPARED = 1000

_OLDEST_FIRST = ("state.startDate:asc",)
# One that is CREATED may wait for its `scheduleDate`, and one that is PAUSED is in the inbox.
_UNDER_WAY = [State.QUEUED, State.RUNNING, State.RETRYING, State.RESTARTED, State.KILLING]


class Listed(Part, kw_only=True):
    id: str
    namespace: str
    flow_id: str
    state: State
    start_date: Instant
    usual_seconds: int | None = None  # the longest of its flow's last successes, if it is late


class Overview(Part, kw_only=True):
    failed: Page[Listed]
    late: Page[Listed]
    overdue: Page[TriggerState]
    failing: Page[TriggerState]
    upcoming: Page[TriggerState]
    paused: int


class OpenPause(Part, kw_only=True):
    """A pause by hand has no task, and the execution's id for its `task_run_id`."""

    task_run_id: str
    task_id: str | None = None
    value: str | None = None  # the item of the nearest loop around it
    since: Instant
    until: Instant | None = None
    description: str | None = None
    approval: Approval | None = None
    inputs: list[InputJson] = []  # noqa: RUF012


class Paused(Part, kw_only=True):
    id: str
    namespace: str
    flow_id: str
    flow_revision: int
    pauses: list[OpenPause]


@routes.on("GET /overview", extras=(searches.FILTERS,))
async def get_overview(call: Call) -> Overview:
    """List what has failed in the last day, what is late, and what is about to run."""
    filters, now = searches.filters_of(call), call.installation.log.now()
    enabled = await _enabled_triggers(call, now)
    dated = sorted((each for each in enabled if each.next_evaluation_date), key=_due)

    def read(history: History) -> Overview:
        failures = [*filters, _in_states(State.FAILED), Filter("timeRange", "EQUALS", FAILED_WITHIN)]
        failed = history.search(call.tenant, failures, size=LISTED, with_runs=False)
        paused = history.search(call.tenant, [*filters, _in_states(State.PAUSED)], size=1, with_runs=False)
        return Overview(
            failed=Page([_listed(head) for head, _ in failed.results], failed.total),
            late=_first(_late(history, call.tenant, filters, now)),
            overdue=_first([each for each in dated if _due(each) < now - GRACE_MS]),
            failing=_first([each for each in enabled if each.error]),
            upcoming=_first([each for each in dated if _is_upcoming(each, now)]),
            paused=paused.total,
        )

    return await call.history.query(read)


@routes.on("GET /inbox", extras=(searches.FILTERS,))
async def get_inbox(call: Call, page: Number = 1, size: PageSize = 10) -> Page[Paused]:
    """List the paused executions, oldest first, each with the pauses that a person can resume."""
    filters = [*searches.filters_of(call), _in_states(State.PAUSED)]
    found = await call.history.query(
        lambda history: history.search(call.tenant, filters, _OLDEST_FIRST, page, size, with_runs=False)
    )
    return Page(await asyncio.gather(*(_paused(call, head) for head, _ in found.results)), found.total)


async def _enabled_triggers(call: Call, now: int) -> list[TriggerState]:
    """Each flow costs a request to its agent, and every open page asks for the overview again and again.

    A schedule cannot be late before its date. So until then its state is reused, unless it is to be listed,
    and the schedule costs one request for each of its ticks at most.
    A trigger that a hold stops is left out, since it is neither late nor about to run.
    """
    catalog, as_of = call.installation.catalog, await call.backend.agents.catalog_end()
    declared: dict[Hashable, Declared] = {
        (each.revision.flow, each.revision.revision, each.trigger.id): each
        for each in (await matching_declared(call)).results
        if not (each.trigger.disabled or call.flow(each.revision).disabled)
        and not catalog.stops_polling(each.revision.flow, each.trigger, as_of)
    }
    kept = call.backend.trigger_states
    for key in [key for key, (until, _) in kept.items() if until <= now]:
        del kept[key]
    reused = dict([(key, state) for key, (_, state) in kept.items() if key in declared][RENEWED:])
    fresh: dict[Hashable, TriggerState] = {}
    while True:
        known = reused | fresh
        upcoming = [key for key in declared if key in known and _is_upcoming(known[key], now)]
        listed = nsmallest(LISTED, upcoming, key=lambda key: _due(known[key]))
        wanted = [key for key in declared if key not in known] + [key for key in listed if key not in fresh]
        if not wanted:
            return [known[key] for key in declared if not known[key].disabled]
        for key, state in zip(wanted, await states_of(call, [declared[key] for key in wanted]), strict=True):
            fresh[key] = state
            waits = state.next_evaluation_date and not state.disabled and _due(state) >= now - GRACE_MS
            kept.pop(key, None)  # This moves it to the end.
            kept[key] = _due(state) if waits else now + REUSED_MS, state


def _is_upcoming(state: TriggerState, now: int) -> bool:
    return bool(state.next_execution_date) and not state.disabled and _due(state) >= now - GRACE_MS


async def _paused(call: Call, head: Execution) -> Paused:
    paused = Paused(
        id=head.id, namespace=head.namespace, flow_id=head.flow_id, flow_revision=head.revision, pauses=[]
    )
    # History may still show a pause that has been resumed, so the executor is asked.
    waits = (await call.ask(Describe(execution_id=head.id, why=True))).waits
    if not (waits := [each for each in waits if each.kind == "person"]):
        return paused
    execution = (await find(call, head.id)).execution
    paused.flow_revision = execution.flow_revision
    flow = call.flow(await call.revision(head.namespace, head.flow_id, execution.flow_revision))
    runs = {run.id: run for run in execution.task_run_list}
    for wait in waits:
        if wait.task_run_id is None:
            paused.pauses.append(OpenPause(task_run_id=head.id, since=execution.state.histories[-1].date))
        elif run := runs.get(wait.task_run_id):
            task = flow.task(run.task_id)
            paused.pauses.append(
                OpenPause(
                    task_run_id=run.id,
                    task_id=run.task_id,
                    value=_item_of(run, runs),
                    since=run.state.histories[-1].date,
                    until=None if wait.until is None else iso_date(wait.until),
                    description=task.description,
                    approval=run.approval,
                    inputs=[input_json(each) for each in task.on_resume],
                )
            )
    return paused


def _item_of(run: TaskRunView, runs: Mapping[str, TaskRunView]) -> str | None:
    """In a Loop only the pass has the value, and not the task runs inside it."""
    parent = runs.get(run.parent_task_run_id or "")
    return _item_of(parent, runs) if run.value is None and parent else run.value


def _late(history: History, tenant: str, filters: list[Filter], now: int) -> list[Listed]:
    """An execution is late once it has taken twice as long as any of its flow's last successes."""

    @cache
    def usual_ms(namespace: str, flow_id: str) -> int | None:
        of_flow = [Filter("namespace", "EQUALS", namespace), Filter("flowId", "EQUALS", flow_id)]
        successes = [*of_flow, _in_states(State.SUCCESS, State.WARNING)]
        found = history.search(tenant, successes, size=SUCCESSES_COMPARED, with_runs=False)
        return max((head.history[-1].at - _began(head) for head, _ in found.results), default=None)

    old_enough = [
        *filters,
        _in_states(*_UNDER_WAY),
        Filter("startDate", "LESS_THAN", iso_date(now - GRACE_MS)),
    ]
    found = history.search(tenant, old_enough, _OLDEST_FIRST, size=UNFINISHED_COMPARED, with_runs=False)
    late = []
    for head, _ in found.results:
        usual = usual_ms(head.namespace, head.flow_id)
        if now - _began(head) > max(GRACE_MS, UNKNOWN_DURATION_MS if usual is None else 2 * usual):
            late.append(_listed(head, None if usual is None else round(usual / 1000)))
    return late


def _began(head: Execution) -> int:
    """The time before a restart does not count."""
    return max(each.at for each in head.history if each.state is State.RESTARTED or each is head.history[0])


def _listed(head: Execution, usual_seconds: int | None = None) -> Listed:
    return Listed(
        id=head.id,
        namespace=head.namespace,
        flow_id=head.flow_id,
        state=head.state,
        start_date=iso_date(head.history[0].at),
        usual_seconds=usual_seconds,
    )


def _first(found: list[T]) -> Page[T]:
    return Page(found[:LISTED], len(found))


def _in_states(*states: State) -> Filter:
    return Filter("state", "IN", [state.value for state in states])


def _due(trigger: TriggerState) -> int:
    return to_millis(datetime.fromisoformat(trigger.next_evaluation_date or trigger.date))
