"""The `trigger` role: runs the outside triggers of this replica's share of the flows. It holds no state."""

import logging
from collections.abc import Container
from contextlib import closing
from threading import Event
from typing import Protocol

from streams.client.requests import Client
from streams.engine.records.flows import Revision
from streams.engine.records.reports import TriggerFault
from streams.flow.loading.loader import FlowError
from streams.flow.model import Trigger
from streams.installation import Installation
from streams.triggers.runner import TriggerRunner

logger = logging.getLogger(__name__)

TURN_SECONDS = 0.25

_UNLOADABLE = "The flow does not load on the trigger replica, whose log says why"


class Assignment(Protocol):
    """Which partitions of `flow-command` have their flows watched here. Two replicas may briefly overlap."""

    def partitions(self) -> Container[int] | None:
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


class Triggers:
    def __init__(self, installation: Installation, assignment: Assignment) -> None:
        self.ready = False
        self.runners: dict[tuple[str, int, str], TriggerRunner] = {}  # by flow, revision and trigger
        self._installation = installation
        self._assignment = assignment
        self._client = Client(installation)
        self._stopping: list[TriggerRunner] = []
        self._unloadable: list[str] = []

    def faults(self) -> list[TriggerFault]:
        """Any thread may call it."""
        return [TriggerFault(flow=flow, trigger=None, error=_UNLOADABLE) for flow in self._unloadable] + [
            TriggerFault(flow=flow, trigger=trigger, error=error)
            for (flow, _, trigger), runner in sorted(self.runners.copy().items())
            if (error := runner.error)
        ]

    def run(self, stop: Event) -> None:
        seen = None
        with closing(self._client), closing(self._assignment):
            try:
                while not stop.is_set():
                    self._client.poll(TURN_SECONDS)
                    partitions, as_of = self._assignment.partitions(), self._installation.mirror.refresh()
                    if partitions is not None and (partitions, as_of) != seen:
                        self._keep_only(self._wanted(partitions, as_of))
                        self.ready, seen = True, (partitions, as_of)
            finally:
                self._keep_only({})
                for runner in self._stopping:
                    runner.join()

    def _wanted(
        self, partitions: Container[int], as_of: int
    ) -> dict[tuple[str, int, str], tuple[Revision, Trigger]]:
        catalog, codec = self._installation.catalog, self._installation.codec
        self._unloadable = []
        return {
            (revision.flow, revision.revision, trigger.id): (revision, trigger)
            for revision in catalog.flows(as_of)
            if codec.partition("flow-command", revision.flow) in partitions
            and not catalog.skips(revision.flow)
            for trigger in self._live_triggers(revision)
        }

    def _live_triggers(self, revision: Revision) -> list[Trigger]:
        if "triggers" not in revision.source:
            return []
        try:
            flow = self._installation.catalog.compile(revision)
        except FlowError as error:
            logger.warning("The triggers of %s cannot be loaded: %s", revision.flow, error)
            self._unloadable.append(revision.flow)
            return []
        return [
            each for each in flow.triggers if each.kind == "outside" and not (each.disabled or flow.disabled)
        ]

    def _keep_only(self, wanted: dict[tuple[str, int, str], tuple[Revision, Trigger]]) -> None:
        self._stopping = [runner for runner in self._stopping if runner.is_alive()]
        for name in self.runners.keys() - wanted.keys():
            self._stopping.append(runner := self.runners.pop(name))
            runner.stop()
        for name in wanted.keys() - self.runners.keys():
            self.runners[name] = runner = TriggerRunner(self._client, *wanted[name])
            runner.start()
