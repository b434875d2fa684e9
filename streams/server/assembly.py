"""Starts a replica with all that its plan asks for, and runs it until it is told to stop.

What only some roles need is imported by the function that starts it.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

from streams.installation.identities import Identities
from streams.ops.logging.executions import log_executions
from streams.ops.status.reporter import Reporter
from streams.runtime.kafka.admin import LAYOUT, group_sizes
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.memory import MemoryLog
from streams.server.lifetime import Signals, settle_memory
from streams.server.local import LocalEngine
from streams.server.membership import Membership
from streams.server.plan import Plan
from streams.server.replica import Replica, replica_name
from streams.server.settings.server import open_history
from streams.triggers.agent import AllPartitions, Triggers
from streams.triggers.group import TriggerGroup

if TYPE_CHECKING:
    from streams.history import History
    from streams.server.history_check import HistoryCheck

logger = logging.getLogger(__name__)


def run_replica(
    plan: Plan,
    log: KafkaLog | MemoryLog,
    signals: Signals,
    spare_keys: Sequence[str] = (),
    has_lost_broker: Callable[[], bool] = lambda: False,
) -> None:
    """Returns on a signal or on losing its own broker. If a role fails, this raises that role's error."""
    with ExitStack() as stack:
        replica = _assemble(stack, plan, log, spare_keys)

        def has_failed() -> bool:
            return replica.stopping.is_set() or has_lost_broker()

        signals.wait(lambda: replica.ready or has_failed())
        if not signals.count and not has_failed():
            settle_memory()
            plan.readiness.report()
            where = "in memory" if isinstance(log, MemoryLog) else f"on {log.cluster.address}"
            port = f", at http://{plan.server.host}:{plan.port}" if plan.port else ""
            logger.info("Ready: %s %s%s", ", ".join(plan.roles), where, port)
        signals.wait(has_failed)
        logger.info("Stopping")


def _assemble(stack: ExitStack, plan: Plan, log: KafkaLog | MemoryLog, spare_keys: Sequence[str]) -> Replica:
    engine, data_dir, roles, in_memory = plan.engine, plan.data_dir, plan.roles, isinstance(log, MemoryLog)
    if isinstance(log, MemoryLog):  # This log keeps a record only while a reader has yet to read it.
        stack.enter_context(closing(log.reader(LAYOUT, {0: 0})))
    elif log.schemas and "executor" in roles:  # Registering now spares a step the wait.
        log.schemas.frame("execution-state-change", "StateChange")
    settings = engine.for_rules(spare_keys, in_memory=in_memory)
    installation = engine.installation(log, settings, engine.storage_in(data_dir), data_dir)
    stack.callback(installation.close)
    membership, history, history_check = Membership(installation, roles), None, None
    if {"indexer", "api"} & {*roles} or ("worker" in roles and plan.server.history_url):
        from streams.server.history_check import HistoryCheck

        history = opened = stack.enter_context(open_history(plan.server.history_url, data_dir))
        installation.history = lambda: opened
        membership.checks["history"] = history_check = HistoryCheck(opened, is_indexer="indexer" in roles)
    membership.join()
    replica = Replica(
        installation,
        () if in_memory else roles,
        data_dir,
        engine.worker_group,
        engine.slots,
        engine.drain / 1000,
    )
    stack.enter_context(replica)
    replica.spawn("membership", partial(membership.watch, replica.stopping))
    if isinstance(log, MemoryLog):
        _start_in_memory(replica, plan, log, history)
    elif history and history_check and "indexer" in roles:
        _start_indexer(replica, plan, log, history, history_check)
    triggers = _start_triggers(replica, log) if "trigger" in roles else None
    if plan.flows:
        from streams.server.redeploy import Redeployer

        redeployer = Redeployer(installation, plan.flows, engine.config)
        replica.checks.append(redeployer.has_deployed.is_set)
        replica.spawn("flows", partial(redeployer.run, replica.stopping))
    _start_reporting(replica, plan, triggers)
    if plan.port:  # This comes last, so that the port never says "ready" before every check is there.
        _start_http(replica, plan, plan.port, history)
    return replica


def _start_in_memory(replica: Replica, plan: Plan, log: MemoryLog, history: "History | None") -> None:
    from streams.indexer.writer import LocalIndexer

    engine = LocalEngine(replica.installation, log, plan.engine.slots, all_groups=True)

    def turn_until_stopped() -> None:
        with closing(engine):
            engine.run(replica.stopping)

    if history:
        indexer = LocalIndexer(log, history, plan.server.history_retention)
        replica.checks.append(lambda: indexer.ready)
        replica.spawn("indexer", partial(indexer.run, replica.stopping))
    replica.loops += engine.loops
    replica.spawn("engine", turn_until_stopped)


def _start_indexer(
    replica: Replica, plan: Plan, log: KafkaLog, history: "History", check: "HistoryCheck"
) -> None:
    from streams.indexer.agent import run_indexer

    joined = Event()
    replica.checks.append(joined.is_set)
    claim = partial(check.claim, Identities(log), lambda: any(group_sizes(log, ["indexer"]).values()))
    index = partial(
        run_indexer,
        retention=plan.server.history_retention,
        data_dir=plan.data_dir / "indexer",
        on_migrated=claim,
        on_ready=joined.set,
        passed_over=replica.installation.codec.passed_over,
        faults=replica.installation.faults,
    )
    replica.spawn("indexer", partial(index, log.cluster, history, replica.stopping))


def _start_triggers(replica: Replica, log: KafkaLog | MemoryLog) -> Triggers:
    assignment = (
        AllPartitions(replica.installation) if isinstance(log, MemoryLog) else TriggerGroup(log.cluster)
    )
    triggers = Triggers(replica.installation, assignment)
    replica.checks.append(lambda: triggers.ready)
    replica.spawn("triggers", partial(triggers.run, replica.stopping))
    return triggers


def _start_reporting(replica: Replica, plan: Plan, triggers: Triggers | None) -> None:
    """Starts the log of executions, the reports that `headrace status` reads, and the traces."""
    loops, worker = replica.loops, replica.worker.id if replica.worker else None
    log_executions(loops)
    name, watched = (
        replica_name(plan.data_dir),
        (triggers.faults, triggers.lags) if triggers else (list, list),
    )
    reporter = Reporter(
        replica.installation, name, plan.roles, loops, lambda: replica.ready, worker, *watched
    )
    replica.spawn("reporter", partial(reporter.run, replica.stopping))
    if plan.server.otlp_endpoint and "executor" in plan.roles:
        from streams.ops.tracing import Tracer

        replica.spawn("tracer", partial(Tracer(plan.server.otlp_endpoint, loops).run, replica.stopping))


def _start_http(replica: Replica, plan: Plan, port: int, history: "History | None") -> None:
    from streams.api.server import serve_http

    server, api = plan.server, None
    if history and "api" in plan.roles:
        from streams.api.app import Api

        api = Api(replica.installation, history, server.access(plan.engine.config))
    serve = partial(serve_http, server.host, port, replica.stopping, metrics_port=server.metrics_port)

    def is_ready() -> bool:
        return replica.ready and plan.readiness.of_others

    replica.spawn("http", partial(serve, ready=is_ready, loops=replica.loops, api=api))
