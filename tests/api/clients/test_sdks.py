"""Kestra's own Python clients, unmodified: every call of `kestrapy` 1 and 2, and the package `kestra`."""

import ast
import csv
import inspect
import re
from contextlib import closing
from datetime import UTC, datetime
from io import BytesIO, StringIO
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit
from zipfile import ZipFile

import kestra
import pytest
from pydantic import ValidationError
from starlette.routing import compile_path

from streams.api.auth.access import Access
from streams.api.http.routing import NAMES
from streams.api.routes import OPERATIONS
from tests.support.api import Caller
from tests.support.engine import source_of
from tests.support.flows import FAILS, FAILS_ONCE, HELLO, ONE_AT_A_TIME, calling, named
from tests.support.sdks import kestrapy
from tests.support.waiting import until

TOKEN = "t" * 16
GREETS = """
inputs: [{id: name, type: STRING}, {id: letter, type: FILE}]
tasks: [{id: greet, type: Log, message: "{{ read(inputs.letter) }}, {{ inputs.name }}"}]
"""
LOOPS = """
tasks:
  - id: each
    type: ForEach
    values: [a, b]
    tasks: [{id: say, type: Return, format: "{{ taskrun.value }}!"}]
outputs: [{id: last, type: STRING, value: "{{ outputs.say.b.value }}"}]
"""
LISTENS = f"""
id: listener
triggers:
  - id: after
    type: io.kestra.plugin.core.trigger.Flow
    preconditions: {{id: done, flows: [{{namespace: test, flowId: child}}]}}
{HELLO}"""
SCHEDULED = f"triggers: [{{id: daily, type: Schedule, cron: '0 0 * * *'}}]\n{ONE_AT_A_TIME}"
SENT_BY_NO_SERVER = {"getDuration", "getStartDate", "getEndDate"}  # Yet the second SDK requires them.
FLOW = {"namespace": "test", "id": "flow"}
DAILY = {"namespace": "test", "flowId": "flow", "triggerId": "daily"}


@pytest.fixture(scope="module")
def url(server):
    return server.add_api(Access(basic="ann:secret", tokens=[f"script:main:write:{TOKEN}"]))


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module", params=[1, 2], ids="kestrapy {}".format)
def sdk(request):
    with kestrapy(request.param) as package:
        yield SimpleNamespace(major=request.param, package=package, errors=package.exceptions)


@pytest.fixture
def api(url):
    with Caller(url, auth=("ann", "secret")) as caller:
        yield caller


class InTenant:
    """One of a client's families of calls, which gives each call the tenant."""

    def __init__(self, family, tenant):
        self._family, self._tenant = family, tenant

    def __getattr__(self, name):
        return lambda **arguments: getattr(self._family, name)(tenant=self._tenant, **arguments)


def families_of(client):
    return {
        name: getattr(client, name) for name, each in vars(type(client)).items() if type(each) is property
    }


@pytest.fixture
def client(sdk, url, api, monkeypatch):
    """The client passes over an answer that does not fit its model. This one raises."""
    base = sdk.package.base_api.BaseApi
    leniently = base._construct_model

    def strictly(data, model):
        try:
            return model.from_dict(data)
        except ValidationError as error:
            is_stub = data.keys() <= {"id"}  # The first event of a stream is one, as in Kestra.
            if is_stub or {each["loc"][0] for each in error.errors()} <= SENT_BY_NO_SERVER:
                return leniently(data, model)
            raise

    monkeypatch.setattr(base, "_construct_model", staticmethod(strictly))
    own = sdk.package.KestraClient(host=url, username="ann", password="secret")
    with own._session:
        yield SimpleNamespace(
            own=own, **{name: InTenant(it, api.tenant) for name, it in families_of(own).items()}
        )


def where(field, value):
    return [{"field": field, "operation": "EQUALS", "value": value}]


def unzipped(content):
    with ZipFile(BytesIO(content)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def column(table, name):
    return [row[name] for row in csv.DictReader(StringIO(table))]


class Sent(Exception):
    """Holds the request that a client was about to send."""


class Word(str):
    """It passes for a text, and for a member of an enum."""

    value = "zz"


def sample(parameter):
    kind = str(parameter.annotation)
    by_name = {"filters": where("NAMESPACE", "zz"), "file_path": __file__, "service_type": "WORKER"}
    if parameter.name in by_name:
        return by_name[parameter.name]
    samples = {"List[": [Word("zz")], "Dict[": {}, "bool": True, "int": 1, "datetime": datetime.now(UTC)}
    return next(
        (value for word, value in samples.items() if re.search(rf"\b{re.escape(word)}", kind)), Word("zz")
    )


def every_request(client):
    """Yields the name of each call, and what it sends when it is given every argument."""

    def intercept(request, **_):
        raise Sent(request)

    client._session.send = intercept
    for family in families_of(client).values():
        for name, call in inspect.getmembers(family, inspect.ismethod):
            if not name.startswith("_"):
                with pytest.raises(Sent) as sent:
                    list(
                        call(
                            **{
                                each.name: sample(each)
                                for each in inspect.signature(call).parameters.values()
                            }
                        )
                    )
                yield name, sent.value.args[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_call_gets_a_501_or_has_its_own_route_and_a_test_here(client, api):
    called = {
        each.attr for each in ast.walk(ast.parse(Path(__file__).read_text())) if type(each) is ast.Attribute
    }
    routes = [(each, compile_path(each.pattern)[0]) for each in OPERATIONS]
    faults, served, refused = [], set(), set()
    for name, request in every_request(client.own):
        path, query = urlsplit(request.url)[2:4]
        if path.startswith("/api/v1/zz/mcp/"):  # These are tested with the client of MCP's own SDK.
            continue
        answer = api.request(request.method, api.url + path, params={"size": "none"})
        if answer.status_code == 501:
            assert len(answer.json()["message"].split()) > 5
            refused.add(name)
            continue
        served.add(name)
        if name not in called:
            faults.append(f"{name} has no test")
        if path == "/api/v1/configs":
            continue
        route = next((it for it, shape in routes if it.method == request.method and shape.match(path)), None)
        if route is None or re.sub("{.*?}", "zz", "/api/v1/zz" + route.path) != path:
            faults.append(f"{name}: {request.method} {path} goes to {route and route.path}")
            continue
        known = [each.encode_name for each in route.query] + [
            it.get(NAMES, it["name"]) for it in route.extras
        ]
        ignored = [key for key, _ in parse_qsl(query) if not re.fullmatch("|".join(known), key)]
        faults += [f"{name} sends `{key}`, which is ignored" for key in ignored]
    assert not faults, "\n".join(faults)
    assert len(served) > 100 and len(refused) > 100


def test_flows_are_deployed_read_and_deleted(sdk, client):
    flows = client.flows
    assert flows.create_flow(body=source_of(HELLO)).revision == 1
    with pytest.raises(sdk.errors.UnprocessableEntityException, match="already exists"):
        flows.create_flow(body=source_of(HELLO))
    assert flows.update_flow(body=source_of(GREETS), **FLOW).revision == 2
    [moved] = flows.update_flows_in_namespace(namespace="a.b", body=source_of(named("x")), override=True)
    assert (moved.namespace, moved.id) == ("a.b", "x")
    assert [each.id for each in flows.bulk_update_flows(body=source_of(named("y")), delete=False)] == ["y"]
    assert [each.id for each in flows.search_flows().results] == ["x", "flow", "y"]
    assert [each.id for each in flows.list_flows_by_namespace(namespace="test")] == ["flow", "y"]
    assert flows.list_distinct_namespaces() == ["a.b", "test"]
    assert [each.revision for each in flows.list_flow_revisions(**FLOW)] == [1, 2]
    assert flows.task_from_flow(task_id="greet", **FLOW).type.endswith(".Log")
    flows.delete_flow(**FLOW)
    with pytest.raises(sdk.errors.NotFoundException):
        flows.flow(**FLOW)
    deleted = flows.flow(allow_deleted=True, source=True, **FLOW)
    assert (deleted.deleted, deleted.source) == (True, source_of(GREETS))
    if sdk.major == 2:
        task = {"id": "a", "type": "io.kestra.plugin.core.log.Log", "message": "hi"}
        flows.create_flow_from_object(flow=FLOW | {"tasks": [task]})
        assert flows.update_flow_from_object(flow=flows.flow(**FLOW), draft=False, **FLOW).tasks[0].id == "a"
        assert column(flows.export_flows_by_query_csv(), "id") == ["x", "flow", "y"]
        assert client.executions.list_executable_namespaces() == ["a.b", "test"]
        assert client.executions.list_executable_flows_by_namespace(namespace="a.b")[0].id == "x"
        assert client.own.misc.configuration().version.startswith("1.3")


def test_flows_and_their_parts_are_validated(client):
    flows, log = client.flows, {"id": "a", "type": "io.kestra.plugin.core.log.Log", "message": "hi"}
    assert flows.validate_flows(body=source_of("tasks: []"))[0].constraints
    assert flows.validate_task(section="TASKS", body=log).constraints is None
    assert "mesage" in flows.validate_task(section="TASKS", body=log | {"mesage": "x"}).constraints
    schedule = {"id": "a", "type": "io.kestra.plugin.core.trigger.Schedule", "inputs": {"any": 1}}
    assert flows.validate_trigger(body=schedule | {"cron": "0 0 * * *"}).constraints is None
    assert "cron" in flows.validate_trigger(body=schedule | {"cron": "soon"}).constraints


def test_many_flows_are_exported_switched_deleted_and_imported(client, api):
    flows, others = client.flows, where("FLOW_ID", "other")
    sources = {f"test-{each['id']}.yml": each["source"] for each in api.deploy(HELLO, named("other"))}
    exported = flows.export_flows_by_query()
    assert unzipped(exported) == sources
    assert list(unzipped(flows.export_flows_by_ids(ids=[FLOW]))) == ["test-flow.yml"]

    def disabled():
        return [each.id for each in flows.search_flows().results if each.disabled]

    assert (flows.disable_flows_by_ids(ids=[FLOW]).count, disabled()) == (1, ["flow"])
    assert (flows.disable_flows_by_query(filters=others).count, disabled()) == (1, ["flow", "other"])
    assert "disabled" in api.refused("POST /executions/test/flow", 409)
    assert (flows.enable_flows_by_ids(ids=[FLOW]).count, disabled()) == (1, ["other"])
    assert (flows.enable_flows_by_query(filters=others).count, disabled()) == (1, [])
    assert (
        flows.delete_flows_by_ids(ids=[FLOW]).count == flows.delete_flows_by_query(filters=others).count == 1
    )
    assert flows.search_flows().total == 0
    assert flows.import_flows(file_content=exported) == []
    assert unzipped(flows.export_flows_by_query()) == sources
    assert flows.import_flows(file_content=source_of("tasks: []")) == ["flows.yml"]


def test_sources_are_searched(sdk, client, api):
    api.deploy(GREETS, named("other"))
    [found] = client.flows.search_flows_by_source_code(q="READ(inputs", namespace="test").results
    assert (found.model.id if sdk.major == 1 else found.id) == "flow"
    assert "[mark]read(inputs[/mark].letter" in (
        found.fragments[0] if sdk.major == 1 else found.matches[0].snippet
    )
    assert client.flows.search_flows_by_source_code(q="read", namespace="tes").total == 0


def test_graphs_show_tasks_and_dependencies(client, api):
    ended = api.run(named("child"), calling("parent", "child"), LISTENS, LOOPS)
    for graph in (
        client.flows.generate_flow_graph(**FLOW),
        client.flows.generate_flow_graph_from_source(body=source_of(LOOPS)),
        client.executions.execution_flow_graph(execution_id=ended["id"]),
    ):
        [edge] = graph.edges
        assert (
            [each.uid for each in graph.nodes] == [edge.source, edge.target] == ["root.each", "root.each.say"]
        )
        assert (edge.relation.relation_type, graph.flowables) == ("DYNAMIC", ["each"])

    def edges(graph):
        ids = {each.uid: each.id for each in graph.nodes}
        return [(ids[each.source], ids[each.target], each.relation) for each in graph.edges]

    fires, calls = ("child", "listener", "FLOW_TRIGGER"), ("parent", "child", "FLOW_TASK")
    child, parent = ({"namespace": "test", "id": each} for each in ("child", "parent"))
    assert edges(client.flows.flow_dependencies(**child)) == [fires, calls]
    assert edges(client.flows.flow_dependencies(destination_only=True, **child)) == [calls]
    assert edges(client.flows.flow_dependencies(**parent)) == [calls]
    assert edges(client.flows.flow_dependencies(expand_all=True, **parent)) == [fires, calls]
    assert edges(client.flows.flow_dependencies_from_namespace(namespace="test")) == [fires, calls]


def test_an_execution_is_started_read_and_deleted(sdk, client, api):
    executions = client.executions
    api.deploy(GREETS)
    inputs = {"name": "Ann", "letter": b"Hello"}
    ended = executions.create_execution(wait=True, labels=["team:data"], inputs=inputs, **FLOW)
    it, letter = {"execution_id": ended.id}, api.execution(ended.id)["inputs"]["letter"]
    assert executions.execution(**it).state.current == "SUCCESS"
    assert executions.download_file_from_execution(path_uri=letter, **it) == b"Hello"
    assert executions.file_metadatas_from_execution(path_uri=letter, **it).size == 5
    assert executions.eval_expression(expression="{{ inputs.name | upper }}", **it) == {"result": "ANN"}
    api.deploy(HELLO)
    assert executions.flow_from_execution_by_id(**it).revision == 1
    assert executions.flow_from_execution(namespace="test", flow_id="flow").revision == 2
    found = until(lambda: executions.search_executions(filters=where("LABELS", {"team": "data"}))["results"])
    assert [each["id"] for each in found] == [ended.id]
    assert executions.search_executions_by_flow_id(namespace="test", flow_id="flow")["total"] == 1
    [latest] = executions.latest_executions(filters=[FLOW, FLOW | {"id": "none"}])
    assert (latest.id, latest.status) == (ended.id, "SUCCESS")
    if sdk.major == 2:
        assert column(executions.export_executions_by_query_to_csv(), "state.current") == ["SUCCESS"]
        assert client.metrics.execution_metrics(**it) == {"results": [], "total": 0}
        with executions.follow_execution_raw(**it) as stream:
            assert "id: end" in stream.text
    executions.delete_execution(**it)
    with pytest.raises(sdk.errors.NotFoundException):
        executions.execution(**it)


@pytest.mark.parametrize("sdk", [2], indirect=True, ids="kestrapy {}".format)
def test_outputs_are_read_apart(client, api):
    it = {"execution_id": api.run(LOOPS)["id"]}
    assert client.outputs.execution_outputs(**it) == {"last": "b!"}
    first, _ = client.outputs.task_outputs_information(**it)
    it["task_run_id"] = first.task_run_id
    assert (first.task_id, first.value, client.outputs.task_run_outputs(**it)) == (
        "say",
        "a",
        {"value": "a!"},
    )
    template = "{{ taskrun.value }} {{ outputs.say.b.value }}"
    assert client.executions.eval_task_run_expression(expression=template, **it).result == "a b!"


def test_a_running_execution_is_steered(client, api):
    executions = client.executions
    api.deploy(ONE_AT_A_TIME)
    first = {"execution_id": api.reach(api.start()["id"], "RUNNING")["id"]}
    second, third = (api.reach(api.start()["id"], "QUEUED")["id"] for _ in range(2))
    assert [(it.flow_id, it.running) for it in client.flows.search_concurrency_limits().results] == [
        ("flow", 1)
    ]
    assert executions.unqueue_execution(execution_id=second, state="CANCELLED").state.current == "CANCELLED"
    assert executions.force_run_execution(execution_id=third).state.current == "RUNNING"
    executions.pause_execution(**first)
    assert executions.execution(**first).state.current == "PAUSED"
    executions.resume_execution(**first)
    assert executions.execution(**first).state.current == "RUNNING"
    executions.kill_execution(is_on_kill_cascade=True, **first)
    *_, last = executions.follow_execution(**first)
    assert last.state.current == "KILLED"


def test_an_ended_execution_is_mended(client, api):
    executions = client.executions
    it = {"execution_id": api.run(named("flaky", FAILS_ONCE))["id"]}
    assert api.end(executions.restart_execution(**it).id).state == "SUCCESS"
    failed = api.run(f"inputs: [{{id: n, type: INT, defaults: 1}}]\n{FAILS}")
    it = {"execution_id": failed["id"]}
    assert executions.replay_execution(**it).parent_id == failed["id"]
    assert executions.replay_execution_with_inputs(inputs={"n": 2}, **it).inputs == {"n": 2}
    labelled = executions.set_labels_on_terminated_execution(labels=[{"key": "a", "value": "b"}], **it)
    assert ("a", "b") in [(each.key, each.value) for each in labelled.labels]
    executions.update_task_run_state(
        request={"taskRunId": failed["taskRunList"][-1]["id"], "state": "SUCCESS"}, **it
    )
    assert api.end(failed["id"]).state == "SUCCESS"
    assert executions.update_execution_status(status="WARNING", **it).state.current == "WARNING"


def test_many_running_executions_are_steered(client, api):
    executions = client.executions
    api.deploy(ONE_AT_A_TIME)
    first = api.reach(api.start()["id"], "RUNNING")["id"]
    queued = {name: api.reach(api.start(labels=f"n:{name}")["id"], "QUEUED")["id"] for name in "abcd"}

    def only(name, state):
        api.search(f"labels=n:{name}&state={state}", total=1)
        return {"filters": where("LABELS", {"n": name})}

    def becomes(answer, execution_id, state):
        assert answer == {"count": 1}
        api.reach(execution_id, state)

    becomes(executions.unqueue_executions_by_ids(ids=[queued["a"]], state="FAILED"), queued["a"], "FAILED")
    becomes(executions.unqueue_executions_by_query(**only("b", "QUEUED")), queued["b"], "RUNNING")
    becomes(executions.force_run_by_ids(ids=[queued["c"]]), queued["c"], "RUNNING")
    becomes(executions.force_run_executions_by_query(**only("d", "QUEUED")), queued["d"], "RUNNING")
    becomes(executions.pause_executions_by_query(**only("b", "RUNNING")), queued["b"], "PAUSED")
    becomes(executions.resume_executions_by_query(**only("b", "PAUSED")), queued["b"], "RUNNING")
    becomes(executions.kill_executions_by_query(**only("b", "RUNNING")), queued["b"], "KILLED")
    becomes(executions.pause_executions_by_ids(ids=[first]), first, "PAUSED")
    becomes(executions.resume_executions_by_ids(ids=[first]), first, "RUNNING")
    becomes(executions.kill_executions_by_ids(ids=[first]), first, "KILLED")


def test_many_ended_executions_are_mended(client, api):
    executions, one = client.executions, {"count": 1}
    api.deploy(named("a", FAILS_ONCE), named("b", FAILS_ONCE))
    a, b = (api.start(each, wait=True, labels="old:kept")["id"] for each in "ab")
    only_b = {"filters": where("ID", b)}

    def settled(state):
        assert [api.end(each).state for each in (a, b)] == [state] * 2
        api.search(f"state={state}", total=2)

    settled("FAILED")
    assert (
        executions.restart_executions_by_ids(ids=[a])
        == executions.restart_executions_by_query(**only_b)
        == one
    )
    settled("SUCCESS")
    assert executions.update_executions_status_by_ids(ids=[a], new_status="WARNING") == one
    assert executions.update_executions_status_by_query(new_status="WARNING", **only_b) == one
    settled("WARNING")
    labels = [{"key": "new", "value": "added"}]
    request = {"executionsId": [a], "executionLabels": labels}
    assert executions.set_labels_on_terminated_executions_by_ids(request=request) == one
    assert executions.set_labels_on_terminated_executions_by_query(labels=labels, **only_b) == one
    api.search("labels=old:kept&labels=new:added", total=2)
    assert (
        executions.replay_executions_by_ids(ids=[a]) == executions.replay_executions_by_query(**only_b) == one
    )
    api.search(total=4)
    assert executions.delete_executions_by_ids(ids=[a]).count == 1
    assert executions.delete_executions_by_query(**only_b) == one
    assert {each["parentId"] for each in api.search()} == {a, b}


def test_a_webhook_is_called(client, api):
    api.deploy(f"triggers: [{{id: hook, type: Webhook, key: k}}]\n{HELLO}")
    assert api.end(client.executions.trigger_execution_by_get_webhook(key="k", **FLOW).id).state == "SUCCESS"


def test_a_webhook_with_a_path_is_not_found_as_in_kestra(sdk, client, api):
    api.deploy(f"triggers: [{{id: hook, type: Webhook, key: k}}]\n{HELLO}")
    for call in (
        client.executions.trigger_execution_by_get_webhook_with_path,
        client.executions.trigger_execution_by_post_webhook_with_path,
        client.executions.trigger_execution_by_put_webhook_with_path,
    ):
        for key, path in (("k", "orders"), ("k", "orders/7"), ("wrong", "orders")):
            with pytest.raises(sdk.errors.NotFoundException, match="no path after its key"):
                call(key=key, webhook_path=path, **FLOW)
    only = api.ok("POST /executions/webhook/test/flow/k")["id"]
    assert [each["id"] for each in api.search(total=1)] == [only]


def test_logs_are_read_and_deleted(client, api):
    logs = client.logs
    api.deploy(named("other"), "tasks: [{id: a, type: Log, message: one}, {id: b, type: Log, message: two}]")
    it, kept = ({"execution_id": api.start(each, wait=True)["id"]} for each in ("flow", "other"))

    def said(which):
        return [each.message for each in logs.list_logs_from_execution(min_level="INFO", **which)]

    assert said(it) == ["one", "two"]
    assert logs.download_logs_from_execution(task_id="b", min_level="INFO", **it).endswith("INFO two")
    assert [each.message for each in logs.search_logs(filters=where("QUERY", "two")).results] == ["two"]
    for operation, total in (("GREATER_THAN_OR_EQUAL_TO", 0), ("LESS_THAN_OR_EQUAL_TO", 1), ("NOT_IN", 1)):
        by_level = {"field": "level", "operation": operation, "value": "WARN"}
        assert logs.search_logs(filters=[by_level, *where("QUERY", "two")]).total == total
    with closing(logs.follow_logs_from_execution(min_level="INFO", **it)) as lines:
        assert [next(lines).message for _ in range(2)] == [None, "one"]
    logs.delete_logs_from_execution(task_id="a", attempt=1, **it)
    logs.delete_logs_from_flow(namespace="test", flow_id="flow", trigger_id="any")
    assert said(it) == ["one", "two"]
    logs.delete_logs_from_execution(task_id="a", attempt=0, **it)
    assert said(it) == ["two"]
    logs.delete_logs_from_flow(namespace="test", flow_id="flow", trigger_id=None)
    assert (said(it), len(said(kept))) == ([], 1)


def test_triggers_are_switched(sdk, client, api):
    triggers, daily = client.triggers, where("TRIGGER_ID", "daily")
    api.deploy(SCHEDULED)

    def is_disabled():
        return triggers.search_triggers_for_flow(namespace="test", flow_id="flow")["results"][0]["disabled"]

    assert triggers.disabled_triggers_by_ids(request={"triggers": [DAILY], "disabled": True}) == {"count": 1}
    assert is_disabled() and column(triggers.export_triggers(), "disabled") == ["true"]
    assert triggers.disabled_triggers_by_query(disabled=False, filters=daily) == {"count": 1}
    [found] = triggers.search_triggers(filters=daily)["results"]
    assert not is_disabled() and found["abstractTrigger"]["id"] == found["trigger"]["id"] == "daily"
    if sdk.major == 2:
        assert sdk.package.ApiTriggerState.from_dict(found["state"]).next_evaluation_date > datetime.now(UTC)
        assert (
            triggers.disable_trigger_by_id(request=DAILY | {"disabled": True})["disabled"]
            is is_disabled()
            is True
        )


def test_backfills_are_steered_and_triggers_unlocked(sdk, client, api):
    triggers, one = client.triggers, {"count": 1}
    by_id, by_query = {"trigger_ids": [DAILY]}, {"filters": where("TRIGGER_ID", "daily")}
    api.deploy(SCHEDULED)

    def state():
        return api.ok("GET /triggers/test/flow")["results"][0]

    def start_backfill():
        request = DAILY | {"backfill": {"start": "2020-01-01T00:00:00Z"}}
        triggers.create_backfill(request=request) if sdk.major == 2 else api.ok("PUT /triggers", json=request)

    start_backfill()
    for pause, unpause, which in (
        (triggers.pause_backfill, triggers.unpause_backfill, {"trigger_id": DAILY}),
        (triggers.pause_backfill_by_ids, triggers.unpause_backfill_by_ids, by_id),
        (triggers.pause_backfill_by_query, triggers.unpause_backfill_by_query, by_query),
    ):
        pause(**which)
        assert state()["backfill"]["paused"]
        unpause(**which)
        assert not state()["backfill"]["paused"]
    for unlock, which in (
        (triggers.unlock_trigger, {"namespace": "test", "flow_id": "flow", "trigger_id": "daily"}),
        (triggers.unlock_triggers_by_ids, by_id),
        (triggers.unlock_triggers_by_query, by_query),
    ):
        holder = until(lambda: state().get("executionId"))
        unlock(**which)
        assert state().get("executionId") != holder
    assert "backfill" not in triggers.delete_backfill(trigger_id=DAILY)
    for delete, which in (
        (triggers.delete_backfill_by_ids, by_id),
        (triggers.delete_backfill_by_query, by_query),
    ):
        start_backfill()
        assert delete(**which) == one and "backfill" not in state()
    [skipped] = triggers.delete_backfill_by_ids(trigger_ids=[DAILY | {"triggerId": "none"}])["skipped"]
    assert skipped["invalidValue"] == "test/flow/none"


def test_values_are_kept(client):
    kv = client.kv
    for namespace, key in (("a", "far"), ("a", "both"), ("a.b", "both"), ("a.b.c", "own"), ("a.b.c", "more")):
        kv.set_key_value(namespace=namespace, key=key, body="5")
    assert kv.key_value(namespace="a", key="far").value == 5
    inherited = kv.list_keys_with_inheritance(namespace="a.b.c")
    assert [(each.namespace, each.key) for each in inherited] == [("a.b", "both"), ("a", "far")]
    assert kv.delete_key_value(namespace="a", key="far") is True
    assert kv.delete_key_values(namespace="a.b.c", request={"keys": ["own", "none"]}).keys == ["own"]
    assert [each.key for each in kv.list_all_keys().results] == ["both", "both", "more"]


def test_files_and_folders_are_kept(sdk, client):
    files, there = client.files, {"namespace": "test"}

    def listed(path):
        return [each.file_name for each in files.list_namespace_directory_files(path=path, **there)]

    files.create_namespace_file(path="/a/b.sql", file_content="select 1", **there)
    files.create_namespace_directory(path="/a/empty", **there)
    assert (listed("/a"), listed("/a/empty")) == (["b.sql", "empty"], [])
    files.move_file_directory(from_path="/a", to_path="/c", **there)
    assert (listed("/"), listed("/c")) == (["c"], ["b.sql", "empty"])
    [only] = files.file_revisions(path="/c/b.sql", **there)
    assert files.file_content(path="/c/b.sql", revision=only.revision, **there) == b"select 1"
    with pytest.raises(sdk.errors.UnprocessableEntityException, match="revision=2"):
        files.file_content(path="/c/b.sql", revision=2, **there)
    assert files.file_metadatas(path="/c/empty", **there).type == "Directory"
    assert files.search_namespace_files(q="sql", **there) == ["/c/b.sql"]
    assert unzipped(files.export_namespace_files(**there)) == {"c/b.sql": "select 1"}
    files.delete_file_directory(path="/c", **there)
    assert listed("/") == []


def test_namespaces_are_made_and_found(sdk, client, api):
    namespaces, model = client.namespaces, sdk.package.Namespace
    api.deploy(named("flow", HELLO, "shop.orders"))
    namespaces.create_namespace(namespace=model(id="new", description="first", deleted=False))
    namespaces.update_namespace(id="new", namespace=model(id="new", description="second", deleted=False))
    assert namespaces.namespace(id="new").description == "second"
    assert [each.id for each in namespaces.search_namespaces().results] == ["new", "shop", "shop.orders"]
    assert namespaces.autocomplete_namespaces(request={"q": "ORD", "ids": ["new"]}) == ["new", "shop.orders"]
    namespaces.delete_namespace(id="new")
    assert [each.id for each in namespaces.search_namespaces(existing=True).results] == ["shop.orders"]


def test_the_kestra_package_starts_and_waits(url, monkeypatch):
    with Caller(url, "main", auth=("ann", "secret")) as api:
        api.deploy(GREETS)
    monkeypatch.setenv("KESTRA_HOSTNAME", url)
    monkeypatch.setenv("KESTRA_API_TOKEN", TOKEN)
    inputs = {"name": "Bo", "files": ("letter", b"Hi", "text/plain")}
    result = kestra.Flow(poll_interval=0.05).execute("test", "flow", inputs)
    assert result.status == "SUCCESS"
    assert result.log.endswith(" INFO Hi, Bo")


@pytest.mark.parametrize("sdk", [2], indirect=True, ids="kestrapy {}".format)
def test_a_loops_passes_are_executions(client, api):
    parent = api.run(
        "tasks: [{id: each, type: Loop, values: [a], tasks: [{id: say, type: Log, message: x}]}]"
    )
    filters = where("KIND", "LOOP") + where("PARENT_ID", parent["id"])
    [found] = client.executions.search_executions(filters=filters)["results"]
    one = client.executions.execution(execution_id=found["id"])
    assert (one.kind, one.parent_id, one.loop_run.value) == ("LOOP", parent["id"], "a")
