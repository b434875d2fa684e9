"""Events, deduplication keys and migration, over HTTP."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest

from streams.api.auth.access import Access
from streams.client.requests import Client
from streams.engine.records.commands import Describe
from tests.support.api import Caller, MemoryServer
from tests.support.command import called, save
from tests.support.flows import named
from tests.support.waiting import until

WAIT = "{id: paid, type: WaitForEvent, name: paid, key: '{{ inputs.order }}', timeout: PT1H}"
INPUTS = "inputs: [{id: order, type: STRING, defaults: a}, {id: file, type: FILE, required: false}]"
ORDER = f"{INPUTS}\ntasks: [{WAIT}]"
AFTER = "{id: after, type: Return, format: x}"
TOKEN = "t" * 16


@pytest.fixture
def reader(server, api):
    url = server.add_api(Access(tokens=[f"wall:{api.tenant}:read:{TOKEN}"]))
    with Caller(url, api.tenant, headers={"Authorization": f"Bearer {TOKEN}"}) as reader:
        yield reader


def mailbox(key="a"):
    return f"/events/test/paid/{quote(key, safe='').replace('.', '%2E')}"


def waiting(api, key="a", **query):
    started = api.start(inputs={"order": key}, **query)["id"]
    until(lambda: started in api.ok(f"GET {mailbox(key)}")["executionIds"])
    return started


def test_each_key_reaches_its_own_wait_and_its_own_execution(api):
    api.deploy(ORDER)
    keys = ["a", "a/b", "a/", "/a", "..", "a/../b", "é ✓?#%2F+", "a\n", "expired", "⟦sealed⟧x", "k" * 300]
    started = {key: waiting(api, key, deduplicationKey=key) for key in keys}
    for key, execution_id in reversed(started.items()):
        receipt = api.ok(f"POST {mailbox(key)}", 202, json={"key": key, "n": 2**70})
        assert receipt == {"outcome": "DELIVERED", "executionId": execution_id}
        assert api.end(execution_id).run("paid")["outputs"]["body"] == {"key": key, "n": 2**70}
        by_key = mailbox(key).replace("/events/test/paid", "/executions/by-key/test/flow")
        assert api.ok(f"GET {by_key}")["id"] == execution_id


def test_an_early_event_is_kept_once_and_only_in_its_tenant(api):
    sent = [api.ok(f"POST {mailbox()}?eventId=e", 202, json=1)["outcome"]]
    sent.append(api.ok(f"POST {mailbox()}", 202, headers={"Idempotency-Key": "e"})["outcome"])
    assert sent == ["KEPT", "REPEATED"]
    [event] = api.ok(f"GET {mailbox()}")["events"]
    assert (event["key"], event["eventId"], event["body"]) == ("a", "e", 1)
    with Caller(api.url) as other:
        assert other.ok(f"GET {mailbox()}")["kept"] == 0
    assert api.run(ORDER).run("paid")["outputs"]["body"] == 1
    assert api.ok("GET /events/test/expired")["results"] == []


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("paid/a", "{oops", 422, "must be JSON"),
        ("paid/a", f'"{"x" * 2_000_000}"', 413, "128,000 bytes"),
        ("pa id/a", "1", 422, "An event's name"),
        (f"paid/{'k' * 10_001}", "1", 422, "10,000 characters"),
        ("paid/%FF", "1", 422, "UTF-8"),
        ("paid/a?keepDays=367", "1", 422, "366"),
    ],
    ids=["json", "size", "name", "length", "bytes", "days"],
)
def test_a_bad_event_is_refused(api, path, body, status, cause):
    assert cause in api.refused(f"POST /events/test/{path}", status, content=body)


def test_a_reader_sends_nothing_and_cannot_guess_a_secret_key(server, api, reader):
    server.set_secret(api.tenant, "K", "hunter2hunter2")
    secret = "\"{{ secret('K') }}\""
    api.deploy(f"""
triggers: [{{id: hook, type: Webhook, key: k, deduplicationKey: {secret}}}]
tasks:
  - {{id: tell, type: SendEvent, name: paid, key: open, body: {secret}}}
  - {{id: paid, type: WaitForEvent, name: paid, key: {secret}}}
""")
    started = api.ok("POST /executions/webhook/test/flow/k")["id"]
    until(lambda: api.ok(f"GET {mailbox('hunter2hunter2')}")["waiting"])
    assert reader.ok(f"GET {mailbox('hunter2hunter2')}") == reader.ok(f"GET {mailbox('wrong')}")
    assert "hunter2" not in reader.get(f"/executions/{started}/why").text
    bodies = [each.ok(f"GET {mailbox('open')}")["events"][0]["body"] for each in (api, reader)]
    assert bodies == ["hunter2hunter2", "******"]
    by_key = "GET /executions/by-key/test/flow/"
    assert api.ok(f"{by_key}hunter2hunter2")["id"] == started
    assert reader.refused(f"{by_key}hunter2hunter2", 404) == reader.refused(f"{by_key}wrong", 404)
    reader.refused(f"POST {mailbox()}", 403)

    api.deploy(ORDER)
    plain = waiting(api, deduplicationKey="plain")
    assert reader.ok(f"GET {mailbox()}")["executionIds"] == [reader.ok(f"{by_key}plain")["id"]] == [plain]


def test_starts_at_once_with_one_key_all_get_the_one_execution(server, api):
    api.deploy(ORDER)

    def start(number):
        return api.start(inputs={"file": (f"race{number}.txt", b"x")}, deduplicationKey="k", wait=True)

    with ThreadPoolExecutor(6) as threads:
        answers = threads.map(start, range(6))
        until(lambda: api.ok(f"GET {mailbox()}")["waiting"])
        api.ok(f"POST {mailbox()}", 202)
        answers = list(answers)
    assert {(each["id"], each.state) for each in answers} == {(answers[0]["id"], "SUCCESS")}
    assert sum(each.get("deduplicated", False) for each in answers) == 5
    [kept] = server.directory.rglob("race*.txt")
    assert answers[0]["inputs"]["file"].endswith(kept.name)
    api.search(total=1)


def test_a_duplicate_may_be_repeated_and_its_key_outlasts_a_deletion(api):
    first = api.run(f"tasks: [{AFTER}]", deduplicationKey="k")["id"]
    for _ in range(2):
        assert api.start(deduplicationKey="k", headers={"Idempotency-Key": "r"})["id"] == first
    api.ok(f"DELETE /executions/{first}", 204)
    assert "has been deleted" in api.refused("POST /executions/test/flow?deduplicationKey=k", 409)
    assert "needs" in api.refused("POST /executions/test/flow?deduplicationDays=2", 422)


def test_a_namespace_may_be_called_by_key(api):
    started = api.run(named("flow", f"tasks: [{AFTER}]", "by-key"), deduplicationKey="file/metas")["id"]
    assert api.ok("GET /executions/by-key/by-key/flow/file/metas")["id"] == started


def test_webhooks_start_once_for_each_key_and_send_events(api):
    key = "'{{ trigger.body.order }}'"
    api.deploy(f"""{ORDER}
triggers:
  - {{id: orders, type: Webhook, key: order, deduplicationKey: {key}}}
  - {{id: payments, type: Webhook, key: pay, event: {{name: paid, key: {key}}}}}
""")
    hook = "POST /executions/webhook/test/flow/"
    first, again = (api.ok(f"{hook}order", json={"order": "a", "n": n}) for n in range(2))
    assert (again["id"], again["deduplicated"], "trigger" in again) == (first["id"], True, False)
    for _ in range(2):
        api.ok(f"{hook}pay", 202, json={"order": "a", "sum": 5}, headers={"Idempotency-Key": "r"})
    assert api.end(first["id"]).run("paid")["outputs"]["body"] == {"order": "a", "sum": 5}
    assert "`key` cannot be rendered" in api.refused(f"{hook}pay", 409, json={})
    assert "`deduplicationKey` cannot be rendered" in api.refused(f"{hook}order", 409, json={})
    assert api.ok(f"GET {mailbox()}")["kept"] == 0
    api.search(total=1)


def test_a_migration_of_many_names_each_that_does_not_fit(api):
    api.deploy(f"{INPUTS}\ntasks: [{AFTER.replace('after', 'old')}, {WAIT}]")
    misfit = waiting(api)
    api.deploy(ORDER)
    one, two = waiting(api, "b"), waiting(api, "c")
    api.deploy(f"{INPUTS}\ntasks: [{WAIT}, {AFTER}]")
    dry = api.ok("POST /executions/migrate/by-ids?dryRun=true", json=[one, two, misfit, "gone"])
    assert (dry["count"], [each["invalidValue"] for each in dry["skipped"]]) == (2, [misfit, "gone"])
    assert "`old` has begun" in dry["skipped"][0]["message"]
    assert api.ok(f"POST /executions/{one}/migrate?dryRun=true")["flowRevision"] == 2
    assert "no revision 9" in api.refused(f"POST /executions/{one}/migrate?revision=9", 404)
    assert api.ok(f"POST /executions/{one}/migrate")["flowRevision"] == 3
    api.search(total=3)
    done = api.ok("POST /executions/migrate/by-query?flowId=flow")
    assert (done["count"], {each["invalidValue"] for each in done["skipped"]}) == (1, {misfit, one})
    api.ok(f"POST {mailbox('c')}", 202)
    assert api.end(two).runs == [("paid", "SUCCESS"), ("after", "SUCCESS")]


def test_a_purged_failure_is_migrated_and_its_subflow_goes_on_in_place(tmp_path):
    call = "{id: call, type: Subflow, namespace: test, flowId: child}"
    child = named("child", "tasks: [{id: read, type: Return, format: \"{{ kv('k') }}\"}]")
    with MemoryServer(tmp_path, keep_jobs=0, keep_executions=0) as server, Caller(server.url) as api:
        failed = api.run(child, f"tasks: [{call}]")
        child_id = failed.run("call")["outputs"]["executionId"]
        with closing(Client(server.installation)) as client:
            for each in (failed["id"], child_id):
                until(lambda: client.ask(Describe(execution_id=each, tenant=api.tenant)).verdict == "purged")  # noqa: B023
        api.ok("PUT /namespaces/test/kv/k", content="1")
        api.deploy(f"tasks: [{call}, {AFTER}]")
        api.ok(f"POST /executions/{failed['id']}/migrate")
        ended = api.end(failed["id"])
        assert ended.runs == [("call", "SUCCESS"), ("after", "SUCCESS")]
        assert ended.run("call")["outputs"]["executionId"] == child_id


def test_a_run_that_waited_and_emitted_is_exported_as_a_test_that_passes(tmp_path):
    flow = (
        f"{INPUTS}\ntasks: [{WAIT}, {{id: out, type: Emit, topic: t, value: '{{{{ outputs.paid.body }}}}'}}]"
    )
    with MemoryServer(tmp_path, writable_topics={"main": ["t"]}) as server, Caller(server.url, "main") as api:
        server.installation.log.outside["t"] = []
        api.ok(f"POST {mailbox()}", 202, json=5)
        exported = api.get(f"/executions/{api.run(flow)['id']}/test")
    assert exported.is_success, exported.text
    (file := save(tmp_path / "flows/flow.yaml", flow).with_name("flow.test.yaml")).write_text(exported.text)
    assert called("test", file).out.endswith("1 passed, 0 failed\n")
