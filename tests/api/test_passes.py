"""A Loop's passes, seen as executions."""

from contextlib import closing

import pytest

LOOPS = """
tasks:
  - id: outer
    type: Loop
    values: {x: 1, y: 2}
    outputs: [{id: seen, type: STRING, value: "{{ outputs.echo.value }}"}]
    errors: [{id: oops, type: Log, message: oops}]
    tasks:
      - {id: echo, type: Return, format: "{{ item.key }}"}
      - id: inner
        type: Loop
        values: [a, b]
        tasks: [{id: say, type: Log, message: "{{ item.parent.key }}{{ item.value }}"}]
  - {id: last, type: Log, message: last}
"""
SEARCH = "filters[kind][EQUALS]=LOOP&filters[parentId][EQUALS]="


@pytest.fixture
def parent(api):
    return api.run(LOOPS)["id"]


def test_a_pass_has_its_own_task_runs_outputs_and_log(api, parent):
    _, second = api.search(SEARCH + parent, total=2)
    assert api.execution(second["id"]) == second == api.end(second["id"])
    assert (second["kind"], second["parentId"], second.state) == ("LOOP", parent, "SUCCESS")
    assert second.runs == [("echo", "SUCCESS"), ("inner", "SUCCESS")]
    assert {run["executionId"] for run in second["taskRunList"]} == {second["id"]}
    loop = second["loopRun"]
    assert (loop["taskId"], loop["index"], loop["key"], loop["value"]) == ("outer", 1, "y", "2")
    assert (loop["parent"]["id"], loop["taskRunId"]) == (parent, api.execution(parent).run("outer")["id"])
    assert api.ok(f"GET /outputs/executions/{second['id']}") == {"seen": "y"}
    assert api.ok(f"GET /outputs/tasks/{second['id']}/{second.run('echo')['id']}") == {"value": "y"}
    assert api.ok(f"POST /executions/{second['id']}/eval", content="{{ item.key }}") == {"result": "y"}

    last, _ = api.search(f"{SEARCH}{second['id']}&sort=loopRunIndex:desc", total=2)
    assert last["loopRun"]["parents"] == [{"index": 1, "key": "y", "value": "2"}]
    [line] = api.ok(f"GET /logs/{last['id']}")
    assert (line["message"], line["executionId"]) == ("yb", last["id"])
    assert api.ok(f"GET /metrics/{last['id']}")["total"] == 0
    api.ok(f"DELETE /logs/{last['id']}")
    left = api.ok(f"GET /logs/{parent}?taskId=say")
    assert [each["message"] for each in left] == ["xa", "xb", "ya"]


def test_a_pass_says_what_it_waits_for_and_why_it_failed(api):
    say = "{id: say, type: Log, message: '{{ item.value }}'}"
    wait = "{id: wait, type: WaitForEvent, name: n, key: '{{ item.value }}'}"
    fail = "{id: fail, type: Fail, errorMessage: no good}"
    loop = "id: each, type: Loop, values: [a, b], concurrencyLimit: 0, transmitFailed: false"
    api.deploy(f"tasks: [{{{loop}, tasks: [{say}, {wait}, {fail}]}}]")
    _, second = (each["id"] for each in api.search(SEARCH + api.start()["id"], total=2))
    assert [each["key"] for each in api.ok(f"GET /executions/{second}/why")["waits"]] == ["b"]
    with closing(api.events(f"/logs/{second}/follow")) as lines:
        assert next(line["message"] for kind, line in lines if kind == "progress") == "b"
    api.ok("POST /events/test/n/b", 202)
    assert api.end(second).state == "FAILED"
    [cause] = api.ok(f"GET /executions/{second}/why")["causes"]
    assert (cause["taskId"], cause["error"]) == ("fail", "no good")


def test_passes_are_searched_only_under_their_parent(api, parent):
    api.search(f"{SEARCH}{parent}&filters[taskId][EQUALS]=inner", total=0)
    api.search(f"{SEARCH}no such id", total=0)
    api.search("filters[kind][NOT_EQUALS]=LOOP", total=1)
    assert "parentId" in api.refused("GET /executions/search?filters[kind][EQUALS]=LOOP", 422)
    api.refused(f"GET /executions/{api.execution(parent).run('last')['id']}", 404)


def test_a_graph_has_only_the_tasks_that_were_written(api, parent):
    outline = api.ok("GET /flows/test/flow/outline")
    edges = {"outer echo", "echo inner", "inner say", "say oops errors", "say last"}
    assert {" ".join(each.values()) for each in outline["edges"]} == edges
    assert {each["id"]: each.get("parent") for each in outline["nodes"]}["say"] == "inner"
    assert ".pass" not in str([outline, api.ok(f"GET /executions/{parent}/graph")["clusters"]])
