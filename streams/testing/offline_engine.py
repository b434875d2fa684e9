"""Runs one test: the agents' own rules take commands from one queue, whose clock jumps to the next."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count
from typing import Any

import msgspec

from streams import exact_json
from streams.engine import duties
from streams.engine.context import RuleContext
from streams.engine.effects import CancelTimer, Effect, SetTimer, Settings, Tombstone
from streams.engine.executions import commands as executor
from streams.engine.flows import commands as flow_agent
from streams.engine.flows import slots
from streams.engine.ids import task_run_id
from streams.engine.records import commands, mailboxes
from streams.engine.records.base import MAIN_TENANT, Message, flow_key
from streams.engine.records.commands import ChildEnded, Command, Restart, SlotVerdict, Start
from streams.engine.records.events import Reply, StateChange
from streams.engine.records.flows import Deployed
from streams.engine.records.gates import (
    AdmitQueued,
    FillPlace,
    FlowCommand,
    RequestSlot,
    SetPool,
    Slots,
    is_pool,
)
from streams.engine.records.jobs import Job
from streams.engine.records.rows import Link, Origin, link_key
from streams.engine.records.states import State
from streams.engine.times import to_millis
from streams.flow.loading.task_builder import without
from streams.flow.model import Flow
from streams.flow.properties import parse_instant
from streams.flow.vault import quoted
from streams.runtime.transaction import NEVER
from streams.testing.cases import Action, Case, Event, Other, command_of, millis
from streams.testing.harness import Harness
from streams.testing.offline_worker import OfflineWorker, Unknown
from streams.testing.stubs import Stubs
from streams.testing.trace import Outcome, Trace, Wait

COMMANDS_MAX = 1_000_000
START = "the start"
_FIRST, _LAST = 0, 10**9  # These rank the items of one moment. A timeline's events come between.
_KEPT_TIMERS = (AdmitQueued, mailboxes.StopAwaiting, mailboxes.ExpireEvent)  # of the flow agent's
_ANSWERED_BY_TIMELINE = (mailboxes.AwaitEvent, mailboxes.ClaimKey)


class ActionRefused(Exception):
    def __init__(self, action: int, message: str) -> None:
        super().__init__(message)
        self.action = action


class OfflineEngine:
    """Given an `original` to be compared with, it assumes no result that the case does not give."""

    def __init__(self, harness: Harness, flow: Flow, case: Case, original: Trace | None = None) -> None:
        self._tenant = tenant = case.start.get("tenant", MAIN_TENANT)
        self._flow = flow
        self._case = case
        self._catalog = harness.catalog
        self._as_of = max(each.catalog for each in original.heads.values()) if original else 1
        self._settings = _settings_for(case, harness.settings)
        self.trace = Trace(harness.catalog, case.execution_id, flow.id)
        self.worker = OfflineWorker(case, (tenant, flow.namespace), harness.catalog, self._settings, harness)
        self.stubs = Stubs(case, self.worker, harness.catalog, original)
        self._began = self._now = to_millis(parse_instant(case.now))
        self._queue: list[tuple[int, int, int, object, Any]] = []
        self._numbers = count()
        self._cancelled: dict[object, int] = {}  # A tag's queue entries below this number are cancelled.
        self._deployed: set[str] = set()
        self._timeline: defaultdict[str | None, list[tuple[int, Event]]] = defaultdict(list)
        for rank, event in enumerate(case.timeline or (), 1):
            self._timeline[event.of].append((rank, event))

    def run(self) -> None:
        """Runs until nothing more will happen. Raises Unknown or ActionRefused if it cannot go on."""
        case = self._case
        self._catalog.limited = {} if case.timeline is None else {self._flow_key: False}
        end = self._began + millis(case.stop_at) if case.stop_at else NEVER
        for rank, event in self._timeline[None]:
            self._push(event if event.command is None else self._command(event.command), event.at, rank)
        for name, pool in case.pools.items():
            terms = SetPool(tenant=self._tenant, name=name, limit=pool.limit, per=millis(pool.per or "PT0S"))
            flow_agent.apply(self._context(), terms)
        for sent in case.events:
            fields = exact_json.to_builtins(sent) | {
                "namespace": self._flow.namespace,
                "body": quoted(sent.body),
            }
            self._push(mailboxes.rendered_event(self._tenant, fields), millis(sent.at), _FIRST)
        self._schedule(self._start(case.execution_id), START, self._began)
        for execution_id, other in case.others.items():
            self._push(self._start(execution_id), millis(other.at), _FIRST)
        for number, action in enumerate(case.actions):
            self._schedule((number, action), action_name(number), self._began + millis(action.at), rank=_LAST)
        for _ in range(COMMANDS_MAX):
            if not self._queue or self._queue[0][0] > end:
                return
            due, _, number, tag, item = heappop(self._queue)
            if number >= self._cancelled.get(tag, 0):
                self._now = max(self._now, due)
                self._deliver(item)
        raise Unknown(f"it has not ended after {COMMANDS_MAX:,} steps; give `stopAt` to check it on the way")

    def turns(self, properties: Callable[[Job], Any]) -> Outcome:
        return self.trace.turns(self._case.others, self._began, properties)

    @property
    def _flow_key(self) -> str:
        return flow_key(self._tenant, self._flow.namespace, self._flow.id)

    def _context(self) -> RuleContext:
        return RuleContext(self.trace.rows, self._now, self._catalog, self._as_of, self._settings)

    def _start(self, execution_id: str) -> Start:
        case, flow = self._case, self._flow
        given: Case | Other = case.others.get(execution_id, case)
        fields = {"namespace": flow.namespace, "flowId": flow.id, "executionId": execution_id}
        start = msgspec.convert(case.start | fields, Start)
        start.inputs, start.labels = self.stubs.packed(given.inputs, start), given.labels
        if given.priority is not None:
            start.priority = given.priority
        if given.trigger is not None:
            start.trigger = start.trigger or self._fire(start, given)
            start.trigger.variables = given.trigger
        return start

    def _fire(self, start: Start, given: Case | Other) -> Origin:
        """An outside trigger's conditions, inputs and labels apply, but for those that the test gives."""
        triggers, named = self._flow.triggers, self._case.trigger_id
        trigger = next((each for each in triggers if named in (None, each.id)), None)
        if named and not trigger:
            raise Unknown(f"the flow has no trigger {named}")
        if not trigger or trigger.kind != "outside":
            return Origin(id=named or "test", type=trigger.type if trigger else "")
        start.gated = bool(trigger.conditions)
        start.input_templates = without(trigger.inputs, *given.inputs or ())
        start.label_templates = without(trigger.labels, *given.labels)
        return Origin(id=trigger.id, type=trigger.type)

    def _deliver(self, item: Any) -> None:
        context = self._context()
        if isinstance(item, Event):
            if item.limited is not None:
                self._catalog.limited[self._flow_key] = item.limited
        elif isinstance(item, tuple):
            self._execute(context, self._action(*item))
        elif isinstance(item, Command):
            self._execute(context, item)
        elif isinstance(item, StateChange):
            self._pass_on(duties.apply(context, item))
        else:
            if isinstance(item, FlowCommand):
                self._deploy(item.flow)
            self._pass_on(flow_agent.apply(context, item))

    def _execute(self, context: RuleContext, command: Command) -> None:
        if isinstance(command, ChildEnded) and not command.child:  # A stub ends whichever child is awaited.
            link = context.rows.get(link_key(command.key, command.link), Link)
            command.child = link.child if link else ""
        for effect, wait in self.trace.watch(executor.apply(context, command), self._now):
            if wait:
                self._await(effect, wait)
            elif isinstance(effect, Message):
                self._send(effect)
            elif isinstance(effect, CancelTimer | Tombstone):
                tag = effect[:2] if isinstance(effect, CancelTimer) else effect.key
                self._cancelled[tag] = next(self._numbers)

    def _await(self, effect: Effect, wait: Wait) -> None:
        if isinstance(effect, SetTimer):
            self._schedule(effect.command, wait.name, effect.due, tag=effect[:2])
        elif isinstance(effect, Job):
            self._dispatch(effect, wait)
        elif not isinstance(effect, Start | Restart):
            self._schedule(effect, wait.name, self._now)
        elif (result := self.stubs.for_subflow(effect, wait)) is None:
            self._send(effect)
        else:
            for command in result.commands:
                self._schedule(command, wait.name, self._now + result.takes)

    def _dispatch(self, job: Job, wait: Wait) -> None:
        events = [(rank, event) for rank, event in self._timeline.get(wait.name, ()) if event.command]
        recorded = [self._command({**(event.command or {}), "job": job.number}) for _, event in events]
        for (rank, event), command in zip(events, recorded, strict=True):
            self._push(command, event.at, rank, job.key)
        if any(isinstance(each, commands.JobLost) for each in recorded):
            return
        result = self.stubs.for_job(job, wait)
        if self._case.timeline is None and job.plugin and (result.takes or not result.commands):
            started = commands.JobStarted(execution_id=job.execution_id, job=job.number, worker="test")
            self._push(started, self._now - self._began, _FIRST, job.key)
        for message in result.commands:
            self._schedule(message, wait.name, self._now + result.takes, tag=job.key)

    def _send(self, message: Message) -> None:
        case = self._case
        if isinstance(message, Reply) and message.verdict != "done":
            raise ActionRefused(int(message.request), str(self.worker.vault().reveal(message.message)))
        if isinstance(message, FillPlace) and message.request and case.timeline is not None:
            message = message.request
        if isinstance(message, RequestSlot) and case.timeline is not None:
            # The timeline has the verdicts. This one is for an edited flow, which may ask later.
            grant = SlotVerdict(
                execution_id=message.execution_id,
                epoch=message.epoch,
                gate=message.gate,
                state=State.RUNNING,
                task=message.task,
            )
            self._push(grant, max((each.at for each in case.timeline), default=0), _LAST)
        elif isinstance(message, _ANSWERED_BY_TIMELINE) and case.timeline is not None:
            pass
        elif isinstance(message, FlowCommand | mailboxes.SendEvent) or (
            case.follow and isinstance(message, Command | StateChange)
        ):
            self._push(_copy_of(message), self._now - self._began, _FIRST)
        elif isinstance(message, StateChange) and message.over and case.others:  # They wait for its slots.
            self._pass_on([each for each in duties.of_ending(message) if isinstance(each, FlowCommand)])

    def _pass_on(self, effects: list[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Start):
                self.trace.started.append(effect)
            if isinstance(effect, SetTimer) and isinstance(effect.command, _KEPT_TIMERS):
                self._push(effect.command, effect.due - self._began, _FIRST)
            if isinstance(effect, Command | FlowCommand) and not isinstance(effect, commands.Purge):
                self._push(_copy_of(effect), self._now - self._began, _FIRST)

    def _deploy(self, key: str) -> None:
        """Deploys a flow without its schedules, which would start executions of their own.

        A pool that the test has not defined is made with no limit.
        """
        if is_pool(key):
            if not self.trace.rows.get(row := f"{slots.prefix_of(key)}/slots", Slots):
                self.trace.rows.put(row, Slots())
        elif key not in self._deployed and (latest := self._catalog.latest(key, self._as_of)):
            self._deployed.add(key)
            self.trace.rows.put(key, Deployed(latest=latest))
            slots.set_limit(self._context(), key, self._catalog.compile(latest).concurrency)

    def _schedule(self, item: object, name: str, due: int, *, rank: int = _FIRST, tag: object = None) -> None:
        """Queues the item at its place in the timeline, or else for when it is due."""
        for turn, event in self._timeline.get(name, ()):
            if event.command is None:
                self._push(item, event.at, turn, tag)
                return
        self._push(item, due - self._began, rank, tag)

    def _push(self, item: object, since_start: int, rank: int, tag: object = None) -> None:
        heappush(self._queue, (self._began + since_start, rank, next(self._numbers), tag, item))

    def _command(self, fields: dict[str, Any]) -> Command:
        kind = (vars(commands) | vars(mailboxes)).get(str(fields.get("type")))
        if not (isinstance(kind, type) and issubclass(kind, Command)):
            raise Unknown(f"the timeline has no command of type {fields.get('type')}")
        own = {"executionId": self._case.execution_id, "tenant": self._tenant, "worker": "test"}
        return msgspec.convert(own | fields, kind)

    def _action(self, number: int, action: Action) -> Command:
        case, execution_id = self._case, action.of or self._case.execution_id
        fields = exact_json.to_builtins(action) | {"type": command_of(action.do), "executionId": execution_id}
        if action.task:
            run = self.trace.runs(execution_id).get(action.task)
            fields["taskRunId"] = task_run_id(execution_id, run.number) if run else action.task
        if action.inputs:
            fields["inputs"] = self.stubs.packed(action.inputs, self._start(execution_id))
        return self._command(fields | ({"request": str(number)} if case.timeline is None else {}))


def action_name(number: int) -> str:
    return f"action {number + 1}"


def _settings_for(case: Case, settings: Settings) -> Settings:
    return replace(
        settings,
        globals={**settings.globals, **case.globals},
        envs={**settings.envs, **case.envs},
        kestra={**settings.kestra, **case.kestra},
        keep_executions=NEVER,
        running_limit=int(any(each.gated for each in case.timeline or ())),
    )


def _copy_of(message: Message) -> Message:
    """Copies a message, since the rules change in place both what they have sent and what they receive."""
    return exact_json.decode(exact_json.encode(message), type=type(message))
