import pytest

from streams.engine.records.commands import Resume
from tests.support.engine import MINUTE, NOON
from tests.support.plugins import GATES


def test_a_failure_runs_errors_then_finally_from_the_inside_out(engine):
    done = engine.run("""
        tasks:
          - id: block
            type: Sequential
            tasks: [{id: bad, type: Fail}, {id: never, type: Return}]
            errors: [{id: inner_error, type: Fail}, {id: next_error, type: Return}]
            finally: [{id: inner_finally, type: Return}]
          - {id: nor_this, type: Return}
        errors: [{id: outer_error, type: Return, format: "{{ errorLogs()[0].taskId }}"}]
        finally: [{id: outer_finally, type: Return}]
        afterExecution: [{id: after, type: Return, format: "{{ execution.state }}"}]
    """)
    assert done.history == ["CREATED", "RUNNING", "FAILED"]
    assert [task for task, _ in done.runs] == [
        *["block", "bad", "inner_error", "next_error", "inner_finally"],
        *["outer_error", "outer_finally", "after"],
    ]
    assert done.values("outer_error") + done.values("after") == ["bad", "FAILED"]


def test_handlers_neither_rescue_nor_spoil(engine):
    done = engine.run("""
        tasks: [{id: fine, type: Return}]
        finally: [{id: bad, type: Fail}]
        afterExecution: [{id: worse, type: Fail}, {id: last, type: Return}]
    """)
    assert (done.state, done.runs[-1]) == ("SUCCESS", ("last", "SUCCESS"))


@pytest.mark.parametrize(
    ("modifiers", "state"),
    [
        ("allowFailure: true", "WARNING"),
        ("allowFailure: true, allowWarning: true", "SUCCESS"),
        ("allowWarning: true", "FAILED"),
        ("runIf: '{{ 1 > 2 }}'", "SUCCESS"),
        ("runIf: '{{ missing }}'", "FAILED"),
        ("disabled: true", "SUCCESS"),
    ],
)
@pytest.mark.parametrize("task", ["type: Fail", "type: Parallel, tasks: [{id: bad, type: Fail}]"])
def test_modifiers(engine, task, modifiers, state):
    done = engine.run(f"tasks: [{{id: first, {task}, {modifiers}}}, {{id: second, type: Return}}]")
    assert done.state == state
    assert (("second", "SUCCESS") in done.runs) == (state != "FAILED")


@pytest.mark.parametrize(("size", "chosen"), [(1, "small"), (2, "medium"), (9, "large")])
def test_branches(engine, size, chosen):
    flow = """
        inputs: [{id: size, type: INT}]
        tasks:
          - id: test
            type: If
            condition: "{{ inputs.size == 1 }}"
            then: [{id: small, type: Return}]
            else:
              - id: pick
                type: Switch
                value: "{{ inputs.size }}"
                cases: {"2": [{id: medium, type: Return}]}
                defaults: [{id: large, type: Return}]
    """
    assert engine.run(flow, inputs={"size": size}).runs[-1] == (chosen, "SUCCESS")


def ends(execution):
    return {
        run["taskId"] + run.get("value", ""): run["state"]["endDate"][14:16]
        for run in execution["taskRunList"]
    }


def test_a_dag_starts_each_task_when_its_last_dependency_ends(engine):
    done = engine.run("""
        tasks:
          - id: dag
            type: Dag
            tasks:
              - {task: {id: join, type: Sleep, duration: PT1M}, dependsOn: [slow, after_quick]}
              - {task: {id: slow, type: Sleep, duration: PT10M}}
              - {task: {id: quick, type: Sleep, duration: PT1M}}
              - {task: {id: after_quick, type: Sleep, duration: PT1M}, dependsOn: [quick]}
    """)
    assert ends(done) == {"quick": "01", "after_quick": "02", "slow": "10", "join": "11", "dag": "11"}


@pytest.mark.parametrize(
    ("block", "minutes"),
    [
        ("type: Parallel", 1),
        ("type: Parallel, concurrent: 1", 2),
        ("type: ForEach, values: [a, b, c]", 6),
        ("type: ForEach, values: [a, b, c], concurrencyLimit: 2", 4),
        ("type: ForEach, values: [a, b, c], concurrencyLimit: 0", 2),
        ("type: EachSequential, value: '[1, 2, 2]'", 4),
        ("type: EachParallel, value: [a, b, c]", 1),
        ("type: ForEach, values: '[]'", 0),
    ],
)
def test_how_much_runs_at_once(engine, block, minutes):
    naps = "[{id: one, type: Sleep, duration: PT1M}, {id: two, type: Sleep, duration: PT1M}]"
    assert engine.run(f"tasks: [{{id: block, {block}, tasks: {naps}}}]").state == "SUCCESS"
    assert engine.log.now() - NOON == minutes * MINUTE


def test_outputs_gain_a_level_for_each_loop(engine):
    done = engine.run("""
        tasks:
          - id: outer
            type: ForEach
            values: [a, b]
            tasks:
              - id: inner
                type: ForEach
                values: [1, {k: v}]
                tasks:
                  - {id: make, type: Return, format: "{{ parent.taskrun.value }}{{ taskrun.iteration }}"}
                  - {id: own, type: test.Echo, value: "{{ currentEachOutput(outputs.make).value }}"}
          - {id: all, type: Return, format: "{{ outputs.make }} {{ outputs.own.b['1'].value }} {{ outputs.make.c ?? '-' }}"}
    """)
    assert done.values("own") == ["a0", "a1", "b0", "b1"]
    inner = '{{"1":{{"value":"{0}0"}},"{{\\"k\\":\\"v\\"}}":{{"value":"{0}1"}}}}'.format
    assert done.values("all") == [f'{{"a":{inner("a")},"b":{inner("b")}}} b0 -']


def test_a_task_in_a_loop_that_never_ran_has_no_outputs(engine):
    done = engine.run("""
        tasks:
          - id: loop
            type: ForEach
            values: [a]
            tasks: [{id: test, type: If, condition: "false", then: [{id: never, type: Return, format: x}]}]
          - {id: look, type: Return, format: "{{ outputs.never ?? 'none' }} {{ tasks.test.a.state }}"}
    """)
    assert done.values("look") == ["none SUCCESS"]


def test_a_wide_loop_starts_every_value_even_if_the_first_fails(engine):
    done = engine.run("""
        tasks:
          - id: loop
            type: ForEach
            values: "{{ range(1, 900) }}"
            concurrencyLimit: 0
            tasks: [{id: step, type: Fail, condition: "{{ taskrun.iteration == 0 }}"}]
    """)
    assert done.state == "FAILED"
    assert done.runs.count(("step", "SUCCESS")) == 899


def test_a_failure_starts_no_value_beyond_a_wide_limit(engine):
    loop = "id: loop, type: ForEach, values: '{{ range(1, 900) }}', concurrencyLimit: 400"
    assert len(engine.run(f"tasks: [{{{loop}, tasks: [{{id: step, type: Fail}}]}}]").runs) == 1 + 400


def test_a_failed_block_leaves_a_workers_job_running_and_takes_its_late_result(make_engine):
    engine = make_engine(keep_executions=0)
    flow = """
        tasks:
          - id: both
            type: Parallel
            tasks: [{id: slow, type: test.Wait}, {id: nap, type: Sleep, duration: P1D}, {id: bad, type: Fail}]
    """
    done = engine.run(flow)
    assert done.runs == [("both", "FAILED"), ("slow", "FAILED"), ("nap", "FAILED"), ("bad", "FAILED")]
    engine.until(lambda: engine.local.worker.running)
    GATES[done["id"]].set()
    assert engine.reach(done["id"], "SUCCESS", "slow").state == "FAILED"
    engine.settle()
    assert len(engine.table("executor")) == 2  # the marker and its timer


@pytest.mark.parametrize(
    ("limits", "state", "count", "minutes"),
    [
        ("checkFrequency: {interval: PT2M}", "SUCCESS", 4, 6),
        ("checkFrequency: {maxIterations: 2}", "SUCCESS", 3, 1),
        ("checkFrequency: {maxDuration: PT90S}, failOnMaxReached: true", "FAILED", 4, 2),
    ],
)
def test_loop_until(engine, limits, state, count, minutes):
    body = "tasks: [{id: look, type: Return, format: '{{ outputs.poll.iterationCount }}'}]"
    done = engine.run(
        f"tasks: [{{id: poll, type: LoopUntil, condition: \"{{{{ outputs.look.value == '4' }}}}\", {body}, {limits}}}]"
    )
    assert (done.state, done.run("poll")["outputs"]) == (state, {"iterationCount": count})
    assert (len(done.runs), engine.log.now() - NOON) == (2, minutes * MINUTE)


def test_a_loop_that_polls_for_long_keeps_small_rows(engine):
    done = engine.run("""
        tasks:
          - id: poll
            type: LoopUntil
            condition: "{{ outputs.poll.iterationCount == 300 }}"
            tasks: [{id: look, type: Return}]
    """)
    assert (len(done.history), done.history[0], done.state) == (100, "CREATED", "SUCCESS")


def test_a_pause_holds_every_branch_but_records_results(engine):
    engine.deploy("""
        tasks:
          - id: both
            type: Parallel
            tasks:
              - {id: gate, type: Pause, onPause: {id: notice, type: Return}, onResume: [{id: n, type: INT}]}
              - {id: side, type: Sequential, tasks: [{id: nap, type: Sleep, duration: PT1M}, {id: next, type: Return}]}
          - {id: last, type: Return, format: "{{ outputs.gate.onResume.n + 1 }} {{ outputs.gate.resumed.by }}"}
    """)
    run = engine.start()
    engine.pass_time(5 * MINUTE)
    assert "next" not in dict(engine.get(run).runs)
    refused = engine.ask(Resume, run, inputs={"n": "many"})
    assert (refused.verdict, engine.get(run).state) == ("invalid", "PAUSED")
    engine.do(Resume, run, inputs={"n": "1"}, actor="reviewer")
    done = engine.end(run)
    assert done.history == ["CREATED", "RUNNING", "PAUSED", "RESTARTED", "RUNNING", "SUCCESS"]
    assert done.values("last") == ["2 reviewer"]
    assert dict(done.runs).keys() >= {"next", "notice"}


@pytest.mark.parametrize(
    ("wait", "state"),
    [
        ("pauseDuration: PT1M", "SUCCESS"),
        ("pauseDuration: PT1M, behavior: WARN", "WARNING"),
        ("pauseDuration: PT1M, behavior: FAIL", "FAILED"),
        ("pauseDuration: PT1M, behavior: CANCEL", "CANCELLED"),
        ("timeout: PT1M", "FAILED"),
    ],
)
def test_a_pause_that_nobody_resumes(engine, wait, state):
    done = engine.run(f"tasks: [{{id: gate, type: Pause, {wait}}}, {{id: next, type: Return}}]")
    assert (done.state, done.runs[0][1], len(done.runs)) == (
        state,
        state,
        1 + (state in ("SUCCESS", "WARNING")),
    )


def test_exit_ends_everything_and_skips_finally(engine):
    done = engine.run("""
        tasks:
          - id: both
            type: Parallel
            tasks: [{id: nap, type: Sleep, duration: P1D}, {id: out, type: Exit, state: WARNING}]
        finally: [{id: never, type: Return}]
        afterExecution: [{id: after, type: Return}]
    """)
    assert done.state == "WARNING"
    assert done.runs == [("both", "WARNING"), ("nap", "CANCELLED"), ("out", "WARNING"), ("after", "SUCCESS")]


def test_a_working_directory_is_shared_and_then_removed(engine):
    done = engine.run("""
        tasks:
          - id: dir
            type: WorkingDirectory
            inputFiles: {seed.txt: "{{ flow.id }}"}
            outputFiles: [out.txt]
            tasks:
              - {id: first, type: Shell, commands: ["cat seed.txt seed.txt > twice.txt"]}
              - {id: second, type: Shell, commands: ["cp twice.txt out.txt"]}
          - {id: show, type: Return, format: "{{ read(outputs.dir.outputFiles['out.txt']) }}"}
    """)
    assert done.values("show") == ["flowflow"]
    assert list(engine.installation.services.work_root.iterdir()) == []


def test_listeners_run_before_after_execution_if_their_conditions_hold(engine):
    done = engine.run("""
        tasks: [{id: bad, type: Fail}]
        listeners:
          - {conditions: [{type: ExecutionStatus, in: [SUCCESS]}], tasks: [{id: cheer, type: Return}]}
          - {conditions: [{type: ExecutionStatus, in: [FAILED]}], tasks: [{id: mourn, type: Return}]}
        afterExecution: [{id: after, type: Return}]
    """)
    assert [task for task, _ in done.runs] == ["bad", "mourn", "after"]


@pytest.mark.parametrize(
    ("task", "template", "seen"),
    [
        ("type: Return, format: x, runIf: 'false'", "outputs.a is defined", "false"),
        (
            "type: If, condition: 'true', then: [{id: b, type: Return}], runIf: 'false'",
            "outputs.a",
            '{"evaluationResult":true}',
        ),
        (
            "type: If, condition: 'false', then: [{id: b, type: Return}], finally: [{id: c, type: Return}]",
            "tasks.c is defined",
            "false",
        ),
        (
            "type: ForEach, values: [x], runIf: 'false', tasks: [{id: b, type: Return}]",
            "tasks.b is defined",
            "false",
        ),
        (
            "type: ForEach, values: [x], tasks: [{id: s, type: Sequential, tasks: [{id: b, type: Return}]}]",
            "tasks.b.state",
            "SUCCESS",
        ),
        (
            "type: Pause, pauseDuration: PT1S, behavior: FAIL, allowFailure: true, tasks: [{id: b, type: Return}]",
            "tasks.b is defined",
            "false",
        ),
        (
            "type: LoopUntil, condition: '{{ outputs.a.iterationCount > 2 }}', tasks: [{id: b, type: Return, format: '{{ outputs.a.iterationCount }}'}]",
            "outputs.b.value",
            "2",
        ),
        ("type: Subflow, flowId: plain", "outputs.a.outputs is defined", "false"),
        ("type: Subflow, flowId: leaves", "outputs.a.outputs.last", "SUCCESS"),
    ],
)
def test_what_a_later_task_sees_is_what_it_would_in_kestra(engine, task, template, seen):
    done = engine.run(
        "{id: plain, tasks: [{id: a, type: Return}]}",
        "{id: leaves, tasks: [{id: a, type: Exit}], outputs: [{id: last, type: STRING, value: '{{ tasks.a.state }}'}]}",
        f"tasks: [{{id: a, {task}}}, {{id: look, type: Return, format: '{{{{ {template} }}}}'}}]",
    )
    assert done.values("look") == [seen]


@pytest.mark.parametrize(
    ("leniency", "state"),
    [
        ("", "FAILED"),
        ("allowFailure: true", "WARNING"),
        ("allowFailure: true, allowWarning: true", "SUCCESS"),
    ],
)
def test_a_switch_with_no_case_for_its_value_may_be_allowed_to_fail(engine, leniency, state):
    ended = engine.run(
        f"tasks: [{{id: s, type: Switch, value: b, cases: {{a: [{{id: a, type: Return}}]}}, {leniency}}}]"
    )
    assert (ended.state, "No case matches `b`" in ended.run("s")["error"]) == (state, True)
