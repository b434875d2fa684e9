"""Runnable tasks with their modifiers, and what a flow declares around them."""

from itertools import pairwise

import pytest

from streams.engine.records.commands import Start
from tests.support.engine import HOUR, MINUTE, NOON
from tests.support.plugins import CANCELLED


def attempt_minutes(run):
    return [int(attempt["state"]["startDate"][14:16]) for attempt in run["attempts"]]


@pytest.mark.parametrize(
    ("policy", "minutes"),
    [
        ("type: constant, interval: PT2M, maxAttempts: 3", [0, 2, 4]),
        ("type: constant, interval: PT2M, maxDuration: PT5M", [0, 2, 4]),
        ("type: exponential, interval: PT1M, maxInterval: PT5M, maxAttempts: 5", [0, 0, 2, 6, 11]),
    ],
)
@pytest.mark.parametrize(
    "kind", ["type: Fail", "type: test.Echo, fails: true", "type: Subflow, flowId: absent"]
)
def test_retries_wait_as_their_policy_says(engine, kind, policy, minutes):
    done = engine.run(f"tasks: [{{id: bad, {kind}, retry: {{{policy}}}}}]")
    assert (done.state, attempt_minutes(done.run("bad"))) == ("FAILED", minutes)
    assert done.history[:4] == ["CREATED", "RUNNING", "RETRYING", "RUNNING"]


def test_a_random_retry_stays_within_its_bounds(engine):
    policy = "{type: random, minInterval: PT2M, maxInterval: PT5M, maxAttempts: 10}"
    starts = attempt_minutes(engine.run(f"tasks: [{{id: bad, type: Fail, retry: {policy}}}]").run("bad"))
    gaps = {later - earlier for earlier, later in pairwise(starts)}
    assert gaps <= {2, 3, 4, 5}
    assert len(gaps) > 1


def test_the_nearest_policy_repeats_the_failed_leaf(engine):
    done = engine.run("""
        retry: {type: constant, interval: PT1M, maxAttempts: 9}
        tasks:
          - id: block
            type: Sequential
            retry: {type: constant, interval: PT1M, maxAttempts: 2}
            tasks: [{id: allowed, type: Fail, allowFailure: true}, {id: bad, type: Fail}]
        errors: [{id: alert, type: Return}]
    """)
    assert [len(run["attempts"]) for run in done["taskRunList"]] == [1, 1, 2, 1]


def test_under_an_inherited_policy_the_first_error_task_runs_between_attempts(engine):
    done = engine.run("""
        tasks:
          - id: block
            type: Sequential
            retry: {type: constant, interval: PT1M, maxAttempts: 3}
            tasks: [{id: need, type: Return, format: "{{ kv('mended') }}"}]
            errors: [{id: mend, type: Set, key: mended, value: done}]
    """)
    assert (done.runs, done.values("need")) == ([("block", "SUCCESS"), ("need", "SUCCESS")], ["done"])


def test_warning_on_retry(engine):
    policy = "{type: constant, interval: PT1M, warningOnRetry: true}"
    done = engine.run(
        f"tasks: [{{id: a, type: Fail, condition: '{{{{ taskrun.attemptsCount < 2 }}}}', retry: {policy}}}]"
    )
    assert (done.state, len(done.run("a")["attempts"])) == ("WARNING", 3)


def test_a_timeout_interrupts_an_attempt_which_can_be_retried(engine):
    policy = "{type: constant, interval: PT1M, maxAttempts: 2}"
    done = engine.run(f"tasks: [{{id: stuck, type: test.Wait, timeout: PT0.05S, retry: {policy}}}]")
    assert (done.state, len(done.run("stuck")["attempts"])) == ("FAILED", 2)
    assert done.run("stuck")["error"] == "Timeout after PT0.05S"
    assert done["id"] in CANCELLED


def test_a_timeout_cuts_a_sleep_short(engine):
    done = engine.run("tasks: [{id: nap, type: Sleep, duration: P1D, timeout: PT1H}]")
    assert (done.state, engine.log.now() - NOON) == ("FAILED", HOUR)


def test_log_levels_and_log_files(engine):
    done = engine.run("""
        tasks:
          - {id: shown, type: Log, message: [one, two], level: WARN}
          - {id: hidden, type: Log, message: three, logLevel: ERROR}
          - {id: worker, type: test.Shout, text: four, logLevel: INFO}
          - {id: filed, type: Log, message: five, logToFile: true}
          - {id: worker_filed, type: test.Shout, text: six, logToFile: true}
    """)
    assert engine.lines(done["id"]) == [("WARN", "one"), ("WARN", "two"), ("INFO", "four")]
    for task, ending in ("filed", b"INFO five\n"), ("worker_filed", b"DEBUG SIX\n"):
        with engine.installation.services.files.open(
            "main", done.run(task)["attempts"][0]["logFile"]
        ) as file:
            assert file.read().endswith(ending)


def test_variables_and_labels_can_be_changed(engine):
    done = engine.run("""
        variables: {db: {host: a, port: 1}, spare: x}
        labels: {team: data}
        tasks:
          - {id: set, type: SetVariables, variables: {db: {host: "{{ labels.team }}"}}}
          - {id: unset, type: UnsetVariables, variables: [spare]}
          - {id: label, type: Labels, labels: {team: "{{ vars.db.port }}"}}
          - {id: check, type: Assert, conditions: ["{{ vars.db.host == 'data' }}", "{{ vars.spare is defined }}"]}
    """)
    assert (done["variables"], done.labels["team"]) == ({"db": {"host": "data", "port": 1}}, "1")
    assert done.run("check")["error"] == "1 assertion failed!"


def test_plugin_defaults_and_globals_come_from_the_flow_and_the_server(make_engine):
    defaults = [
        {"type": "test.", "values": {"value": "server", "text": "for the family, not for this type"}},
        {
            "type": "io.kestra.plugin.core.debug.Return",
            "forced": True,
            "values": {"format": "{{ globals.site }}"},
        },
    ]
    done = make_engine(plugin_defaults=defaults, globals={"site": "north"}).run("""
        pluginDefaults: [{type: io.kestra.plugin.core.output, values: {values: {from: flow}}}]
        tasks:
          - {id: default, type: test.Echo}
          - {id: own, type: test.Echo, value: "{{ globals.site }}!"}
          - {id: forced, type: Return, format: own}
          - {id: merged, type: OutputValues, values: {also: own}}
    """)
    assert done.search("taskRunList[].outputs") == [
        *({"value": value} for value in ("server", "north!", "north")),
        {"values": {"from": "flow", "also": "own"}},
    ]


GUARDED = """
    inputs: [{id: n, type: INT, min: 1}, {id: twice, type: INT, defaults: "{{ inputs.n * 2 }}"}]
    checks:
      - {condition: "{{ inputs.n != 13 }}", message: unlucky}
      - {condition: "{{ inputs.n != 7 }}", message: too lucky, behavior: FAIL_EXECUTION}
    tasks: [{id: a, type: Return}]
    outputs:
      - {id: total, type: INT, value: "{{ inputs.twice + 1 }}"}
      - {id: optional, type: STRING, value: "{{ absent }}", required: false}
"""


@pytest.mark.parametrize(
    ("n", "words"), [("x", "`n`"), ("0", "at least"), (None, "missing"), ("13", "unlucky")]
)
def test_a_refused_start_leaves_nothing_behind(engine, n, words):
    reply = engine.try_start(engine.deploy(GUARDED), {"n": n})
    engine.settle()
    assert reply.verdict == "invalid"
    assert words in reply.message
    assert engine.table("executor") == {}
    assert engine.messages("execution-state-change") == engine.messages("execution-journal") == []


def test_inputs_checks_and_outputs(engine):
    assert engine.run(GUARDED, inputs={"n": "4"})["outputs"] == {"total": 9}
    failed = engine.run(GUARDED, inputs={"n": "7"})
    assert (failed.history, failed.runs) == (["CREATED", "FAILED"], [])
    assert "too lucky" in failed["reason"]


@pytest.mark.parametrize(("flow_id", "words"), [("flow", "`n`"), ("absent", "There is no flow test.absent")])
def test_a_bad_start_that_nobody_waits_for_fails_and_says_why(engine, flow_id, words):
    engine.deploy(GUARDED)
    done = engine.end(engine.start_many(1, flow_id)[0])
    assert done.history == ["CREATED", "FAILED"]
    assert words in done["reason"]


def test_an_output_that_cannot_be_made_fails_the_execution(engine):
    done = engine.run("{tasks: [{id: a, type: Return}], outputs: [{id: n, type: INT, value: many}]}")
    assert done.state == "FAILED"
    assert "output `n`" in done["reason"]


def test_a_repeated_start_runs_once_until_its_marker_expires(make_engine):
    engine = make_engine(keep_executions=MINUTE, keep_markers=HOUR)
    engine.deploy("tasks: [{id: a, type: Return}]")
    verdicts = []
    for wait in (0, 0, 2 * MINUTE, HOUR):
        engine.pass_time(wait)
        verdicts.append(
            engine.client.ask(Start(execution_id="once", namespace="test", flow_id="flow")).verdict
        )
    assert verdicts == ["done", "done", "purged", "done"]
    assert sum(change.old_state is None for change in engine.messages("execution-state-change")) == 2


def test_an_execution_keeps_its_revision(engine):
    flow = "tasks: [{{id: nap, type: Sleep, duration: PT1M}}, {{id: say, type: Return, format: {}}}]".format
    old = engine.start(engine.deploy(flow("old")))
    new = engine.start(engine.deploy(flow("new")))
    pinned = engine.start(revision=1)
    assert [engine.end(each).values("say") for each in (old, new, pinned)] == [["old"], ["new"], ["old"]]


def test_an_assertion_sla_acts_as_soon_as_it_is_violated(engine):
    done = engine.run("""
        sla:
          - id: small
            type: EXECUTION_ASSERTION
            behavior: FAIL
            assert: "{{ outputs.count.value != '99' }}"
            labels: {sla: missed}
        tasks: [{id: count, type: Return, format: "99"}, {id: never, type: Return}]
        errors: [{id: nor_this, type: Return}]
    """)
    assert (done.state, done.runs, done.labels["sla"]) == ("FAILED", [("count", "SUCCESS")], "missed")


def test_a_template_that_runs_long_is_moved_to_a_worker(engine):
    loop = "{% set n = 0 %}{% for i in range(1, 200000) %}{% set n = n + 1 %}{% endfor %}{{ n }}"
    assert engine.run({"tasks": [{"id": "a", "type": "Return", "format": loop}]}).values("a") == ["200000"]
    assert engine.head(engine.ids("flow")[0]).job_count == 1
