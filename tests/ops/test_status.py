from contextlib import closing
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from streams.cli.status import _print
from streams.engine.records.flows import SteerTrigger
from streams.engine.records.holds import AddHold, RemoveHold
from streams.engine.records.reports import Holding, Report, TriggerFault
from streams.ops.metrics import ClusterMetrics
from streams.ops.roles import AGENT_INPUTS
from streams.ops.status import collector, hold_census, reporter
from streams.ops.status.collector import FORGOTTEN_MS, SILENT_MS, StatusCollector
from streams.ops.status.reporter import Reporter
from streams.runtime.errors import Unavailable
from streams.runtime.probe import MemoryProbe
from tests.support.engine import MINUTE, NOON
from tests.support.flows import HELLO
from tests.support.plugins import GATES
from tests.support.watching import LISTS, WatchingEngine, flow_with

ROLES = ("executor", "coordinator", "worker", "indexer")


class Watched(WatchingEngine):
    def __init__(self, directory):
        super().__init__(
            directory, slots=2, environ={"SECRET_TOKEN": "aHVudGVyMi1odW50ZXIy"}
        )  # hunter2-hunter2
        local = self.local
        self.reporter = Reporter(
            self.installation, "one", ROLES, local.loops, lambda: local.ready, local.worker.id
        )
        self.settle()

    def watch_triggers(self):
        local, roles, faults = self.local, (*ROLES, "trigger"), self.add_triggers().faults
        self.reporter = Reporter(self.installation, "one", roles, local.loops, lambda: True, None, faults)
        return faults

    def status(self, *scope, reported=True):
        if reported:
            self.reporter.report()
        with closing(StatusCollector(self.log)) as source:
            return source.status(*scope)

    def quiet_status(self, tenant=None):
        while self.turn():
            pass
        return self.status(tenant)

    def hear_from(self, **fields):
        report = Report(**{"replica": "two", "roles": ["api"], "started": NOON, "ready": True, **fields})
        self.log.write([self.installation.codec.encode(report, [])])


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setattr(reporter, "CENSUS_SECONDS", -1)
    monkeypatch.setattr(hold_census, "ROUND_PAUSE_SECONDS", 0)
    monkeypatch.setattr(hold_census, "SLICE_SECONDS", 60)
    with Watched(tmp_path) as engine:
        yield engine


def for_group(name):
    return f"id: for-{name}\ntasks: [{{id: job, type: test.Echo, workerGroup: {{key: {name}}}}}]"


def test_a_sound_installation(engine):
    engine.run(HELLO)
    status = engine.quiet_status()
    [replica], [group] = status.replicas, status.worker_groups
    assert (status.problems, replica.state, replica.roles) == ([], "ready", list(ROLES))
    assert (group.name, group.slots, group.busy, group.workers[0].replica) == ("default", 2, 0, replica.name)
    assert [each.replica for each in status.agents[0].partitions] == [replica.name] * 2
    assert {each.lag for each in status.agents} == {0}


def test_the_readings_are_those_of_the_agents(engine):
    agents = {(loop.agent.name, loop.agent.topic) for loop in engine.local.loops}
    assert agents == {(each.agent, each.topic) for each in AGENT_INPUTS if each.has_table}


def test_jobs_that_wait_for_a_slot(engine):
    ids = engine.start_many(5, engine.deploy("tasks: [{id: job, type: test.Wait}]"))
    status = engine.quiet_status()
    assert status.problems == [
        "The worker group default has 3 jobs waiting and no free slot of 2. Add workers, or raise --slots."
    ]
    for each in ids:
        GATES[each].set()
    engine.settle()
    assert engine.status().problems == []


def test_groups_without_workers_are_all_found_whatever_their_names(engine):
    names = ["a", "a-b", "a-b.c", "a.b", "a0", "a_b", "default-2", "z"]
    for count, name in enumerate(names, 1):
        engine.start_many(count, engine.deploy(for_group(name)))
    status = engine.quiet_status()
    waiting = {each.name: each.waiting for each in status.worker_groups if each.waiting}
    assert waiting == {name: count for count, name in enumerate(names, 1)}
    assert (
        status.problems[0]
        == "The worker group a has 1 job waiting and no worker. Start one with --worker-group a."
    )


def test_a_tenant_is_not_told_of_anothers_jobs(engine):
    for engine.tenant in ("acme", "rival"):
        engine.start_many(1, engine.deploy(for_group(f"{engine.tenant}-gpu")))
    assert len(engine.quiet_status().problems) == 2
    status = engine.status("acme")
    assert [each.name for each in status.worker_groups] == ["acme-gpu", "default"]
    assert "rival" not in repr(status)


def test_outside_triggers_that_no_replica_runs(engine):
    def watching(flow_id, **more):
        trigger = {"id": "news", "type": "io.kestra.plugin.core.http.Trigger", "uri": "http://127.0.0.1:1"}
        return {
            "id": flow_id,
            "tasks": [{"id": "a", "type": "Log", "message": "hi"}],
            "triggers": [trigger | more],
        }

    engine.deploy(watching("off", disabled=True))
    engine.deploy(f"id: daily\n{HELLO}\ntriggers: [{{id: daily, type: Schedule, cron: '@daily'}}]")
    assert engine.quiet_status().problems == []
    for flow_id in ("first", "second"):
        engine.deploy(watching(flow_id))
    assert engine.quiet_status().problems == [
        "No trigger replica is running, so nothing from outside starts test.first and 1 other flow."
    ]
    assert engine.status("rival").problems == engine.status("main", "other".__eq__).problems == []
    engine.hear_from(roles=["trigger"], version=engine.status().replicas[0].version)
    assert engine.status().problems == []


def test_an_agent_that_falls_behind(engine):
    engine.start_many(3, engine.deploy(HELLO))
    engine.log.clock.move_to(engine.log.now() + 5 * MINUTE)
    assert engine.status().problems == [
        "The executor agent is 3 records behind on execution-command, and the oldest has waited 5 minutes."
    ]


def test_a_replica_that_falls_silent_is_named_and_later_forgotten(engine):
    [replica] = engine.status().replicas
    engine.log.clock.move_to(NOON + SILENT_MS)
    problems = engine.status(reported=False).problems
    assert problems[0] == "No executor is running, so no execution can start or go on."
    assert problems[-1].startswith(f"The replica {replica.name} has been silent since 2030-01-14T12:00:00Z.")
    engine.log.clock.move_to(NOON + FORGOTTEN_MS)
    assert engine.status(reported=False).replicas == []


def test_a_stuck_replica_of_another_release_and_its_leaving(engine):
    engine.hear_from(version="99", stuck=["flow"])
    stuck, mixed = engine.status().problems
    assert stuck == "The replica two has an agent that is stuck. Restart it."
    assert mixed.startswith("The replicas run different releases: ")
    engine.hear_from(version="99", leaving=True)
    assert engine.status().problems == []


def test_the_latest_claim_on_a_partition_counts_with_its_restores_progress(engine):
    engine.reporter.report()
    engine.log.clock.move_to(NOON + 1)
    version = engine.status().replicas[0].version
    engine.log.clock.move_to(NOON + 2)
    engine.hear_from(version=version, holdings=[Holding(agent="flow", partition=1, restoring=12_000)])
    status = engine.status(reported=False)
    assert status.problems == [
        "Work on partition 1 of flow-command waits for a restore, with 12,000 records left."
    ]
    assert {each.name: each.state for each in status.replicas}["two"] == "restoring"


def test_no_worker_is_a_problem_before_any_job_waits(engine):
    engine.reporter = Reporter(
        engine.installation, "one", set(ROLES) - {"worker"}, engine.local.loops, lambda: True
    )
    engine.turn()
    assert engine.status().problems == ["No worker is running, so every task that needs one waits."]


def test_without_a_coordinator_the_workers_are_unknown_and_not_missing(engine, capsys):
    assert engine.status().worker_groups_known
    engine.reporter = Reporter(
        engine.installation, "one", ["executor", "worker", "indexer"], [], lambda: True
    )
    _print(status := engine.status())
    assert (status.worker_groups, status.worker_groups_known) == ([], False)
    said = capsys.readouterr().out
    assert "are unknown until a coordinator has counted them" in said
    assert "No coordinator is running" in said
    assert "no worker" not in said.lower()


def test_figures_from_before_an_outage_say_that_they_are_old(engine, monkeypatch, capsys):
    def unanswered(*_):
        raise Unavailable("Kafka did not tell the offsets")

    seconds = [100.0]
    monkeypatch.setattr(collector, "time", SimpleNamespace(monotonic=lambda: seconds[0]))
    engine.reporter.report()
    with closing(StatusCollector(engine.log)) as asked:
        assert asked.status().problems == []
        with monkeypatch.context() as outage:
            outage.setattr(MemoryProbe, "tail", unanswered)
            seconds[0] += 300
            _print(old := asked.status())
            assert generate_latest(ClusterMetrics(asked.status)).endswith(b"\nheadrace_kafka_up 0.0\n")
            with pytest.raises(Unavailable):
                engine.status()
        new = asked.status()
    assert (old.stale, old.age_seconds, old.worker_groups_known) == (True, 300, False)
    assert [each.state for each in old.replicas] == ["unknown"]
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "As of 2030-01-14T12:00:00Z, 5 min 0 s ago.",
        "",
        "Nothing is known of the present, and the figures are 5 minutes old. Kafka did not tell the offsets.",
    ]
    assert (new.stale, new.age_seconds, new.problems) == (False, 0, [])


def refused(source, token="abc"):
    LISTS[source] = ["refuse"]
    return {"type": "test.NewItems", "source": source, "token": token, "interval": "PT0.1S"}


@pytest.mark.parametrize("ending", ["mended", "disabled"])
def test_a_failing_trigger_is_named_to_its_tenant_for_as_long_as_it_fails(engine, ending):
    faults = engine.watch_triggers()
    engine.deploy(flow_with(refused(ending)))
    engine.until(faults)
    assert engine.status("main").problems == [
        "The trigger watch of test.flow is failing: the token abc was refused."
    ]
    assert "of test.flow in the tenant main is failing" in engine.status().problems[0]
    assert b"\nheadrace_failing_triggers 1.0\n" in generate_latest(ClusterMetrics(engine.status))
    rivals = engine.status("rival")
    assert (rivals.problems, rivals.failing_triggers, rivals.trigger_faults) == ([], 0, [])
    if ending == "mended":
        LISTS[ending].clear()
    else:
        engine.do(SteerTrigger, namespace="test", flow_id="flow", trigger_id="watch", disabled=True)
    engine.until(lambda: not faults())
    assert engine.status().problems == []


def test_no_report_holds_the_error_of_a_trigger_with_a_secret(engine):
    faults = engine.watch_triggers()
    engine.deploy(flow_with(refused("secret", "{{ secret('TOKEN') | upper | replace({'2': '3'}) }}")))
    engine.until(faults)
    assert "hunter" not in repr(engine.reporter.report()).lower()
    assert engine.status("main").problems == [
        "The trigger watch of test.flow is failing: "
        "Its error may hold a secret, so see `headrace trigger list`."
    ]


def test_one_tenants_many_faults_are_counted_and_hide_nobody_elses(engine):
    faults = [TriggerFault(flow=f"a:test:f{number}", trigger="t", error="e" * 300) for number in range(5000)]
    faults.append(TriggerFault(flow="z:test:last", trigger=None, error="It does not load"))
    loops = engine.local.loops
    engine.reporter = Reporter(engine.installation, "one", ROLES, loops, lambda: True, None, lambda: faults)
    assert engine.status("z").problems == ["Every outside trigger of test.last is failing: It does not load."]
    assert engine.status("a").problems[5:] == [
        "That leaves out 4,995 failing triggers. See `headrace trigger list`."
    ]
    assert engine.status().failing_triggers == 5001
    assert [engine.status("z", each.__eq__).failing_triggers for each in ("test", "other")] == [1, 0]
    assert engine.status("z", "other".__eq__).problems == []


@pytest.fixture
def busy(engine):
    """Gives what each hold's status says, once the executor has counted."""

    def count(tenant=None):
        engine.quiet_status()
        engine.log.clock.move_to(engine.log.now() + hold_census.SETTLE_MS)
        return [(each.busy, each.quiet) for each in engine.quiet_status(tenant).holds]

    return count


@pytest.mark.parametrize("drains", [False, True])
def test_a_hold_is_quiet_once_its_tasks_or_its_executions_have_ended(engine, busy, drains):
    tasks = "tasks: [{id: job, type: test.Wait}, {id: nap, type: Sleep, duration: PT1H}]"
    engine.deploy(tasks)
    ids = [engine.start(execution_id=name) for name in ("a", "a-b")]
    engine.do(AddHold, namespace="test", reason="maintenance", drains=drains)
    engine.do(AddHold, namespace="test.below", reason="another")
    engine.start()
    assert busy() == [(2, False), (0, True)]
    assert busy("stranger") == []
    for each in ids:
        GATES[each].set()
    engine.pass_time(MINUTE)
    assert busy()[0] == ((2, False) if drains else (0, True))
    engine.pass_time(61 * MINUTE)
    assert busy()[0] == (0, True)
    engine.do(RemoveHold, namespace="test.below")
    assert len(busy()) == 1


def test_a_hold_is_not_quiet_until_every_executor_has_counted(engine, busy):
    engine.do(AddHold, reason="maintenance")
    assert busy() == [(0, True)]
    engine.pass_time(1)
    engine.hear_from(roles=["executor"], version="0", holdings=[Holding(agent="executor", partition=0)])
    assert [(each.busy, each.quiet) for each in engine.status(reported=False).holds] == [(None, False)]


def test_held_flows_are_no_problem(engine):
    engine.do(AddHold, reason="maintenance")
    engine.deploy(
        flow_with(refused("held")),
        f"id: often\ntriggers: [{{id: t, type: Schedule, cron: '* * * * *'}}]\n{HELLO}",
    )
    engine.start("often")
    lateness = []
    for loop in engine.local.loops:
        loop.observers.append(lambda transaction: lateness.extend(transaction.lateness))
    engine.pass_time(10 * MINUTE)
    assert engine.quiet_status().problems == []
    engine.do(RemoveHold)
    engine.pass_time(MINUTE)
    assert max(lateness) < 1000
