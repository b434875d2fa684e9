from contextlib import closing

import pytest

from streams.agents import reporter
from streams.agents.reporter import Reporter
from streams.agents.roles import READINGS
from streams.agents.survey import FORGOTTEN_MS, SILENT_MS, Survey
from streams.engine.records.reports import Holding, Report
from tests.api.flows import HELLO
from tests.support.engine import MINUTE, NOON, MemoryEngine
from tests.support.plugins import GATES

ROLES = ("executor", "coordinator", "worker", "indexer")


class Watched(MemoryEngine):
    def __init__(self, directory):
        super().__init__(directory, slots=2)
        local = self.local
        self.reporter = Reporter(
            self.installation, "one", ROLES, local.loops, lambda: local.ready, local.worker.id
        )
        self.settle()

    def status(self, tenant=None, *, reported=True):
        if reported:
            self.reporter.report()
        with closing(Survey(self.log)) as survey:
            return survey.status(tenant)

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
    assert agents == {(each.agent, each.topic) for each in READINGS if each.has_table}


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
    assert engine.status("rival").problems == []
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
