"""The `trigger` role: runs the outside triggers of this replica's share of the flows. It holds no state.

Each flow has one replica as its home. A trigger that reads partitions runs on all of them, with a share each.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import closing
from threading import Event
from typing import NamedTuple, Protocol

from streams.client.requests import Client
from streams.engine.levels import FIRST_LEVEL
from streams.engine.records.flows import Revision
from streams.engine.records.reports import TriggerFault, TriggerLag
from streams.flow.loading.loader import FlowError
from streams.flow.model import Trigger
from streams.installation import Installation
from streams.tasks.triggers.kafka import KAFKA_TRIGGER
from streams.triggers.kafka.call import Share
from streams.triggers.runner import TriggerRunner

logger = logging.getLogger(__name__)

TURN_SECONDS = 0.25

_UNLOADABLE = "The flow does not load on the trigger replica, whose log says why"


class Assignment(Protocol):
    """Which partitions of `flow-command` have their flows watched here. Two replicas may briefly overlap."""

    def partitions(self) -> Collection[int] | None:
        """Returns None until the group has assigned them."""

    def close(self) -> None: ...


class AllPartitions:
    """The assignment of a replica that runs alone."""

    def __init__(self, installation: Installation) -> None:
        self._all = range(installation.log.partitions("flow-command"))

    def partitions(self) -> range:
        return self._all

    def close(self) -> None:
        pass


class _Watch(NamedTuple):
    flow: str
    revision: int
    trigger_id: str
    share: Share | None


class Triggers:
    def __init__(self, installation: Installation, assignment: Assignment) -> None:
        self.ready = False
        self.runners: dict[_Watch, TriggerRunner] = {}
        self._installation = installation
        self._assignment = assignment
        self._client = Client(installation)
        self._stopping: list[TriggerRunner] = []
        self._unloadable: list[str] = []

    def faults(self) -> list[TriggerFault]:
        """Any thread may call it. A trigger's error is in its cursor, so its home tells of it for all."""
        return [TriggerFault(flow=flow, trigger=None, error=_UNLOADABLE) for flow in self._unloadable] + [
            TriggerFault(flow=watch.flow, trigger=watch.trigger_id, error=error)
            for watch, runner in sorted(self.runners.copy().items(), key=lambda each: each[0][:3])
            if (error := runner.error) and (watch.share is None or watch.share.is_home)
        ]

    def lags(self) -> list[TriggerLag]:
        """Any thread may call it."""
        return [
            TriggerLag(flow=watch.flow, trigger=watch.trigger_id, records=dict(lag))
            for watch, runner in self.runners.copy().items()
            if (lag := runner.lag)
        ]

    def run(self, stop: Event) -> None:
        seen = None
        with closing(self._client), closing(self._assignment):
            try:
                while not stop.is_set():
                    self._client.poll(TURN_SECONDS)
                    partitions, as_of = self._assignment.partitions(), self._installation.mirror.refresh()
                    if partitions is not None and (partitions, as_of) != seen:
                        self._keep_only(dict(self._wanted(partitions, as_of)))
                        self.ready, seen = True, (partitions, as_of)
            finally:
                self._keep_only({})
                for runner in self._stopping:
                    runner.join()

    def _wanted(
        self, partitions: Collection[int], as_of: int
    ) -> Iterator[tuple[_Watch, tuple[Revision, Trigger]]]:
        installation, self._unloadable = self._installation, []
        count = installation.log.partitions("flow-command")
        is_spread = installation.shared_settings().level > FIRST_LEVEL
        for revision in installation.catalog.flows(as_of):
            home = installation.codec.partition("flow-command", revision.flow)
            share = Share(frozenset(partitions), count, home, is_spread)
            is_shared = is_spread and bool(partitions) and KAFKA_TRIGGER in revision.source
            if not (share.is_home or is_shared) or installation.catalog.skips(revision.flow):
                continue
            for trigger in self._live_triggers(revision, is_home=share.is_home):
                own = share if trigger.type == KAFKA_TRIGGER else None
                is_held = installation.catalog.stops_polling(revision.flow, trigger, as_of)
                if (own or share.is_home) and not is_held:
                    yield _Watch(revision.flow, revision.revision, trigger.id, own), (revision, trigger)

    def _live_triggers(self, revision: Revision, *, is_home: bool) -> list[Trigger]:
        if "triggers" not in revision.source:
            return []
        try:
            flow = self._installation.catalog.compile(revision)
        except FlowError as error:
            logger.warning("The triggers of %s cannot be loaded: %s", revision.flow, error)
            self._unloadable += [revision.flow] if is_home else []
            return []
        return [
            each for each in flow.triggers if each.kind == "outside" and not (each.disabled or flow.disabled)
        ]

    def _keep_only(self, wanted: dict[_Watch, tuple[Revision, Trigger]]) -> None:
        self._stopping = [runner for runner in self._stopping if runner.is_alive()]
        for name in self.runners.keys() - wanted.keys():
            self._stopping.append(runner := self.runners.pop(name))
            runner.stop()
        for name in wanted.keys() - self.runners.keys():
            self.runners[name] = runner = TriggerRunner(self._client, *wanted[name], name.share)
            runner.start()
