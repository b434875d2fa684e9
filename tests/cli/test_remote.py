"""The client commands, against `headrace dev --memory`."""

import re
from types import SimpleNamespace
from uuid import uuid4

import httpx
import pytest

from streams.cli.remote import server
from streams.runtime.kafka.broker import free_port
from tests.support.command import EXAMPLES, HELLO, await_output, await_ready, called, headrace, save
from tests.support.flows import FAILS, GATES_SIDE_BY_SIDE, IN_A_POOL, calling, named
from tests.support.processes import HEADRACE, Processes
from tests.support.waiting import until

SAYS = "{{id: {}, tasks: [{{id: say, type: Log, message: {}}}]}}"
TOKEN = "reader:main:read:0123456789abcdef"


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("dev"), free_port()
    flows = save(home / "flows/watched.yaml", SAYS.format("watched", "first")).parent
    with Processes(home) as processes:
        words = ["--memory", "--port", port, "--data-dir", home, "--flows", flows, "--token", TOKEN]
        process = processes.start(HEADRACE, "dev", *words, "--basic-auth", "ada:lovelace")
        await_ready(processes, process, port)
        url = f"http://127.0.0.1:{port}"
        yield SimpleNamespace(url=url, port=port, flows=flows, processes=processes, process=process)
        process.terminate()
        assert process.wait(60) == 0


@pytest.fixture(autouse=True)
def tenant(dev, monkeypatch):
    monkeypatch.setenv("HEADRACE_SERVER", dev.url)
    monkeypatch.setenv("HEADRACE_BASIC_AUTH", "ada:lovelace")
    monkeypatch.setenv("HEADRACE_TENANT", uuid4().hex)


def revisions():
    return {each["id"]: each["revision"] for each in called("flow", "list", "--json").json}


def start(*words):
    return called("execution", "start", *words).out.strip()


def await_state(execution_id, state):
    until(lambda: called("execution", "show", execution_id, "--json").json["state"]["current"] == state)


def test_deploy_shows_the_difference_prunes_and_validates_first(folder):
    save(folder / "flows/two.yaml", SAYS.format("a", "one"), SAYS.format("b", "two"))
    gone = save(folder / "flows/gone.yml", SAYS.format("c", "three"))
    assert called("flow", "deploy", "flows", HELLO).out.count("create") == 4
    assert called("flow", "deploy", "flows").out.count("unchanged") == 3

    gone.unlink()
    save(folder / "flows/two.yaml", SAYS.format("b", "changed"), SAYS.format("a", "one"))
    dry = called("flow", "deploy", "flows", "--prune", "--dry-run").out
    assert {"update    test.b", "-  message: two", "+  message: changed", "delete    test.c"} < set(
        dry.split("\n")
    )
    bad = save(folder / "flows/z.yaml", "{id: z, tasks: [{id: say, type: Log, mesage: x}]}")
    assert "flows/z.yaml:6:3: error" in called("flow", "deploy", "flows", "--prune").refusal()
    save(bad, SAYS.format("a", "again"))
    assert "also in flows/two.yaml" in called("flow", "deploy", "flows", "--prune").refusal()
    assert revisions() == {"a": 1, "b": 1, "c": 1, "hello": 1}

    bad.unlink()
    actions = [each["action"] for each in called("flow", "deploy", "flows", "--prune", "--json").json]
    assert actions == ["update", "unchanged", "delete"]
    assert revisions() == {"a": 1, "b": 2, "hello": 1}


def test_validate_and_deploy_warn_of_a_ring_across_files(folder):
    calls = "{{id: {}, tasks: [{{id: call, type: Subflow, flowId: {}}}]}}"
    save(folder / "flows/a.yaml", calls.format("a", "b"))
    second = save(folder / "flows/b.yaml", calls.format("b", "a"))
    warning = (
        "flows/b.yaml:1:1: warning: the flow `test.b` is in a ring of flows: it calls test.a, which calls"
    )
    checked = called("validate", "flows")
    assert (checked.status, warning in checked.out) == (0, True)
    assert called("flow", "deploy", "flows").err.count(warning) == 1
    assert warning in called("flow", "deploy", "flows/b.yaml").err
    save(second, SAYS.format("b", "enough"))
    assert "ring" not in called("flow", "deploy", "flows").err


def test_an_execution_is_exported_as_a_test(folder):
    called("flow", "deploy", HELLO)
    execution_id = start("examples.hello", "-i", "name=Ada")
    assert called("execution", "show", execution_id, "--follow").status == 0
    (folder / "it.test.yaml").write_text(called("execution", "export", execution_id, "--as-test").out)
    assert "Hello, Ada!" in (folder / "it.test.yaml").read_text()
    assert called("test", "it.test.yaml", "--flows", EXAMPLES).status == 0


def test_flows_are_listed_shown_and_deleted():
    called("flow", "deploy", HELLO)
    assert called("flow", "list").out.splitlines()[1].split()[:3] == ["examples.hello", "1", "Builds"]
    assert called("flow", "show", "examples.hello").out == HELLO.read_text()
    assert called("flow", "delete", "examples", "hello").status == 0
    assert "no flow examples.hello" in called("flow", "show", "examples.hello").refusal()


def test_an_execution_is_started_followed_and_found(folder):
    flow = """
        inputs: [{id: file, type: FILE}, {id: word, type: STRING}]
        tasks:
          - {id: early, type: Log, message: "{{ read(inputs.file) }} {{ inputs.word }}"}
          - {id: wait, type: Sleep, duration: PT0.6S}
          - {id: late, type: Log, level: WARN, message: last}
    """
    called("flow", "deploy", save(folder / "f.yaml", flow))
    (folder / "in.txt").write_text("uploaded")
    ended = called(
        "execution", "start", "test.flow", "-i", "file=in.txt", "-i", "word=é\u2028z", "-l", "team=a", "-f"
    )
    assert ended.status == 0
    assert (ended.out.count("early: uploaded é\u2028z"), ended.out.count("late: last")) == (1, 1)
    assert "  wait  SUCCESS" in ended.out

    (found,) = until(lambda: called("execution", "list", "-l", "team=a", "--state", "success", "--json").json)
    assert found["id"] in called("execution", "list", "--flow", "flow").out
    assert called("execution", "list", "-l", "team=b", "--json").json == []
    assert called("execution", "logs", found["id"], "--level", "warn", "--json").json["message"] == "last"
    assert "no input `wrod`" in called("execution", "start", "test.flow", "-i", "wrod=x").refusal()
    assert "no execution" in called("execution", "logs", "unknown").refusal()


def test_a_pause_is_explained_and_resumed():
    called("flow", "deploy", EXAMPLES / "approval.yaml")
    await_state(execution_id := start("examples.approval"), "PAUSED")
    assert "`review` is paused until somebody resumes it" in called("execution", "why", execution_id).out
    assert "copies" in called("execution", "resume", execution_id, "-i", "copies=x").refusal()
    assert "Printing 2 copies" in called("execution", "resume", execution_id, "-i", "copies=2", "-f").out
    assert "not PAUSED" in called("execution", "resume", execution_id).refusal()


def test_pause_kill_and_restart(folder):
    slow = "{id: slow, tasks: [{id: a, type: Sleep, duration: PT1H}]}"
    called("flow", "deploy", save(folder / "f.yaml", slow, "tasks: [{id: a, type: Fail}]"))
    await_state(execution_id := start("test.slow"), "RUNNING")
    assert called("execution", "pause", execution_id).out == f"{execution_id} is PAUSED\n"
    assert called("execution", "kill", execution_id).status == 0
    assert called("execution", "logs", execution_id, "--follow").status == 1

    failed = called("execution", "start", "test.flow", "--follow", "--json")
    again = called("execution", "restart", failed.json["id"], "--follow", "--json")
    assert (failed.status, again.status) == (1, 1)
    assert "RESTARTED" in [each["state"] for each in again.json["state"]["histories"]]


def test_of_two_open_pauses_one_is_chosen(folder):
    called("flow", "deploy", save(folder / "f.yaml", GATES_SIDE_BY_SIDE))
    execution_id = start("test.flow")
    until(lambda: "`finance` is paused" in called("execution", "why", execution_id).out)
    assert "choose with --task. Open are: legal (" in called("execution", "resume", execution_id).refusal()
    resume = "execution", "resume", execution_id, "--task", "finance", "-i", "sum=5"
    assert called(*resume).err == "Resumed finance\n"
    assert "finance is no open pause" in called(*resume).refusal()


def test_a_pause_in_a_loop_is_named_by_its_task_run(folder):
    gate = "{id: block, type: Sequential, tasks: [{id: gate, type: Pause}]}"
    called(
        "flow",
        "deploy",
        save(folder / "f.yaml", f"tasks: [{{id: each, type: ForEach, values: [a, b], tasks: [{gate}]}}]"),
    )
    await_state(execution_id := start("test.flow"), "PAUSED")
    resume = "execution", "resume", execution_id, "--task"
    run_id = re.search(r"Give --task (\w+)", called(*resume, "gate").refusal())[1]
    assert called(*resume, run_id).status == 0
    assert "is no open pause" in called(*resume, run_id).refusal()


def test_a_failure_is_named_and_restarted_with_the_latest_revision(folder):
    called("flow", "deploy", save(folder / "f.yaml", named("child", FAILS), calling("flow", "child")))
    shown = called("execution", "start", "test.flow", "--follow").out
    child_id = re.search(
        r"cause: boom of test.child (\w+) ended FAILED: .*\n  called by call of test.flow", shown
    )[1]
    called(
        "flow", "deploy", save(folder / "f.yaml", named("child", FAILS.replace("Fail", "Log, message: x")))
    )
    old = called("execution", "restart", child_id, "--follow")
    assert (old.status, "the latest is 2" in old.err) == (1, True)
    new = called("execution", "restart", child_id, "--latest", "--follow", "--json").json
    assert (new["parentId"], new["flowRevision"], new["state"]["current"]) == (child_id, 2, "SUCCESS")


def test_credentials_are_sent(monkeypatch):
    monkeypatch.delenv("HEADRACE_BASIC_AUTH")
    monkeypatch.delenv("HEADRACE_TENANT")
    assert "--basic-auth or --token" in called("flow", "list").refusal()
    assert "test.watched" in called("flow", "list", "--token", TOKEN).out
    assert "role author" in called("flow", "deploy", HELLO, "--token", TOKEN.split(":")[-1]).refusal()


@pytest.mark.parametrize(
    ("typed", "offered"), [("execution wh", "why"), ("execution start exa", "examples.hello")]
)
def test_the_shell_completes(typed, offered):
    called("flow", "deploy", HELLO)
    env = {"_HEADRACE_COMPLETE": "bash_complete", "COMP_WORDS": f"headrace {typed}"}
    assert headrace(env=env | {"COMP_CWORD": str(len(typed.split()))}).out == f"plain,{offered}\n"


def test_dev_deploys_a_saved_file_and_survives_a_bad_one(dev, monkeypatch):
    monkeypatch.delenv("HEADRACE_TENANT")
    file = dev.flows / "watched.yaml"
    file.write_text("id: [")
    await_output(dev.processes, dev.process, "watched.yaml is not deployed")
    assert revisions() == {"watched": 1}
    save(file, SAYS.format("watched", "second"))
    until(lambda: revisions() == {"watched": 2})


def test_a_port_that_is_taken_is_named(dev):
    ended = headrace("dev", "--memory", "--port", dev.port)
    assert f"Cannot listen on 127.0.0.1:{dev.port}" in ended.refusal()


def test_a_lost_answer_starts_one_execution_and_is_not_taken_for_no_server(monkeypatch):
    called("flow", "deploy", HELLO)
    send, answers, losses = httpx.Client.request, [], [1]

    def losing(client, method, *arguments, **options):
        response = send(client, method, *arguments, **options)
        if method != "GET" and losses[0]:
            losses[0] -= 1
            answers.append(response)
            raise httpx.RemoteProtocolError("Server disconnected.")
        return response

    monkeypatch.setattr(httpx.Client, "request", losing)
    monkeypatch.setattr(server, "REPEAT_SECONDS", (0, 0), raising=False)
    assert start("examples.hello", "-i", "name=Ada") == answers[0].json()["id"]
    losses[0] = 4
    for words in (["execution", "start"], ["flow", "delete"]):
        assert "disconnected. The request may have taken effect" in called(*words, "examples.hello").refusal()
    assert len(answers) == 5


def test_a_kill_of_what_has_ended_says_what_it_does():
    called("flow", "deploy", HELLO)
    assert called("execution", "show", execution_id := start("examples.hello"), "--follow").status == 0
    assert "Whatever it started" in called("execution", "kill", execution_id).err


def test_a_pool_is_set_shown_and_deleted(folder):
    assert called("pool", "set", "warehouse", "--limit", 1).out == "warehouse: 1 at once, 0 taken, 0 queued\n"
    called("pool", "set", "mail", "--limit", 10, "--per", "PT1S")
    called("flow", "deploy", save(folder / "f.yaml", IN_A_POOL))
    await_state(holder := start("test.flow"), "RUNNING")
    await_state(queued := start("test.flow", "--priority", -3), "QUEUED")
    assert called("pool", "show", "warehouse").out.splitlines()[1:] == [
        f"held by {holder}",
        f"place 1: {queued}",
    ]
    assert "priority: -3" in called("execution", "show", queued).out
    assert "the pool `warehouse`, in place 1 of 1" in called("execution", "why", queued).out
    assert "mail       10 per PT1S  0      0" in called("pool", "list").out
    assert "holders or a queue" in called("pool", "delete", "warehouse").refusal()
    assert "not the name of a pool" in called("pool", "delete", "../flows/test/flow").refusal()
    called("pool", "delete", "mail")
    assert [each["name"] for each in called("pool", "list", "--json").json] == ["warehouse"]


def test_dev_makes_the_pools_that_its_flows_name_and_changes_none(dev, monkeypatch):
    monkeypatch.setenv("HEADRACE_TENANT", "main")
    called("pool", "set", "mail", "--limit", 5)
    tasks = "tasks: [{id: send, type: Write, content: x, pool: mail}]"
    save(dev.flows / "pooled.yaml", named("pooled", f"pool: warehouse\n{tasks}"))
    await_output(dev.processes, dev.process, "Deployed test.pooled")
    assert {each["name"]: each["limit"] for each in called("pool", "list", "--json").json} == {
        "mail": 5,
        "warehouse": 1,
    }


WAITS = "{id: paid, type: WaitForEvent, name: paid, key: ../a b}"


def test_an_order_is_started_once_migrated_and_given_its_event(folder):
    called("flow", "deploy", save(folder / "f.yaml", f"tasks: [{WAITS}]"))
    first = start("test.flow", "--deduplication-key", "..", "--deduplication-days", 2)
    again = called("execution", "start", "test.flow", "--deduplication-key", "..")
    assert (again.out.strip(), "none was started" in again.err) == (first, True)
    assert called("execution", "find", "test", "flow", "..", "--json").json["id"] == first
    assert "No execution" in called("execution", "find", "test.flow", "other").refusal()
    address = "test", "paid", "../a b"
    until(lambda: called("event", "show", *address).out == f"0 kept, 1 waiting\nplace 1: {first}\n")

    say = "{id: say, type: Log, message: '{{ outputs.paid.body.sum }}'}"
    for tasks in (f"{say}, {WAITS}", f"{WAITS}, {say}"):
        called("flow", "deploy", save(folder / "f.yaml", f"tasks: [{tasks}]"))
    misfit = called("execution", "migrate", first, "--revision", 2)
    assert (misfit.status, f"{first}: Its past does not fit" in misfit.out) == (1, True)
    search = "execution", "migrate", "--flow", "flow"
    until(lambda: called(*search, "--dry-run").out == "1 would be migrated, 0 skipped\n")
    assert called(*search) == (0, "1 migrated, 0 skipped\n", "")
    assert "either ids" in called("execution", "migrate").refusal()

    send = "event", "send", *address
    assert "must be JSON" in called(*send, "--body", "{").refusal()
    (folder / "body.json").write_text('{"sum": 12}\r\n', "utf-8-sig")
    assert called(*send, "--body-file", "body.json", "--event-id", "e").out == f"Delivered to {first}\n"
    assert "say: 12" in called("execution", "logs", first, "--follow").out
    assert called(*send, "--event-id", "e").out.startswith("Dropped")
    assert called(*send, "--body", "[1]").out.startswith("Kept")
    assert called("event", "show", *address).out.endswith("[1]\n")
    assert called("event", "expired", "test", "--json").json == []
    assert called("event", "clear", *address).out.startswith("1 cleared")
    assert [each["body"] for each in until(lambda: called("event", "expired", "test", "--json").json)] == [
        [1]
    ]


def test_maintenance_under_a_hold(folder):
    called("flow", "deploy", save(folder / "says.yaml", SAYS.format("says", "hello")))
    assert "Is the name right?" in called("hold", "add", "flow", "test.sais", "--reason", "A slip").err
    added = called("hold", "add", "namespace", "test", "--reason", "Database upgrade")
    assert (added.out.startswith("Holding the namespace test of"), added.err) == (True, "")
    await_state(held := start("test.says"), "QUEUED")
    assert called("hold", "wait", "namespace", "test", "--timeout", 60).out.startswith("All is quiet")
    assert re.search(r"ada +1 +quiet +Database upgrade", called("hold", "list").out)
    assert re.search(r"the namespace test .* quiet +Database upgrade", called("status").out)
    assert "no such hold" in called("hold", "remove", "tenant").err
    assert called("hold", "remove", "namespace", "test").status == 0
    await_state(held, "SUCCESS")
