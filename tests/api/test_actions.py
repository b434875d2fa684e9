from concurrent.futures import ThreadPoolExecutor

import pytest

from streams.api.routes import bulk
from tests.support.api import parts
from tests.support.engine import Execution
from tests.support.flows import FAILS, FAILS_ONCE, HELLO, ONE_AT_A_TIME, PAUSES, SLEEPS, calling, named

APPROVAL = """
tasks:
  - id: gate
    type: Pause
    onResume: [{id: count, type: INT}, {id: proof, type: FILE}, {id: code, type: SECRET}]
  - id: echo
    type: Return
    format: "{{ read(outputs.gate.onResume.proof) }} {{ outputs.gate.onResume.code }}"
"""


def child_of(api, execution_id):
    parent = api.follow_until(execution_id, lambda _, it: it.search("taskRunList[0].outputs.executionId"))
    return parent.run("call")["outputs"]["executionId"]


def waits_of(api, execution_id):
    return api.ok(f"GET /executions/{execution_id}/why")["waits"]


def reasons(answer):
    return {each["invalidValue"]: each["message"] for each in answer["skipped"]}


def test_a_kill_spreads_unless_told_not_to(api):
    api.deploy(named("child", SLEEPS), calling("parent", "child", wait=False))
    parent = api.start("parent", wait=True)["id"]
    child = api.reach(child_of(api, parent), "RUNNING")["id"]
    api.refused(f"DELETE /executions/{parent}/kill?isOnKillCascade=false", 409)
    assert api.execution(child).state == "RUNNING"
    assert api.ok(f"DELETE /executions/{parent}/kill", 202) is None
    assert api.end(child).state == "KILLED"
    for query in ("", "?revision=1"):
        api.refused(f"POST /executions/{child}/restart{query}", 409)


def test_pause_and_resume(api):
    api.deploy(SLEEPS)
    route = f"/executions/{(execution_id := api.start()['id'])}"
    api.refused(f"POST {route}/resume", 409)
    assert api.ok(f"POST {route}/pause") is None
    assert api.execution(execution_id).state == "PAUSED"
    api.refused(f"POST {route}/pause", 422)
    api.ok(f"POST {route}/resume", 204)
    assert api.execution(execution_id).state == "RUNNING"


def test_resume_takes_inputs(api):
    api.deploy(APPROVAL)
    route = f"POST /executions/{(execution_id := api.reach(api.start()['id'], 'PAUSED')['id'])}/resume"
    inputs = {"count": 2, "proof": ("proof.txt", b"signed"), "code": "1234"}
    assert "`count`" in api.refused(route, 422, files=parts(inputs | {"count": "x"}))
    api.ok(route, 204, files=parts(inputs))
    ended = api.end(execution_id)
    assert ended.values("echo") == ["signed 1234"]
    assert ended.run("gate")["outputs"]["onResume"]["code"]["type"] == "io.kestra.datatype:aes_encrypted"


def test_of_racing_resumes_one_wins_and_keeps_its_file(api):
    def resume(number):
        inputs = {"count": 1, "proof": ("proof.txt", b"%d" % number), "code": "c"}
        return api.post(f"/executions/{paused}/resume", files=parts(inputs)).status_code

    api.deploy(APPROVAL)
    paused = api.reach(api.start()["id"], "PAUSED")["id"]
    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(resume, range(6)))
    assert sorted(statuses) == [204] + [409] * 5
    assert api.end(paused).values("echo") == [f"{statuses.index(204)} c"]


def test_restart_keeps_the_id_unless_it_names_a_revision(api):
    failed = api.run(FAILS_ONCE)["id"]
    restarted = Execution(api.ok(f"POST /executions/{failed}/restart"))
    assert (restarted["id"], restarted.state) == (failed, "RESTARTED")
    assert api.end(failed).state == "SUCCESS"
    api.refused(f"POST /executions/{failed}/restart", 422)

    failed = api.run(FAILS)["id"]
    api.deploy(FAILS.replace("type: Fail", "type: Return, format: mended"))
    mended = api.end(api.ok(f"POST /executions/{failed}/restart?revision=3")["id"])
    assert (mended["parentId"], mended.values("boom")) == (failed, ["mended"])


def test_replay(api):
    flow = "inputs: [{id: a, type: INT}, {id: b, type: INT}]\n" + FAILS
    source = api.run(flow, inputs={"a": 1, "b": 2})
    route = f"POST /executions/{source['id']}/replay"
    assert api.end(api.ok(route)["id"]).history == ["CREATED", "RUNNING", "FAILED"]
    partial = api.end(api.ok(f"{route}?taskRunId={source.run('boom')['id']}")["id"])
    assert partial.run("first")["state"] == source.run("first")["state"]
    assert api.ok(f"{route}-with-inputs", files=parts({"b": 3}))["inputs"] == {"a": 1, "b": 3}
    api.refused(f"{route}-with-inputs", 422, files=parts({"b": "x"}))
    assert "task run" in api.refused(f"{route}?taskRunId=nobody", 404)
    assert "revision" in api.refused(f"{route}?revision=9", 404)


def test_states_and_labels_can_be_changed_only_after_the_end(api):
    api.deploy(named("sleeps", SLEEPS))
    running, failed = f"POST /executions/{api.start('sleeps')['id']}", api.run(FAILS, labels="old:1")
    ended, change = (
        f"POST /executions/{failed['id']}",
        {"taskRunId": failed.run("boom")["id"], "state": "SUCCESS"},
    )
    api.refused(f"{running}/state", 422, json=change)
    api.refused(f"{running}/change-status?status=SUCCESS", 422)
    api.refused(f"{running}/labels", 400, json=[])

    api.ok(f"{ended}/state", json=change)
    assert api.end(failed["id"]).state == "SUCCESS"
    assert api.ok(f"{ended}/change-status?status=WARNING")["state"]["current"] == "WARNING"
    labels = Execution(api.ok(f"{ended}/labels", json=[{"key": "new", "value": "2"}])).labels
    assert (labels["new"], "old" in labels, labels["system.from"]) == ("2", False, "api")
    for bad in ([{"key": "system.x", "value": "1"}], [{"key": "a", "value": ""}], {"a": "b"}):
        api.refused(f"{ended}/labels", 422, json=bad)


def test_unqueue_and_force_run(api):
    api.deploy(ONE_AT_A_TIME)
    holder = api.reach(api.start()["id"], "RUNNING")["id"]
    api.refused(f"POST /executions/{holder}/unqueue", 422)
    for action, state in (
        ("unqueue", "RUNNING"),
        ("force-run", "RUNNING"),
        ("unqueue?state=FAILED", "FAILED"),
    ):
        queued = api.reach(api.start()["id"], "QUEUED")["id"]
        api.ok(f"POST /executions/{queued}/{action}")
        assert api.execution(queued).state == state
    api.refused(f"POST /executions/{queued}/force-run", 422)


def test_bulk_by_query_passes_over_those_that_it_does_not_apply_to(api):
    api.deploy(named("sleeps", SLEEPS), named("flaky", FAILS_ONCE), named("spared", SLEEPS))
    sleeping, spared = [api.start("sleeps")["id"] for _ in range(3)], api.start("spared")["id"]
    failed = [api.start("flaky", wait=True)["id"] for _ in range(2)]
    api.search("state=RUNNING,FAILED", total=6)
    api.refused("DELETE /executions/kill/by-query?filters[flowID][EQUALS]=sleeps", 422)
    killed = api.ok("DELETE /executions/kill/by-query?filters[flowId][IN]=sleeps,flaky")
    assert killed["count"] == 3
    assert reasons(killed) == dict.fromkeys(failed, "cannot kill an execution that is FAILED")
    assert api.ok("POST /executions/restart/by-query?all=true")["count"] == 2
    assert [api.end(each).state for each in sleeping + failed] == ["KILLED"] * 3 + ["SUCCESS"] * 2
    assert api.execution(spared).state == "RUNNING"


@pytest.mark.parametrize("way", ["by-ids", "by-query?all=true"])
def test_a_bulk_action_says_why_the_executor_refused_it(api, way):
    api.deploy(APPROVAL)
    paused = api.reach(api.start()["id"], "PAUSED")["id"]
    api.search("state=PAUSED", total=1)
    answer = api.ok(f"POST /executions/resume/{way}", json=[paused])
    assert answer["count"] == 0
    assert "`count`" in reasons(answer)[paused]


def test_bulk_by_query_counts_those_in_the_wrong_state_that_it_does_not_list(api, monkeypatch):
    monkeypatch.setattr(bulk, "WRONG_STATES_LISTED", 2)
    for _ in range(3):
        api.run(HELLO)
    api.search("state=SUCCESS", total=3)
    answer = api.ok("POST /executions/resume/by-query?all=true")
    assert (answer["count"], len(answer["skipped"]), answer["unlisted"]) == (0, 2, 1)


@pytest.mark.parametrize("way", ["by-ids?", "by-query?state=FAILED&"])
@pytest.mark.parametrize("action", ["restart", "replay"])
def test_a_bulk_restart_or_replay_can_take_the_latest_revision(api, action, way):
    failed = api.run("tasks: [{id: work, type: Fail}]")["id"]
    api.search("state=FAILED", total=1)
    api.deploy("tasks: [{id: work, type: Log, message: mended}]")
    assert api.ok(f"POST /executions/{action}/{way}latestRevision=true", json=[failed]) == {"count": 1}
    [mended] = api.search("state=SUCCESS", total=1)
    assert (mended["flowRevision"], mended["parentId"]) == (2, failed)


def test_a_bulk_restart_keeps_the_id_of_an_execution_that_has_the_latest_revision(api):
    failed = api.run(FAILS_ONCE)["id"]
    assert api.ok("POST /executions/restart/by-ids?latestRevision=true", json=[failed]) == {"count": 1}
    assert api.end(failed).state == "SUCCESS"


def test_bulk_by_ids_does_all_or_nothing(api):
    ended = api.run(named("hello", HELLO))["id"]
    api.deploy(SLEEPS)
    running = api.start()["id"]
    refusal = api.ok("DELETE /executions/kill/by-ids", 400, json=[running, ended, "nobody"])
    assert [each["invalidValue"] for each in refusal["invalids"]] == [ended, "nobody"]
    for route, state in (
        ("POST /executions/pause", "PAUSED"),
        ("POST /executions/resume", "RUNNING"),
        ("DELETE /executions/kill", "KILLED"),
    ):
        assert api.ok(f"{route}/by-ids", json=[running, running]) == {"count": 1}
        assert api.execution(running).state == state
    assert api.ok("DELETE /executions/by-ids", json=[running, ended]) == {"count": 2}
    assert api.search() == []


def test_why_names_the_place_and_the_holders_of_a_slot(api):
    api.deploy(ONE_AT_A_TIME)
    holder, _, last = (api.reach(api.start()["id"], state)["id"] for state in ("RUNNING", "QUEUED", "QUEUED"))
    message = (
        f"It waits for a slot of test.flow, in place 2 of 2. The limit is 1, and it is held by {holder}."
    )
    assert api.ok(f"GET /executions/{last}/why") == {
        "state": "QUEUED",
        "waits": [
            {
                "kind": "slot",
                "message": message,
                "word": "concurrency",
                "place": 2,
                "queued": 2,
                "limit": 1,
                "holders": [holder],
            }
        ],
    }


def test_why_names_a_child_a_person_and_a_timer(api):
    retries = "tasks: [{id: boom, type: Fail, retry: {type: constant, interval: PT1H}}]"
    api.deploy(named("child", PAUSES), calling("parent", "child"), named("retries", retries))
    parent = api.start("parent")["id"]
    child = api.reach(child_of(api, parent), "PAUSED")["id"]
    [wait] = waits_of(api, parent)
    assert (wait["executionId"], wait["message"]) == (
        child,
        f"The task `call` waits for the execution {child} to end.",
    )
    assert waits_of(api, child)[0]["message"] == "The task `gate` is paused until somebody resumes it."

    [wait] = waits_of(api, api.reach(api.start("retries")["id"], "RETRYING")["id"])
    assert wait["message"] == f"The task `boom` will be retried at {wait['until']}."
    [wait] = waits_of(api, api.start("child", scheduleDate="2999-01-01T00:00:00Z")["id"])
    assert wait["message"] == "It is scheduled to start at 2999-01-01T00:00:00.000000Z."
    assert waits_of(api, api.run(HELLO)["id"]) == []


def test_why_tells_a_group_without_a_worker_from_a_running_task(api):
    api.deploy(
        named("stranded", "tasks: [{id: train, type: Shell, commands: ['true'], workerGroup: {key: gpu}}]"),
        named("busy", "tasks: [{id: work, type: Shell, commands: ['sleep 60']}]"),
    )
    [wait] = waits_of(api, api.reach(api.start("stranded")["id"], "SUBMITTED", "train")["id"])
    assert (wait["kind"], wait["workerGroup"]) == ("worker", "gpu")
    assert "`gpu` to take it: there is none" in wait["message"]
    [wait] = waits_of(api, api.reach(api.start("busy")["id"], "RUNNING", "work")["id"])
    assert wait["message"] == "The task `work` is running on a worker of the group `default`."
