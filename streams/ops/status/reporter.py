"""Tells the installation what this replica is and holds, which Kafka's own tools cannot see."""

import logging
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from heapq import nlargest
from importlib.metadata import version
from threading import Event
from typing import Generic, TypeVar

from msgspec.structs import replace

from streams.agents.dispatcher import Dispatcher
from streams.agents.executor import Executor
from streams.agents.flow import FlowAgent
from streams.engine.dispatch.census import census
from streams.engine.flows import pools
from streams.engine.levels import LEVEL
from streams.engine.records.reports import Holding, PoolCensus, Report, TriggerFault, TriggerLag
from streams.installation import Installation
from streams.ops.status.hold_census import HoldCensus
from streams.runtime.errors import Unavailable
from streams.runtime.loop import Loop
from streams.runtime.table import Table

logger = logging.getLogger(__name__)

T = TypeVar("T")

TRIGGER_FAULTS_MAX, TRIGGER_FAULTS_A_TENANT = 400, 5  # A report only counts the faults past these.
POOLS_REPORTED_MAX = 2000  # With the longest names, a report still fits in a record.
LAGS_REPORTED_MAX = 500  # those of the triggers that are furthest behind
REPORT_SECONDS = 2.0
STARTING_SECONDS = 0.5  # between the reports of a replica that is not ready
CENSUS_SECONDS = 1.0
SKEW_MS_MAX = 5000


class Reporter:
    """`identity` tells this replica from others on the same machine, and should survive a restart."""

    def __init__(
        self,
        installation: Installation,
        identity: str,
        roles: Collection[str],
        loops: Sequence[Loop],
        is_ready: Callable[[], bool],
        worker: str | None = None,
        trigger_faults: Callable[[], Sequence[TriggerFault]] = list,
        trigger_lags: Callable[[], Sequence[TriggerLag]] = list,
    ) -> None:
        self._installation = installation
        self._loops = loops
        self._is_ready = is_ready
        self._trigger_faults = trigger_faults
        self._trigger_lags = trigger_lags
        self._groups = _Tally(loops, Dispatcher.name, census)
        self._pools = _Tally[PoolCensus](
            loops,
            FlowAgent.name,
            lambda rows: pools.census(rows, installation.log.now()),
            ages=lambda pool: pool.taken > 0,  # A rate's slots cool without a commit.
        )
        self._holds = [HoldCensus(installation, loop) for loop in loops if loop.agent.name == Executor.name]
        self._constants = Report(
            replica=f"{socket.gethostname()}-{identity[:6]}",
            roles=list(roles),
            version=version("headrace"),
            started=installation.log.now(),
            ready=False,
            level=LEVEL,
            worker=worker,
        )

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            stop.wait(REPORT_SECONDS if self.report().ready else STARTING_SECONDS)
        self._write(replace(self._constants, leaving=True))

    def report(self) -> Report:
        failing = self._trigger_faults()
        report = replace(
            self._constants,
            ready=self._is_ready(),
            failing_triggers=dict(Counter(each.tenant for each in failing)),
            trigger_faults=_first_of_each_tenant(failing),
            trigger_lags=nlargest(
                LAGS_REPORTED_MAX, self._trigger_lags(), lambda it: sum(it.records.values())
            ),
            stuck=[loop.agent.name for loop in self._loops if loop.is_stuck],
            holdings=[holding for loop in self._loops for holding in _holdings(loop)],
            groups=self._groups.found,
            pools=self._pools.found[:POOLS_REPORTED_MAX],
            busy_under_holds=next((each.busy for each in self._holds), {}),
            faults=[*self._installation.faults.values(), *self._own_faults()],
        )
        self._write(report)
        return report

    def _own_faults(self) -> Iterator[str]:
        if (mirror := self._installation.mirror).fault:
            mirror.refresh()  # An idle replica would not notice that the record has been passed over.
        if fault := mirror.fault:
            yield f"Whatever needs the rest of the catalog waits, because {fault}"
        if abs(skew := self._installation.log.skew()) > SKEW_MS_MAX:
            side = "ahead of" if skew > 0 else "behind"
            yield f"Its clock is {abs(skew) / 1000:,.0f} s {side} Kafka's, which timers go by."
        for loop in self._loops:
            for stall in loop.stalls:
                place = f"{loop.agent.topic} {stall.partition} {stall.offset}"
                yield (
                    f"The {loop.agent.name} agent does not get past offset {stall.offset} of partition "
                    f"{stall.partition} of {loop.agent.topic}: {stall.reason.rstrip('.')}. If that record is "
                    f"at fault, `headrace skip record {place}` makes a dead letter of it."
                )

    def _write(self, report: Report) -> None:
        try:
            self._installation.log.write([self._installation.codec.encode(report, [])])
        except Unavailable as error:  # The agents log the outage themselves.
            logger.debug("A report is dropped: %s", error)


class _Tally(Generic[T]):
    """What `count` finds in an agent's tables. It runs on that agent's thread, which alone may read them.

    `ages` says of a finding whether time alone may change it.
    """

    def __init__(
        self,
        loops: Sequence[Loop],
        agent: str,
        count: Callable[[Table], Iterable[T]],
        ages: Callable[[T], bool] = lambda _: False,
    ) -> None:
        self.found: list[T] = []
        self._count, self._ages = count, ages
        self._partitions: set[int] = set()
        self._due = 0.0
        self._commits = 0
        self._is_ageing = False
        for loop in loops:
            if loop.agent.name == agent:
                loop.on_turn.append(partial(self._renew, loop))

    def _renew(self, loop: Loop) -> None:
        commits = loop.counts["transactions"]
        is_stale = (commits != self._commits or self._is_ageing) and time.monotonic() > self._due
        # A new partition is counted at once, or its groups would seem to have no workers.
        if is_stale or loop.shards.keys() != self._partitions:
            counts = loop.inspect_tables(lambda table: list(self._count(table)))
            self.found = [each for found in counts for each in found]
            self._commits, self._is_ageing = commits, any(map(self._ages, self.found))
            self._partitions, self._due = set(loop.shards), time.monotonic() + CENSUS_SECONDS


def _first_of_each_tenant(faults: Sequence[TriggerFault]) -> list[TriggerFault]:
    """Tenants take turns, so that one with many faults does not hide another's."""
    seen, turns = Counter[str](), [list[TriggerFault]() for _ in range(TRIGGER_FAULTS_A_TENANT)]
    for each in faults:
        if seen[each.tenant] < len(turns):
            turns[seen[each.tenant]].append(each)
        seen[each.tenant] += 1
    return [each for turn in turns for each in turn][:TRIGGER_FAULTS_MAX]


def _holdings(loop: Loop) -> list[Holding]:
    name = loop.agent.name
    return [
        *(
            Holding(agent=name, partition=number, restoring=left)
            for number, left in dict(loop.restoring).items()
        ),
        *(
            Holding(agent=name, partition=number, position=shard.position or 0)
            for number, shard in dict(loop.shards).items()
        ),
    ]
