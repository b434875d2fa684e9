"""Every route, for every role, inside and outside the role's namespace."""

import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from streams.api.auth.access import Access
from streams.api.auth.needs import declared
from streams.api.auth.roles import ROLES
from streams.api.routes import OPERATIONS
from streams.history.filters import RANGES_MAX
from tests.support.access import ADMIN, BASIC, bearing, make_token, write_access
from tests.support.api import YAML, Caller, MemoryServer
from tests.support.dead_letters import bury
from tests.support.engine import source_of
from tests.support.flows import FAILS_ONCE, HELLO, PAUSES, named
from tests.support.waiting import until

OWN, HIDDEN = "team.own", "team-hidden"  # The second only looks like a child of `team`.
KEY = "the-webhooks-key"
FLOW = f"""
description: Call /executions/webhook/{{{{ flow.namespace }}}}/flow/{KEY}.
concurrency: {{limit: 9}}
triggers:
  - {{id: hook, type: Webhook, key: {KEY}}}
  - {{id: yearly, type: Schedule, cron: "0 0 1 7 *"}}
tasks: [{{id: say, type: Log, message: hi}}, {{id: file, type: Write, content: x}}]
"""
GUARDED = [each for each in OPERATIONS if each.need]


@pytest.fixture(scope="module")
def world(server):
    """Two namespaces with the same things in each, and tokens for each role."""
    many = ["team", *(f"other{number}" for number in range(RANGES_MAX))]
    grants = [{"role": "viewer", "tenant": "acme", "namespace": each, "tokens": ["many"]} for each in many]
    url = server.add_api(Access(basic=BASIC, file=write_access(server.directory / "access.yaml", grants)))
    with ExitStack() as stack:
        admin, ended, paused = stack.enter_context(Caller(url, "acme", auth=ADMIN)), {}, {}
        for namespace in (OWN, HIDDEN):
            ended[namespace] = admin.run(named("flow", FLOW, namespace))
            admin.deploy(named("pauses", PAUSES, namespace))
            paused[namespace] = admin.reach(admin.start("pauses", namespace=namespace)["id"], "PAUSED")
            admin.ok(f"PUT /namespaces/{namespace}/kv/key", content="1")
            admin.ok(f"PUT /namespaces/{namespace}", json={"description": "made"})
            admin.ok(f"PUT /holds/{namespace}/absent", json={"reason": "held"})
        admin.search("state=SUCCESS&state=PAUSED", total=4)
        until(lambda: admin.ok("GET /logs/search?q=say")["total"] == 2)

        def caller(*grant):
            return stack.enter_context(bearing(url, "acme", make_token(admin, *grant)))

        yield SimpleNamespace(
            admin=admin,
            ended=ended,
            paused=paused,
            team={role: caller(role, "team") for role in ROLES},
            tenant={role: caller(role) for role in ROLES},
            many=caller("viewer", "nowhere", "many"),
            caller=caller,
        )


def status_of(caller, operation, execution):
    """An unknown parameter stops a change that has been let in, with a 422, before it is made."""
    names = {"namespace": execution["namespace"], "execution_id": execution["id"], "flow_id": "flow"}
    path = re.sub(r"{(\w+)}", lambda part: names.get(part[1], "1"), operation.path)
    with caller.stream(operation.method, path, params={"unknown": 1}) as response:
        is_unknown = response.status_code == 404 and b"There is no execution" in response.read()
        if response.status_code == 403 or is_unknown:
            return "refused"
        assert response.status_code < 500 and response.status_code != 401, path
        return "let in"


def test_every_route_has_one_row_in_the_table():
    assert [(it.method, it.path) for it in OPERATIONS if len(declared(it.method, it.path)) != 1] == []


@pytest.mark.parametrize("role", ROLES)
def test_every_route_takes_its_role_in_scope_and_no_less(world, role):
    wrong = []
    for each in GUARDED:
        has_role = ROLES.index(role) >= ROLES.index(each.need.role)
        cases = [("in scope", world.team[role], OWN, has_role and each.need.on == "namespace")]
        if "{namespace}" in each.path or "{execution_id}" in each.path:
            cases.append(("out of scope", world.team[role], HIDDEN, False))
        if each.need.on != "namespace":
            cases.append(("tenant", world.tenant[role], OWN, has_role and each.need.on == "tenant"))
        for case, caller, namespace, is_allowed in cases:
            if status_of(caller, each, world.ended[namespace]) != ("let in" if is_allowed else "refused"):
                wrong.append((each.method, each.path, case))
    assert wrong == []


def test_an_approver_may_only_resume_and_an_operator_may_not_deploy():
    def routes(role):
        return [each.path for each in GUARDED if each.need.role == role]

    assert all("resume" in path for path in routes("approver"))
    assert not any(path.startswith("/flows") or "/files" in path for path in routes("operator"))


def test_no_list_names_another_namespace(world):
    lists = [each.path for each in GUARDED if each.method == "GET" and "{" not in each.path]
    shown = []
    for path in lists:
        for caller in (world.team["admin"], world.many):
            content = caller.get(path).content
            assert HIDDEN.encode() not in content and world.ended[HIDDEN]["id"].encode() not in content, path
            shown += [path] * (OWN.encode() in content)
    assert len(shown) >= 20
    for caller, count in ((world.many, 2), (world.team["viewer"], 2), (world.tenant["viewer"], 4)):
        assert caller.ok("GET /executions/search")["total"] == count
        assert sum(sum(each["counts"].values()) for each in caller.ok("GET /executions/histogram")) == count
    viewer, flows = world.team["viewer"], [{"namespace": each, "id": "flow"} for each in (OWN, HIDDEN)]
    assert [each["namespace"] for each in viewer.ok("POST /executions/latest", json=flows)] == [OWN]
    assert viewer.ok("POST /namespaces/autocomplete", json={"q": "team"}) == ["team", OWN]
    viewer.refused("POST /flows/export/by-ids", 400, json=flows)
    viewer.refused(f"GET /executions?namespace={HIDDEN}&flowId=flow", 403)


def test_no_body_and_no_search_acts_on_another_namespace(world):
    caller, hidden = world.team["admin"], f"namespace={HIDDEN}"
    ids = [world.ended[HIDDEN]["id"], world.paused[HIDDEN]["id"]]
    trigger = {"namespace": HIDDEN, "flowId": "flow", "triggerId": "yearly"}
    for each in (each for each in GUARDED if each.changes and "/by-" in each.path):
        query = "newStatus=FAILED&" * ("change-status" in each.path)
        route = f"{each.method} {each.path}?{query}"
        if each.path.endswith("by-query"):
            done = caller.ok(route + hidden, json=[] if "labels" in route else None)
            assert done == {"count": 0}, route
        elif each.path.startswith("/triggers"):
            body = {"triggers": [trigger], "disabled": True} if "set-disabled" in route else [trigger]
            assert "needs the role" in caller.ok(route, json=body)["skipped"][0]["message"]
        else:
            body = [{"namespace": HIDDEN, "id": "flow"}] if each.path.startswith("/flows") else ids
            body = {"executionsId": ids, "executionLabels": []} if "labels" in route else body
            answer = caller.request(*route.split(), json=body).json()
            reasons = [it["message"] for it in answer.get("invalids") or answer["skipped"]]
            assert all(re.search("not found|There is no", it) for it in reasons) and not answer.get("count")
    caller.refused("PUT /triggers", 403, json=trigger | {"disabled": True})
    caller.refused("POST /namespaces", 403, json={"id": f"{HIDDEN}.new"})
    both = "---\n".join(source_of(named("new", HELLO, each)) for each in (OWN, HIDDEN))
    caller.refused("POST /flows/bulk", 403, content=both, headers=YAML)
    caller.refused("POST /flows", 403, content=source_of(named("new", HELLO, HIDDEN)), headers=YAML)
    with_prune = world.caller("author", "empty").ok(
        "POST /flows/bulk?delete=true", content=source_of(named("a", HELLO, "empty"))
    )
    assert [each["namespace"] for each in with_prune] == ["empty"]
    world.admin.ok("DELETE /flows/empty/a", 204)
    assert world.admin.ok("GET /flows/search")["total"] == 4


def test_a_file_is_given_only_within_its_own_namespace(world):
    route = f"GET /executions/{world.ended[OWN]['id']}/file/metas"
    own, hidden = (world.ended[each].run("file")["outputs"]["uri"] for each in (OWN, HIDDEN))
    for role in ("viewer", "author"):
        assert world.team[role].ok(route, params={"path": own}) == {"size": 1}
        world.team[role].refused(route, 403, params={"path": hidden})


def test_an_agent_is_given_only_the_tools_of_its_namespaces(server):
    url = server.add_api(Access(basic=BASIC))
    kind = "io.kestra.plugin.core.trigger.McpToolTrigger"
    tool = f"triggers: [{{id: t, type: {kind}, toolName: NAME, title: T, toolDescription: D}}]"
    with (
        Caller(url, auth=ADMIN) as admin,
        bearing(url, admin.tenant, make_token(admin, "operator", "a")) as own,
    ):
        admin.deploy(*(named("flow", f"{tool.replace('NAME', each)}\n{HELLO}", each) for each in "ab"))
        listed = own.ok("POST /mcp/default", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
        assert [each["name"] for each in listed["result"]["tools"]] == ["a"]


def test_a_purged_execution_and_a_loops_pass_are_known_by_their_namespace(tmp_path):
    loops = "tasks: [{id: each, type: Loop, values: [x], tasks: [{id: say, type: Log, message: hi}]}]"
    with MemoryServer(tmp_path, keep_executions=0) as server, ExitStack() as stack:
        admin = stack.enter_context(Caller(url := server.add_api(Access(basic=BASIC)), auth=ADMIN))
        own = stack.enter_context(bearing(url, admin.tenant, make_token(admin, "operator", "a")))
        for namespace, status, count in (("a", 200, 1), ("b", 404, 0)):
            ended = admin.run(named("flow", loops, namespace))["id"]
            passes = f"filters[kind][EQUALS]=LOOP&filters[parentId][EQUALS]={ended}"
            [one_pass] = admin.search(passes, total=1)
            assert len(own.search(passes)) == count
            for path in ("/executions/{}", "/logs/{}"):
                assert {own.get(path.format(each)).status_code for each in (ended, one_pass["id"])} == {
                    status
                }
            own.ok(f"POST /executions/{ended}/labels", status, json=[])


def test_only_an_author_reads_a_webhooks_key(world, server):
    letter = bury(server, {"type": "Deploy", "tenant": "acme", "source": FLOW}, "flow-command")
    for role in ("operator", "author"):
        assert (KEY in world.tenant[role].ok(f"GET /cluster/dead-letters/{letter}")["value"]) == (
            role == "author"
        )
    assert [
        each["value"] for each in world.tenant["operator"].ok("GET /cluster/dead-letters")["results"]
    ] == ["******"]
    for role, caller in world.team.items():
        for path in (f"/flows/{OWN}/flow?source=true", "/flows/search", "/triggers/search"):
            assert (KEY in caller.get(path).text) == (role in ("author", "admin"))


def test_a_flow_that_no_longer_loads_hides_no_other_and_shows_no_key(world, server, monkeypatch):
    def compile_all_but_own(revision, as_of=None):
        return compile_flow(replace(revision, source="tasks: 1") if OWN in revision.flow else revision, as_of)

    compile_flow, viewer = server.installation.catalog.compile, world.tenant["viewer"]
    monkeypatch.setattr(server.installation.catalog, "compile", compile_all_but_own)
    assert {each["state"]["namespace"] for each in viewer.ok("GET /triggers/search")["results"]} == {HIDDEN}
    viewer.refused(f"GET /triggers/{OWN}/flow", 422)
    assert KEY not in viewer.ok(f"GET /flows/{OWN}/flow?source=true")["source"]
    assert viewer.refused(f"POST /executions/webhook/{OWN}/flow/guess", 404).endswith("Webhook not found")


@pytest.mark.parametrize("viewed", ["b", None])
def test_a_secret_is_shown_only_where_the_caller_is_an_author(server, tmp_path, viewed):
    grant = {"role": "viewer", "tenant": (tenant := f"in-{viewed}"), "tokens": ["author-a"]}
    file = write_access(tmp_path / "access.yaml", [grant | {"namespace": viewed} if viewed else grant])
    fails = """tasks: [{id: a, type: Fail, errorMessage: "{{ secret('PIN') | upper }}"}]"""
    calls = "tasks: [{id: call, type: Subflow, namespace: b, flowId: flow}]"
    server.set_secret(tenant, "PIN", "swordfish")
    with (
        Caller(url := server.add_api(Access(basic=BASIC, file=file)), tenant, auth=ADMIN) as admin,
        bearing(url, tenant, make_token(admin, "author", "a")) as author,
    ):
        own, other, parent = (
            admin.run(named(*each))["id"]
            for each in (("flow", fails, "a"), ("flow", fails, "b"), ("parent", calls, "a"))
        )
        for path in ("/executions/{}", "/executions/{}/why", "/logs/{}"):
            assert ["SWORDFISH" in author.get(path.format(each)).text for each in (own, other)] == [
                True,
                False,
            ]
        assert "SWORDFISH" in admin.get(why := f"/executions/{parent}/why").text
        assert [each["error"] for each in author.ok(f"GET {why}")["causes"]][1:] == ["******"]


def test_a_restart_and_a_kill_reach_a_subflow_in_another_namespace(server):
    url = server.add_api(Access(basic=BASIC))
    with (
        Caller(url, auth=ADMIN) as admin,
        bearing(url, admin.tenant, make_token(admin, "operator", "a")) as own,
    ):
        child = FAILS_ONCE.removesuffix("]") + ", {id: gate, type: Pause}]"
        calls = "tasks: [{id: call, type: Subflow, namespace: b, flowId: child}]"
        admin.deploy(named("child", child, "b"), named("parent", calls, "a"))
        failed = own.start("parent", namespace="a", wait=True)
        assert [each["namespace"] for each in own.ok(f"GET /executions/{failed['id']}/why")["causes"]] == [
            "a"
        ]
        own.ok(f"POST /executions/{failed['id']}/restart")
        [paused] = admin.search("namespace=b&state=PAUSED", total=1)
        own.ok(f"DELETE /executions/{failed['id']}/kill", 202)
        assert admin.end(paused["id"]).state == "KILLED"
