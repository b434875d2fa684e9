"""Values, files, backfills, replays, actions on many, and the views across flows."""

import pytest

from streams.api.auth.access import Access
from streams.api.routes import overview
from tests.support.access import ADMIN, BASIC
from tests.support.api import Caller, MemoryServer
from tests.support.command import called
from tests.support.flows import FAILS, HELLO, named
from tests.support.waiting import until

DAILY = "triggers: [{id: daily, type: Schedule, cron: 0 3 * * *, timezone: Asia/Tokyo}]\n"
ASKS = "tasks: [{id: review, type: Pause, description: 'Is it right?'}]"
ECHOES = """
inputs: [{id: a, type: STRING, defaults: x}, {id: b, type: STRING, defaults: y}]
tasks: [{id: say, type: Log, message: "said {{ inputs.a }}{{ inputs.b }}"}]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MemoryServer(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(autouse=True)
def api(server, monkeypatch):
    with Caller(server.url) as caller:
        monkeypatch.setenv("HEADRACE_SERVER", server.url)
        monkeypatch.setenv("HEADRACE_TENANT", caller.tenant)
        yield caller


def run(line):
    return called(*line.split())


def await_count(count, filters=""):
    until(lambda: len(run(f"execution list --json {filters}").json) == count)


def test_values_keep_their_types_digits_and_descriptions(folder):
    called("kv", "set", "shop", "n", "9007199254740993.10", "--ttl", "P1D", "--description", "Größe ✓")
    run("kv set shop.eu zip 12345 --text")
    (folder / "saved.json").write_bytes(b'\xef\xbb\xbf{"a": 1}\r\n')
    run("kv set other map --value-file saved.json")
    assert run("kv get shop n").out == "9007199254740993.10\n"
    assert [run(f"kv get {key} --json").json["value"] for key in ("shop.eu zip", "other map")] == [
        "12345",
        {"a": 1},
    ]
    listed = run("kv list --namespace shop").out
    assert ("Größe ✓" in listed, "zip" in listed, "map" in listed) == (True, True, False)
    assert run("kv delete shop n absent").out == "Deleted n\nThere was no key absent\n"
    assert "no key 'n'" in run("kv get shop n").refusal()
    assert "is not a key" in run("kv set shop a/b 1").refusal()
    assert "either VALUE" in run("kv set shop n").refusal()


@pytest.mark.parametrize("value", ["-5", "-0.50", "-PT1H", "-hello", "- an item", "-- a comment", "-"])
def test_an_argument_may_begin_with_a_minus(value):
    called("kv", "set", "shop", "--description", "-d", "n", value, "--text")
    assert run("kv get shop n --json").json["value"] == value


def test_a_misspelt_option_is_never_taken_for_a_value():
    for option in ("--txt", "-text", "-t"):
        assert "No such option" in run(f"kv set shop n {option}").refusal()
    assert "requires an argument" in run("kv set shop n -5 --ttl").refusal()
    run("kv set shop n -- --txt")
    run("kv set shop m -5")
    assert [run(f"kv get shop {key} --json").json["value"] for key in "nm"] == ["--txt", -5]


def test_files_come_back_as_they_were_sent(folder):
    contents = {"a b.zip": b"\x00\xff\r\n", "sql/empty.sql": b"", ".git/config": b"hidden"}
    for name, content in contents.items():
        (folder / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "src" / name).write_bytes(content)
    run("file put shop src lib")
    run("file put shop src/sql/empty.sql top/")
    run("file move shop lib/sql sql")
    assert run("file list shop --json").json == ["/lib/a b.zip", "/sql/empty.sql", "/top/empty.sql"]
    called("file", "get", "shop", "lib/a b.zip", "copy")
    run("file get shop absent copy").refusal()
    run("file get shop sql/empty.sql empty")
    assert [(folder / name).read_bytes() for name in ("copy", "empty")] == [contents["a b.zip"], b""]
    assert "--recursive" in run("file delete shop lib").refusal()
    run("file delete shop lib --recursive")
    assert run("file list shop").out == "/sql/empty.sql\n/top/empty.sql\n"


def test_a_backfill_shows_its_dates_and_runs_them(api):
    api.deploy(DAILY + ECHOES)
    command = "trigger backfill test.flow daily --from 2020-01-01T00:00Z --until 2020-01-03T00:00Z"
    dates = "2 dates, in Asia/Tokyo:\n  2020-01-02T03:00:00+09:00\n  2020-01-03T03:00:00+09:00\n"
    assert run(f"{command} --dry-run").out == f"It would run for {dates}"
    assert "no other option" in run("trigger backfill test.flow daily --cancel --dry-run").refusal()
    assert run(f"{command} -i a=old -l why=gap").out == f"Running for {dates}"
    await_count(2, "--state SUCCESS -l why=gap")
    until(lambda: run("logs SAID oldy --since 1h").out.count("say: said oldy") == 2)
    assert run("logs said --level ERROR").out == ""


def test_a_backfill_is_paused_resumed_and_cancelled(api):
    api.deploy(DAILY + ASKS)
    command = "trigger backfill test.flow daily"
    assert "has no backfill" in run(f"{command} --pause").refusal()
    run(f"{command} --from 2020-01-01T00:00Z")
    await_count(1, "--state PAUSED")
    assert run(f"{command} --pause").out == "Paused the backfill of daily\n"
    assert "; backfill paused at 2020-01-02T18:00:00" in run("trigger list").out
    assert run(f"{command} --resume").out == "Resumed the backfill of daily\n"
    run("execution bulk resume --flow flow -y")
    until(lambda: "; backfill at 2020-01-03T18:00:00" in run("trigger list").out)
    assert "one of --from" in run(f"{command} --resume --cancel").refusal()
    assert run(f"{command} --cancel").out == "Dropped the backfill of daily\n"
    assert "backfill" not in run("trigger list").out


def test_many_are_paused_resumed_and_unqueued(api):
    waits = "{id: wait, type: headrace.WaitForEvent, name: go, key: '{{ execution.id }}'}"
    api.deploy(f"concurrency: {{limit: 1}}\ntasks: [{waits}]")
    ids = [api.start()["id"] for _ in range(3)]
    for action, before, count, after in (
        ("unqueue", "QUEUED", 2, "RUNNING"),
        ("pause", "RUNNING", 3, "PAUSED"),
        ("resume", "PAUSED", 3, "RUNNING"),
    ):
        await_count(count, f"--state {before}")
        assert run(f"execution bulk {action} --flow flow -y") == (0, f"{count} done, 0 skipped\n", "")
        for each in ids:
            api.reach(each, after)


def test_enabling_a_trigger_that_its_source_disables_says_so(api):
    api.deploy(f"disabled: true\n{DAILY}{HELLO}")
    assert "stays off while the source disables the flow" in run("trigger enable test.flow daily").out


def test_a_next_date_is_shown_only_as_far_as_it_is_known(api):
    api.deploy(
        """
triggers:
  - {id: sure, type: Schedule, cron: 0 3 1 1 *, when: "{{ trigger.date | date('yyyy') == '2100' }}"}
  - {id: rare, type: Schedule, cron: 0 3 * * *, when: "{{ trigger.date | date('yyyy') == '2100' }}"}
  - {id: asks, type: Schedule, cron: 0 3 29 2 *, when: "{{ kv('open') }}"}
"""
        + HELLO
    )
    shown = {line.split()[1]: line for line in run("trigger list").out.splitlines()[1:]}
    assert shown["sure"].endswith("next at 2100-01-01T03:00:00.000000Z")
    assert "next date unknown, but after 20" in shown["rare"]
    assert shown["asks"].endswith("-02-29T03:00:00.000000Z, if its conditions hold")
    upcoming = run("overview --json").json["upcoming"]["results"]
    assert [(each["triggerId"], "conditional" in each) for each in upcoming] == [
        ("asks", True),
        ("sure", False),
    ]


def test_a_replay_changes_only_the_inputs_that_are_given(api):
    api.deploy(ECHOES)
    first = api.start(inputs={"a": "1", "b": "2"}, wait=True)["id"]
    assert "said 13" in run(f"execution replay {first} -i b=3 -f").out
    assert "said 12" in run(f"execution replay {first} --task say -f").out
    assert "ran 0 times" in run(f"execution replay {first} --task absent").refusal()


def test_an_action_on_many_asks_first_and_keeps_to_its_search(api):
    api.run(named("other", FAILS))
    api.run(FAILS)
    api.run(HELLO)
    await_count(2, "--state FAILED")
    assert "Give a search" in run("execution bulk delete --yes").refusal()
    assert "none empty" in called("execution", "bulk", "delete", "--flow", "", "--yes").refusal()
    assert "To restart 1 execution, add --yes" in run("execution bulk restart --flow flow").refusal()
    assert "It would delete 2 executions" in run("execution bulk delete --state FAILED --dry-run").out
    assert run("execution bulk label --flow other --add-label seen=yes -y") == (0, "1 done, 0 skipped\n", "")
    await_count(1, "-l seen=yes")
    assert run("execution bulk restart --flow flow --latest -y --json").json == {"count": 1}
    await_count(2, "--state SUCCESS")


def test_the_inbox_gives_the_command_that_resumes(api):
    api.deploy(ASKS)
    paused = api.reach(api.start()["id"], "PAUSED")
    until(lambda: "test.flow: review, since" in run("inbox").out)
    _, description, command = run("inbox").out.splitlines()
    assert description == "  Is it right?"
    assert run(command.removeprefix("  headrace")).status == 0
    api.reach(paused["id"], "SUCCESS")
    assert run("inbox").out == "Nothing waits for a person.\n"


def test_the_inbox_names_the_item_of_a_loop_and_the_inputs_to_give(api):
    asks = "{id: ask, type: Pause, onResume: [{id: why, type: STRING}, {id: n, type: INT, defaults: 1}]}"
    inner = f"{{id: inner, type: Sequential, tasks: [{asks}]}}"
    api.deploy(f"tasks: [{{id: each, type: Loop, values: [eu], tasks: [{inner}]}}]")
    paused = api.reach(api.start()["id"], "PAUSED")
    until(lambda: "test.flow: ask [eu], since" in run("inbox").out)
    _, optional, command = run("inbox").out.splitlines()
    assert optional == "  optional inputs: n" and command.endswith(" -i why=<STRING>")
    assert "Resumed ask [eu]" in run(command.removeprefix("  headrace").replace("<STRING>", "fine")).err
    api.reach(paused["id"], "SUCCESS")


def test_the_inbox_says_who_may_resume_and_who_has(api, server):
    api.deploy("tasks: [{id: review, type: Pause, approvals: 2, assignment: {users: [root], groups: [ops]}}]")
    paused = api.reach(api.start()["id"], "PAUSED")
    with Caller(server.add_api(Access(basic=BASIC)), api.tenant, auth=ADMIN) as root:
        root.ok(f"POST /executions/{paused['id']}/resume", 204)
    until(lambda: "may resume: root, the group ops\n  approved by 1 of 2: root\n" in run("inbox").out)


def test_the_overview_has_what_failed_is_late_and_comes_next(api, monkeypatch):
    monkeypatch.setattr(overview, "GRACE_MS", 0)
    sleeps = "tasks: [{id: wait, type: Sleep, duration: PT1H}]"
    failed = api.run(named("broken", FAILS))
    api.run(HELLO)
    api.deploy(DAILY + sleeps, named("first-time", sleeps))
    api.start("first-time")
    slow = api.start()
    until(lambda: run("overview --json").json["late"]["total"])
    found = run("overview --json").json
    assert [[each["id"] for each in found[name]["results"]] for name in ("failed", "late")] == [
        [failed["id"]],
        [slow["id"]],
    ]
    assert "About to run: 1\n" in run("overview").out
    assert "About to run: 0\n" in run("overview --namespace other").out
    monkeypatch.setattr(overview, "GRACE_MS", -2 * 86_400_000)
    assert "Late schedules: 1\n" in run("overview").out
    api.ok("PUT /holds/test", json={"reason": "Maintenance"})
    assert "Late schedules: 0\nAbout to run: 0\n" in run("overview").out


def test_the_overview_asks_again_only_about_the_schedules_that_it_lists_and_a_few_in_turn(api, monkeypatch):
    asked, states_of = [], overview.states_of

    def noting(call, declared):
        asked.extend(each.trigger.id for each in declared)
        return states_of(call, declared)

    def upcoming():
        asked.clear()
        return [each["triggerId"] for each in run("overview --json").json["upcoming"]["results"]]

    def deploy(**years):
        each = "{{id: {}, type: ScheduleOnDates, dates: ['{}-01-01T00:00:00Z']}}"
        api.deploy(f"triggers: [{', '.join(each.format(*it) for it in years.items())}]\n{HELLO}")

    monkeypatch.setattr(overview, "LISTED", 1)
    monkeypatch.setattr(overview, "REUSED_MS", 0)
    monkeypatch.setattr(overview, "RENEWED", 0)
    monkeypatch.setattr(overview, "states_of", noting)
    deploy(a=2101, b=2102, c=2103)
    assert (upcoming(), asked) == (["a"], ["a", "b", "c"])
    assert (upcoming(), asked) == (["a"], ["a"])
    run("trigger disable test.flow a")
    assert (upcoming(), asked) == (["b"], ["a", "b"])
    run("trigger enable test.flow a")
    assert upcoming() == ["a"]
    deploy(a=2101, b=2102, c=2100)
    assert upcoming() == ["c"]
    monkeypatch.setattr(overview, "RENEWED", 1)
    assert [upcoming() and list(asked) for _ in range(3)] == [["a", "c"], ["b", "c"], ["a", "c"]]


def test_dependencies_follow_calls_and_triggers(api):
    listens = (
        "triggers: [{id: after, type: Flow, preconditions: {id: p, flows: [{namespace: test, flowId: b}]}}]\n"
    )
    api.deploy(named("b", HELLO), named("c", listens + ECHOES))
    api.deploy("id: a\ntasks: [{id: call, type: Subflow, flowId: b}]")
    rows = [line.split() for line in run("flow dependencies test.a").out.splitlines()[1:]]
    assert rows == [["test.a", "calls", "test.b"], ["test.b", "triggers", "test.c"]]
