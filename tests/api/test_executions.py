from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

from tests.support.api import parts
from tests.support.flows import FAILS, HELLO, LONG_LOOP, PAUSES, named
from tests.support.waiting import until

INPUTS = """
inputs:
  - {id: count, type: INT}
  - {id: data, type: FILE, required: false}
  - {id: note, type: STRING, required: false}
  - {id: password, type: SECRET, required: false}
tasks: [{id: echo, type: Return, format: "{{ inputs.password ?? inputs.note }}"}]
"""


def stored_files(server, api):
    return server.installation.services.files.list(api.tenant, "kestra:///")


def test_a_start_answers_with_the_created_execution(api):
    api.deploy(HELLO)
    started = api.start(labels=["team:data", "at:12:30"])
    assert started.history == ["CREATED"]
    assert started.labels == {
        "team": "data",
        "at": "12:30",
        "system.from": "api",
        "system.correlationId": started["id"],
    }
    assert started["url"] == f"{api.url}/ui/{api.tenant}/executions/test/flow/{started['id']}"
    assert not {"taskRunList", "inputs", "outputs", "truncated"} & started.keys()
    assert api.end(started["id"]).runs == [("hello", "SUCCESS")]


def test_wait_answers_after_the_tasks_that_follow_the_end(api):
    ended = api.run(f"{FAILS}\nafterExecution: [{{id: nap, type: Sleep, duration: PT0.2S}}]")
    assert (ended.state, ended.runs[-1]) == ("FAILED", ("nap", "SUCCESS"))


def test_a_start_can_name_a_revision_and_a_date(api):
    api.deploy(HELLO)
    api.deploy(FAILS)
    assert api.start(revision=1, wait=True).state == "SUCCESS"
    assert (
        api.start(scheduleDate="2999-01-01T01:00:00+01:00")["scheduleDate"] == "2999-01-01T00:00:00.000000Z"
    )


def test_bad_starts_are_refused_and_leave_nothing(server, api):
    api.deploy(INPUTS, named("dormant", f"disabled: true\n{HELLO}"))
    bad = parts({"count": "many", "data": ("a.txt", b"text")})
    assert "Invalid input `count`" in api.refused("POST /executions/test/flow", 422, files=bad)
    assert "disabled" in api.refused("POST /executions/test/dormant", 409)
    assert "multipart" in api.refused("POST /executions/test/flow", 415, json={"count": 1})
    for query in (
        "labels=system.replay:true",
        "labels=bare",
        "scheduleDate=soon",
        "wait=perhaps",
        "breakpoints=echo",
    ):
        api.refused(f"POST /executions/test/flow?{query}", 422, data={"count": 1})
    assert stored_files(server, api) == []
    kept = api.start(inputs={"count": 1, "note": "x"})
    assert [each["id"] for each in api.search(total=1)] == [kept["id"]]


def test_a_file_comes_in_either_form_and_can_be_downloaded(api):
    api.deploy(INPUTS)
    for upload, name in (
        ({"data": ("C:\\tmp\\my report.csv", b"\xff1")}, "my%20report.csv"),
        ({"files": ("data", b"\xff1")}, "data"),
    ):
        started = api.start(inputs={"count": 1, **upload})
        uri, route = started["inputs"]["data"], f"/executions/{started['id']}/file"
        assert uri == f"kestra:///test/flow/executions/{started['id']}/inputs/data/{name}"
        assert api.get(route, params={"path": uri}).content == b"\xff1"
        assert api.ok(f"GET {route}/metas", params={"path": uri}) == {"size": 2}
        api.refused(f"GET {route}", 404, params={"path": f"{uri}2"})


def test_a_secret_input_stays_encrypted_and_what_is_made_of_it_is_shown(api):
    ended = api.run(INPUTS, inputs={"count": 1, "password": "hunter2"})
    assert ended["inputs"]["password"]["type"] == "io.kestra.datatype:aes_encrypted"
    assert ended.values("echo") == api.search("state=SUCCESS", total=1)[0].values("echo") == ["hunter2"]


def test_an_input_larger_than_a_record_comes_back_whole(api):
    note = "é" * 1_000_000
    assert api.run(INPUTS, inputs={"count": 1, "note": ("note.txt", note)})["inputs"]["note"] == note


def test_text_that_only_looks_sealed_is_shown_as_it_is(api):
    ended = api.run(HELLO, labels="odd:⟦sealed⟧nonsense")
    assert api.execution(ended["id"]).labels["odd"] == "⟦sealed⟧nonsense"


def test_an_execution_too_large_for_a_reply_has_all_its_task_runs(api):
    ended = api.run(LONG_LOOP)
    assert len(ended.runs) == len(api.execution(ended["id"]).runs) == 3001
    assert "truncated" not in ended


def test_a_repeated_start_returns_the_first_execution(api):
    api.deploy(INPUTS, named("other"))
    once = {"Idempotency-Key": "order-7"}
    with ThreadPoolExecutor(8) as pool:
        racing = list(
            pool.map(
                lambda _: api.start(inputs={"count": 1, "note": "x", "data": ("f", b"first")}, headers=once),
                range(8),
            )
        )
    repeat = api.start(inputs={"count": 2, "data": ("f", b"second")}, headers=once, wait=True)
    assert {each["id"] for each in racing} == {repeat["id"]}
    assert (repeat.state, repeat["inputs"]["count"]) == ("SUCCESS", 1)
    assert (
        api.get(f"/executions/{repeat['id']}/file", params={"path": repeat["inputs"]["data"]}).content
        == b"first"
    )
    assert api.start("other", headers=once)["id"] != repeat["id"]
    api.search(total=2)


def test_a_refused_start_does_not_use_up_its_key(api):
    api.deploy(INPUTS)
    api.refused("POST /executions/test/flow", 422, headers={"Idempotency-Key": "k"})
    assert api.start(inputs={"count": 1}, headers={"Idempotency-Key": "k"}).state == "CREATED"


def test_search(api):
    good, bad = api.run(named("good"), labels="team:data"), api.run(named("bad", FAILS, "test.sub"))
    api.search("state=SUCCESS&state=FAILED", total=2)
    for query, found in {
        "": [bad, good],
        "sort=state.startDate:asc&size=1&page=2": [bad],
        "filters[state][IN]=FAILED,KILLED": [bad],
        "filters[labels][EQUALS][team]=data": [good],
        "labels=team:data": [good],
        "namespace=test": [bad, good],
        "filters[namespace][EQUALS]=test&flowId=good": [good],
    }.items():
        assert [each["id"] for each in api.search(query)] == [each["id"] for each in found], query
    assert api.ok("GET /executions?namespace=test&flowId=good") == {
        "results": [api.execution(good["id"])],
        "total": 1,
    }
    assert "`flowId` is required" in api.refused("GET /executions?namespace=test", 400)
    assert "colour" in api.refused("GET /executions/search?filters[colour][EQUALS]=red", 422)


def test_follow_gives_start_progress_and_end(api):
    api.deploy(PAUSES)
    execution_id = api.reach(api.start()["id"], "PAUSED")["id"]
    events = api.events(f"/executions/{execution_id}/follow")
    start, progress = islice(events, 2)
    assert start == ("start", {"id": execution_id})
    assert (progress[0], progress[1]["state"]["current"]) == ("progress", "PAUSED")
    api.ok(f"POST /executions/{execution_id}/resume", 204)
    assert list(events)[-1] == ("end", api.execution(execution_id))
    api.refused("GET /executions/nobody/follow", 404)


def test_logs_can_be_read_filtered_downloaded_and_searched(api):
    ended = api.run(
        "tasks: [{id: a, type: Log, message: fine}, {id: b, type: Log, level: WARN, message: odd}]"
    )
    route = f"/logs/{ended['id']}"
    first, second = api.ok(f"GET {route}")
    assert first | {"timestamp": ""} == {
        "namespace": "test",
        "flowId": "flow",
        "executionId": ended["id"],
        "taskId": "a",
        "taskRunId": ended.run("a")["id"],
        "attemptNumber": 0,
        "timestamp": "",
        "level": "INFO",
        "thread": "executor",
        "message": "fine",
    }
    for query in ("minLevel=WARN", "taskId=b", f"taskRunId={second['taskRunId']}&attempt=0"):
        assert api.ok(f"GET {route}?{query}") == [second]
    assert api.ok(f"GET {route}?attempt=1") == []
    assert api.get(f"{route}/download?taskId=b").text == f"{second['timestamp']} WARN odd"
    assert api.get(f"{route}/download?taskId=b&taskIds=true").text.endswith(" WARN [b] odd")
    warnings = api.ok("GET /logs/search?filters[minLevel][EQUALS]=WARN")
    assert (warnings["results"], warnings["total"]) == ([second], 1)


def test_a_followed_log_gives_stored_lines_and_then_new_ones(api):
    api.deploy(PAUSES.replace("[", "[{id: before, type: Log, message: before}, "))
    execution_id = api.reach(api.start()["id"], "PAUSED")["id"]
    with closing(api.events(f"/logs/{execution_id}/follow")) as events:
        assert next(events)[0] == "start"
        assert next(events)[1]["message"] == "before"
        api.ok(f"POST /executions/{execution_id}/resume", 204)
        kind, line = next(events)
        assert (kind, line["message"]) == ("progress", "after")


def test_deleting_removes_the_execution_its_logs_and_its_files(server, api):
    flow = f"inputs: [{{id: data, type: FILE}}]\n{PAUSES}"
    api.deploy(flow)
    started = api.start(inputs={"data": ("f", b"bytes")}, headers={"Idempotency-Key": "k"})
    route = f"/executions/{api.reach(started['id'], 'PAUSED')['id']}"
    api.refused(f"DELETE {route}", 409)
    api.ok(f"POST {route}/resume", 204)
    until(lambda: api.ok(f"GET /logs/{started['id']}"))
    api.ok(f"DELETE {route}", 204)
    for again in (f"GET {route}", f"DELETE {route}", f"POST {route}/replay", f"DELETE {route}/kill"):
        api.refused(again, 404)
    assert api.search() == api.ok(f"GET /logs/{started['id']}") == stored_files(server, api) == []
    assert "deleted" in api.refused("POST /executions/test/flow", 409, headers={"Idempotency-Key": "k"})


def test_a_flow_may_be_named_as_a_route_is(api):
    api.deploy(named("restart", namespace="my.team"), named("follow"), named("flow", namespace="webhook"))
    for namespace, flow_id in (("my.team", "restart"), ("test", "follow"), ("webhook", "flow")):
        assert api.start(flow_id, namespace=namespace)["flowId"] == flow_id
