"""What a test can give a flow, and what it can expect of it."""

import pytest

from tests.support.command import called
from tests.support.plugins import CALLS
from tests.testing.suites import write_suite

ECHO = "tasks: [{id: a, type: test.Echo, value: 'SELECT {{ 1 + 1 }}'}]"
RETRIED = "tasks: [{id: a, type: test.Echo, retry: {type: constant, interval: P1D, maxAttempts: 8}}]"
PAUSED = """
tasks:
  - {id: ask, type: Pause, onResume: [{id: n, type: INT}]}
  - {id: say, type: Log, message: "{{ outputs.ask.onResume.n }} on {{ now(timeZone='UTC') | slice(5, 10) }}"}
"""
CHILD = """
id: child
inputs: [{id: n, type: INT}]
tasks: [{id: work, type: test.Echo, value: "{{ inputs.n }}"}]
outputs: [{id: result, type: STRING, value: "{{ outputs.work.value }}"}]
"""
PARENT = """
tasks: [{id: call, type: Subflow, flowId: child, inputs: {n: 3}}]
outputs: [{id: result, type: STRING, value: "{{ outputs.call.outputs.result }}"}]
"""


def test_a_stubbed_task_is_rendered_and_never_run(passes):
    calls = CALLS.total()
    passes("stubs: {a: {outputs: {value: 7}}}\nexpect: {tasks: {a: {properties: {value: SELECT 2}}}}", ECHO)
    assert CALLS.total() == calls


def test_a_task_with_no_stub_fails_by_name_unless_it_may_run(passes, fails):
    calls = CALLS.total()
    assert "the task `a` has no stub" in fails("", ECHO)
    assert CALLS.total() == calls
    passes("stubs: {a: {run: true}}\nexpect: {tasks: {a: {outputs: {value: SELECT 2}}}}", ECHO)
    assert CALLS.total() == calls + 1


def test_a_run_that_cannot_go_on_names_the_failure_that_led_there(fails):
    broken = "stubs: {a: {state: FAILED, error: disk full}}"
    unstubbed = fails(broken, f"{ECHO}\nerrors: [{{id: tell, type: test.Echo}}]")
    assert "the task `tell` has no stub" in unstubbed
    assert "after:    a: disk full" in unstubbed
    refused = fails(f"{broken}\nactions: [{{do: resume, at: PT1H}}]", ECHO)
    assert "the action was refused" in refused
    assert "after:    a: disk full" in refused
    assert "after:" not in fails("", ECHO)


def test_templates_see_what_the_test_gives(passes, monkeypatch):
    monkeypatch.setenv("ENV_STAGE", "the machine's")
    seen = (
        "{{ inputs.n }} {{ trigger.table }} {{ kv('k').x }} {{ kv('k', 'other') }} {{ secret('S') }} "
        "{{ read('q.sql') }} {{ labels.team }} {{ globals.g }} {{ envs.region }} {{ envs.stage ?? '-' }} "
        "{{ execution.id }} {{ read(inputs.upload) }}"
    )
    passes(
        """
        executionId: e1
        inputs: {n: 4, upload: {$file: text}}
        trigger: {table: orders}
        kv: {k: {x: 1}, other/k: two}
        secrets: {S: hush}
        files: {q.sql: SELECT}
        labels: {team: data}
        globals: {g: G}
        envs: {region: eu}
        expect: {outputs: {seen: 4 orders 1 two hush SELECT data G eu - e1 text}}
        """,
        {
            "inputs": [{"id": "n", "type": "INT"}, {"id": "upload", "type": "FILE"}],
            "tasks": [{"id": "a", "type": "Return", "format": seen}],
            "outputs": [{"id": "seen", "type": "STRING", "value": "{{ outputs.a.value }}"}],
        },
    )


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("secret('S')", "reads the secret `S`"),
        ("kv('k')", "reads the key `k`"),
        ("read('q.sql')", "reads the file `q.sql`"),
        ("http('http://127.0.0.1:1')", "calls `http()`"),
    ],
)
def test_nothing_is_taken_from_outside(template, cause, fails, monkeypatch):
    monkeypatch.setenv("SECRET_S", "aHVzaA==")
    flow = {"tasks": [{"id": "a", "type": "Return", "format": f"{{{{ {template} }}}}"}]}
    assert f"the task `a` {cause}" in fails("", flow)


def test_tests_do_not_share_what_they_write(tmp_path):
    flow = """
    tasks:
      - {id: get, type: Return, format: "{{ kv('k', errorOnMissing=false) ?? 'unset' }}"}
      - {id: set, type: Set, key: k, value: v}
      - {id: again, type: Return, format: "{{ kv('k') }}"}
    """
    case = """
    kv: {}
    stubs: {set: {run: true}}
    expect: {tasks: {get: {outputs: {value: unset}}, again: {outputs: {value: v}}}}
    """
    for name in ("first", "second"):
        write_suite(tmp_path, case, flow, name=f"{name}.test.yaml")
    assert called("test", tmp_path).out.endswith("2 passed, 0 failed\n")


def test_a_week_of_retries_passes_by_itself(passes):
    stubs = "stubs: {a: [%s{outputs: {value: at last}}]}\n" % ("{state: FAILED}, " * 7)
    passes(stubs + "expect: {tasks: {a: {attempts: 8, outputs: {value: at last}}}}", RETRIED)
    passes(stubs + "stopAt: P6DT23H\nexpect: {state: RETRYING, tasks: {a: {attempts: 7}}}", RETRIED)


def test_the_last_stub_serves_further_attempts(passes):
    stubs = "stubs: {a: {state: FAILED, error: down}}\n"
    passes(stubs + "expect: {state: FAILED, tasks: {a: {attempts: 8, error: down}}}", RETRIED)


def test_the_closest_stub_serves_a_loop_value(passes):
    passes(
        """
        stubs:
          a: {outputs: {value: any}}
          a[y]: {outputs: {value: outer}}
          a[y][2]: {state: WARNING, outputs: {value: both}}
        expect:
          state: WARNING
          tasks:
            a[x][2]: {outputs: {value: any}, properties: {value: x2}}
            a[y][1]: {outputs: {value: outer}}
            a[y][2]: {outputs: {value: both}}
        """,
        """
        tasks:
          - id: outer
            type: ForEach
            values: [x, y]
            tasks:
              - id: inner
                type: ForEach
                values: [1, 2]
                tasks: [{id: a, type: test.Echo, value: "{{ parent.taskrun.value }}{{ taskrun.value }}"}]
        """,
    )


def test_a_stubs_files_can_be_read(passes):
    passes(
        "stubs: {a: {files: {out.csv: '1,2'}}}\nexpect: {tasks: {b: {logs: ['1,2']}}}",
        """
        tasks:
          - {id: a, type: Shell, commands: [exit 1]}
          - {id: b, type: Log, message: "{{ read(outputs.a.outputFiles['out.csv']) }}"}
        """,
    )


def test_tasks_in_a_working_directory_are_stubbed_or_share_it(passes):
    flow = """
    tasks:
      - id: directory
        type: WorkingDirectory
        tasks: [{id: a, type: Shell, commands: [touch made]}, {id: b, type: Shell, commands: [test -f made]}]
    """
    passes("stubs: {a: {}, b: {}}", flow)
    passes("stubs: {a: {run: true}, b: {run: true}}", flow)


def test_a_stub_that_outlasts_the_timeout_fails(passes):
    flow = "tasks: [{id: a, type: test.Echo, timeout: PT1M}]"
    passes("stubs: {a: {takes: PT59S}}", flow)
    passes("stubs: {a: {takes: PT61S}}\nexpect: {state: FAILED}", flow)
    passes("stubs: {a: {state: RUNNING}}\nexpect: {state: FAILED}", flow)


def test_a_property_that_cannot_be_rendered_fails_a_stubbed_task(fails):
    out = fails("stubs: {a: {}}", "tasks: [{id: a, type: test.Echo, value: '{{ inputs.absent }}'}]")
    assert "because:  a: the property `value` cannot be rendered" in out


def test_in_a_recording_a_job_that_nobody_answered_is_not_failed_by_its_template(passes):
    flow = "tasks: [{id: a, type: test.Echo, value: '{{ inputs.absent }}'}]"
    unanswered = "stubs: {a: {state: RUNNING}}"
    passes(f"{unanswered}\nexpect: {{state: FAILED}}", flow)
    killed = "actions: [{do: kill, at: PT1M}]\ntimeline: [{at: 60000, of: action 1}]"
    passes(f"{unanswered}\n{killed}\nexpect: {{state: KILLED}}", flow)


def test_actions_come_at_their_moments(passes):
    resume = "now: 2031-03-01T00:00:00Z\nactions: [{at: P2D, do: resume, inputs: {n: 5}}]\n"
    passes(resume + "expect: {tasks: {say: {logs: [5 on 03-03]}}}", PAUSED)
    passes(resume + "stopAt: P1D\nexpect: {state: PAUSED}", PAUSED)
    passes("stubs: {a: {takes: PT1H}}\nactions: [{at: PT1M, do: kill}]\nexpect: {state: KILLED}", ECHO)
    passes("stubs: {a: [{state: FAILED}, {}]}\nactions: [{at: P30D, do: restart}]", ECHO)
    passes("stubs: {a: {state: FAILED}}\nactions: [{do: changeTaskState, task: a, state: SUCCESS}]", ECHO)


def test_a_refused_action_fails_at_its_line(fails):
    assert "flow.test.yaml:6: the action was refused" in fails(
        "stubs: {a: {}}\nactions:\n  - {at: PT1H, do: resume}", ECHO
    )


def test_a_subflow_runs_or_is_stubbed(passes):
    passes(
        """
        stubs: {child/work: {outputs: {value: inner}}}
        expect:
          outputs: {result: inner}
          started: [{flow: test.child, inputs: {n: 3}, tasks: {work: {properties: {value: "3"}}}}]
        """,
        CHILD,
        PARENT,
    )
    passes("stubs: {call: {outputs: {result: outer}}}\nexpect: {outputs: {result: outer}}", CHILD, PARENT)


def test_a_stubbed_subflow_is_still_checked(fails):
    assert "test.child" in fails("stubs: {call: {}}", PARENT).partition("because:")[2]
    assert "three" in fails("stubs: {call: {}}", CHILD, PARENT.replace("3", "three")).partition("because:")[2]


def test_a_flow_that_never_ends_says_so(fails, monkeypatch):
    monkeypatch.setattr("streams.testing.offline_engine.COMMANDS_MAX", 100)
    flow = "tasks: [{id: a, type: test.Echo, retry: {type: constant, interval: PT1S, maxDuration: P1D}}]"
    assert "give `stopAt`" in fails("stubs: {a: {state: FAILED}}", flow)


@pytest.mark.parametrize(
    ("expect", "where", "expected", "actual"),
    [
        ("state: FAILED", "state", '"FAILED"', '"SUCCESS"'),
        ("outputs: {x: 1}", "outputs.x", "1", "nothing"),
        ("labels: {x: y}", "labels.x", '"y"', "nothing"),
        ("tasks: {a: null}", "tasks.a", "nothing", '"SUCCESS"'),
        ("tasks: {a: SKIPPED}", "tasks.a", '"SKIPPED"', '"SUCCESS"'),
        ("tasks: {a: {attempts: 2}}", "tasks.a.attempts", "2", "1"),
        ("tasks: {a: {outputs: {value: 1}}}", "tasks.a.outputs.value", "1", "true"),
        ("tasks: {a: {properties: {value: x}}}", "tasks.a.properties.value", '"x"', '"SELECT 2"'),
        ("tasks: {'a[1]': {attempts: 1}}", "tasks.a[1]", '"a run"', "nothing"),
        ("started: [{flow: test.child}]", "started", '["test.child"]', "[]"),
        ("{exact: true, tasks: {}}", "tasks.a", "nothing", '"SUCCESS"'),
    ],
)
def test_each_expectation_can_fail(expect, where, expected, actual, fails):
    out = fails(f"stubs: {{a: {{outputs: {{value: true}}}}}}\nexpect:\n  {expect}", ECHO)
    assert f"flow.test.yaml:6: {where}\n      expected: {expected}\n      actual:   {actual}\n" in out


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("stubs: {b: {}}", "the flow has no task `b`"),
        ("expect: {tasks: {b: null}}", "the flow has no task `b`"),
        ("inputs: {n: 1}", "the flow has no input `n`"),
        ("stubs: {other/a: {}}", "other has no task `a`"),
        ("stubs: {a: {state: KILLED}}", "the stub of `a` must have"),
        ("stubs: {a: {outputs: text}}", "the stub of `a` must have"),
        ("stubs: {a: {}, note: {state: FAILED}}", "`note` does not run on a worker"),
        ("stubs: {a: {}}\nexpect: {started: [{flow: test.flow, tasks: {b: null}}]}", "flow has no task `b`"),
    ],
)
def test_a_slip_cannot_make_a_test_pass(case, cause, fails):
    assert cause in fails(case, "tasks: [{id: a, type: test.Echo}, {id: note, type: Log, message: x}]")


ORDERS = """
inputs: [{id: total, type: INT}]
triggers:
  - {id: nightly, type: Schedule, cron: "@daily", inputs: {total: 0}}
  - id: orders
    type: io.kestra.plugin.kafka.RealtimeTrigger
    properties: {bootstrap.servers: "kafka:9092"}
    topic: orders
    groupId: billing
    labels: {order: "{{ trigger.value.id }}"}
    inputs: {total: "{{ trigger.value.total }}"}
tasks: [{id: charge, type: Log, message: "{{ labels.order }} {{ inputs.total }}"}]
errors: [{id: park, type: Log, message: "{{ trigger.error }}"}]
"""


def test_an_outside_trigger_makes_the_labels_and_inputs_as_on_a_server(passes, fails):
    passes(
        "triggerId: orders\ntrigger: {value: {id: a, total: 7}}\nexpect: {tasks: {charge: {logs: [a 7]}}}",
        ORDERS,
    )
    bad = "triggerId: orders\ntrigger: {value: '{oops', error: it is not JSON}\n"
    cause = "it is not JSON"
    passes(f"{bad}expect: {{state: FAILED, tasks: {{park: {{logs: ['{cause}']}}}}}}", ORDERS)
    assert "the flow has no trigger other" in fails("triggerId: other\ntrigger: {}", ORDERS)


def test_a_stub_may_serve_a_type_or_a_wildcard_and_the_closest_wins(passes, fails):
    flow = """
    tasks:
      - {id: get_a, type: test.Echo}
      - {id: each, type: ForEach, values: [x], tasks: [{id: get_b, type: test.Echo}]}
      - {id: get_c, type: test.Echo}
      - {id: put, type: test.Echo}
      - {id: pause, type: test.Wait}
      - {id: call, type: Subflow, flowId: child, inputs: {n: 3}}
    """
    keys = ("*", "test.E*", "get_*", "get_c")
    stubs = ", ".join(f"'{key}': {{outputs: {{by: '{key}'}}}}" for key in keys)
    served = {"get_a": "get_*", "get_b[x]": "get_*", "get_c": "get_c", "put": "test.E*", "pause": "*"}
    tasks = ", ".join(f"'{name}': {{outputs: {{by: '{key}'}}}}" for name, key in served.items())
    passes(f"stubs: {{{stubs}}}\nexpect: {{tasks: {{{tasks}}}}}", flow, CHILD)
    passes("stubs: {test.Echo: {outputs: {value: 7}}}\nexpect: {outputs: {result: '7'}}", PARENT, CHILD)
    assert "fits `test.Eco`; did you mean `test.Echo`?" in fails("stubs: {test.Eco: {}}", ECHO)
