"""Tasks that read and purge history, on a whole engine."""

import base64
from contextlib import closing

import httpx
import pytest

from streams.history import History
from streams.runtime.kafka.broker import free_port
from streams.tasks import Context, task
from streams.worker import task_history
from tests.support.command import await_ready, called, headrace, save
from tests.support.engine import HOUR, MemoryEngine
from tests.support.postgres import Postgres
from tests.support.processes import HEADRACE
from tests.support.waiting import until

CORE = "io.kestra.plugin.core."
FAILING = """
id: failing
tasks:
  - {id: say, type: Log, message: about to fail}
  - {id: file, type: Write, content: x}
  - {id: count, type: test.Count}
  - {id: fail, type: Fail}
"""
ALERT = f"""
id: alert
tasks:
  - {{id: fetch, type: {CORE}log.Fetch, executionId: "{{{{ trigger.executionId }}}}", tasksId: [say]}}
  - {{id: tell, type: Log, message: "it said {{{{ fromIon(read(outputs.fetch.uri)).message }}}}"}}
triggers:
  - id: failed
    type: Flow
    states: [FAILED]
    conditions: [{{type: ExecutionFlow, namespace: test, flowId: failing}}]
"""
COUNT = """echo '::{"metrics": [{"name": "rows", "type": "counter", "value": 3}]}::'"""
SCRIPTED = {
    "id": "failing",
    "tasks": [
        {"id": "say", "type": "Shell", "commands": ["echo about to fail", COUNT]},
        {"id": "fail", "type": "Fail"},
    ],
}


@task("test.Count")
def count(context: Context, *, tag: str = "t"):
    context.metric("rows", 3, tag=tag)


@task("test.Look")
def look(context: Context, *, at: str):
    history = context.history
    return {
        "state": (history.execution(at) or {"state": {}})["state"].get("current"),
        "failed": [each["id"] for each in history.executions(namespace="test", states=["FAILED"])],
        "log": [each["message"] for each in history.logs(at, level="INFO")],
    }


@pytest.fixture
def engine(tmp_path):
    with MemoryEngine(tmp_path, environ={"SECRET_KEY": base64.b64encode(b"hunter2").decode()}) as engine:
        yield engine


def outputs(engine, type_, **properties):
    run = one(engine, type_, **properties)
    assert run["state"]["current"] == "SUCCESS", run.get("error")
    return run["outputs"]


def one(engine, type_, **properties):
    name = type_ if type_.startswith("test.") else CORE + type_
    engine.deploy({"id": "one", "namespace": "ops", "tasks": [{"id": "a", "type": name, **properties}]})
    return engine.end(engine.start("one", namespace="ops")).run("a")


def test_a_task_sees_its_own_tenants_history_and_no_other(engine, monkeypatch):
    monkeypatch.setattr(task_history, "LINES_AT_ONCE", 1)
    failed = engine.run(FAILING)["id"]
    seen = outputs(engine, "test.Look", at=failed)
    assert seen == {"state": "FAILED", "failed": [failed], "log": ["about to fail", "Task failure"]}
    engine.tenant = "other"
    assert outputs(engine, "test.Look", at=failed) == {"state": None, "failed": [], "log": []}
    assert f"no execution {failed}" in one(engine, "log.Fetch", executionId=failed)["error"]
    purged = outputs(engine, "execution.PurgeExecutions", endDate="2031-01-01T00:00:00Z", namespace="test")
    assert purged["executionsCount"] == 0


def test_a_metric_is_no_line_of_the_log_and_hides_secrets(engine):
    done = engine.run("""tasks: [{id: a, type: test.Count, tag: "{{ secret('KEY') }}"}]""")["id"]
    history = engine.installation.history()
    [line] = history.search_metrics("main").results
    assert (line.task_id, line.metric.value, line.metric.tags) == ("a", 3, {"tag": "******"})
    assert (engine.lines(done), history.logs("main", done), history.search_logs("main").total) == ([], [], 0)


@pytest.fixture(params=["sqlite", "postgresql"])
def history(request, engine):
    """The engine's history, on each database."""
    if request.param == "postgresql":
        server = request.getfixturevalue("postgres")
        request.getfixturevalue("monkeypatch").setattr(
            "streams.history.History", lambda _: History(server.new_database())
        )
    return engine.installation.history


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


def test_executions_are_purged_by_date_state_and_namespace(engine, history):
    old, succeeded = engine.run(FAILING), engine.run("tasks: [{id: a, type: Log, message: kept}]")
    paused = engine.reach(
        engine.start(engine.deploy("{id: paused, tasks: [{id: a, type: Pause}]}")), "PAUSED"
    )
    engine.pass_time(2 * HOUR)
    recent = engine.run(FAILING)
    limit = {"endDate": "2030-01-14T13:00:00Z"}

    def purge(**properties):
        return list(outputs(engine, "execution.PurgeExecutions", **limit, **properties).values())

    assert purge(namespace="tes") == [0, 0, 0, 0]
    assert purge(states=["FAILED"], purgeExecution=False, purgeLog=False, purgeStorage=False) == [0, 0, 1, 0]
    assert purge(states=["FAILED"]) == [1, 2, 0, 1]
    assert not engine.installation.services.files.stat("main", old.run("file")["outputs"]["uri"])
    assert purge(namespace="test") == [1, 1, 0, 0]
    kept = [bool(history().head("main", each["id"])) for each in (old, succeeded, paused, recent)]
    assert kept == [False, False, True, True]


@pytest.mark.parametrize(("spared", "left"), [("purgeLog", (2, 0)), ("purgeMetric", (0, 1))])
def test_a_purge_of_executions_keeps_the_lines_that_it_is_told_to(engine, history, spared, left):
    failed = engine.run(FAILING)["id"]
    scope = {"endDate": "2031-01-01T00:00:00Z", "namespace": "test"}
    counts = outputs(engine, "execution.PurgeExecutions", **scope, **{spared: False})
    assert (counts["executionsCount"], counts["logsCount"], counts["metricsCount"]) == (
        1,
        2 - left[0],
        1 - left[1],
    )
    assert outputs(engine, "test.Look", at=failed)["state"] is None
    assert (len(history().logs("main", failed)), history().search_metrics("main").total) == left


def test_logs_are_purged_by_level_and_metrics_stay(engine, history):
    failed, limit = engine.run(FAILING)["id"], {"endDate": "2031-01-01T00:00:00Z"}
    assert outputs(engine, "log.PurgeLogs", endDate="2020-01-01T00:00:00Z") == {"count": 0}
    assert outputs(engine, "log.PurgeLogs", **limit, executionId="another") == {"count": 0}
    assert outputs(engine, "log.PurgeLogs", **limit, purgeExecutionLogs=False)["executionLogsCount"] == 0
    assert outputs(engine, "log.PurgeLogs", **limit, executionId=failed, logLevels=["INFO", "TRACE"]) == {
        "count": 1
    }
    assert [each.line.level for each in history().logs("main", failed)] == ["ERROR"]
    assert history().search_metrics("main").total == 1


@pytest.mark.parametrize(
    ("type", "name", "empty"),
    [
        ("log.PurgeLogs", "namespace", "{{ '' }}"),
        ("log.PurgeLogs", "logLevels", "{{ [] }}"),
        ("execution.PurgeExecutions", "states", "{{ [] }}"),
        ("execution.PurgeExecutions", "states", "{{ '' }}"),
        ("execution.PurgeExecutions", "startDate", "{{ '' }}"),
    ],
)
def test_an_empty_filter_does_not_widen_a_purge(engine, history, type, name, empty):
    failed = engine.run(FAILING)["id"]
    assert name in one(engine, type, endDate="2031-01-01T00:00:00Z", **{name: empty})["error"]
    assert outputs(engine, "test.Look", at=failed)["state"] == "FAILED"
    assert len(history().logs("main", failed)) == 2


def test_a_worker_without_history_or_with_one_that_lags_says_so(engine, monkeypatch):
    engine.run(FAILING)
    engine.installation.history = None
    assert "--history" in one(engine, "log.Fetch")["error"]
    monkeypatch.setattr(task_history, "CATCH_UP_SECONDS", 0.05)
    with closing(History("sqlite://")) as unfed:
        unfed.migrate()
        engine.installation.history = lambda: unfed
        assert "Is an indexer running" in one(engine, "log.Fetch")["error"]


def test_run_has_a_history_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "it said about to fail" in headrace("run", save(tmp_path / "f.yaml", SCRIPTED, ALERT)).out


def test_a_lone_worker_waits_for_the_indexer_to_reach_the_triggering_event(cluster, processes, tmp_path):
    env = {
        "HEADRACE_KAFKA": cluster.address,
        "HEADRACE_PREFIX": cluster.prefix,
        "HEADRACE_HISTORY": f"sqlite:///{tmp_path}/history.db",
        "HEADRACE_STORAGE": str(tmp_path / "storage"),
    }

    def serve(*roles):
        port, data_dir = free_port(), tmp_path / roles[0]
        server = processes.start(HEADRACE, "serve", *roles, "--port", port, "--data-dir", data_dir, env=env)
        await_ready(processes, server, port)
        return f"http://127.0.0.1:{port}/api/v1/main"

    assert called("topics", "apply", "--partitions", 1, env=env).status == 0
    serve("executor", "coordinator", "worker")
    flows = save(tmp_path / "f.yaml", SCRIPTED, ALERT)
    assert "Task failure" in headrace("run", flows, "--kafka", cluster.address, env=env).out
    with httpx.Client(base_url=serve("indexer", "api"), trust_env=False) as api:
        until(lambda: "it said about to fail" in api.get("/logs/search", params={"size": 100}).text)
        [failed] = api.get("/executions", params={"namespace": "test", "flowId": "failing"}).json()["results"]
        [metric] = api.get(f"/metrics/{failed['id']}").json()["results"]
        assert (metric["taskId"], metric["type"], metric["name"], metric["value"]) == (
            "say",
            "counter",
            "rows",
            3,
        )
        assert api.get(f"/metrics/{failed['id']}", params={"taskId": "fail"}).json()["total"] == 0
