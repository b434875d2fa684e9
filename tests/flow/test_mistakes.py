"""Warnings about templates that name what the flow does not have, or not yet, and about conditions."""

import json
import re

import pytest

from streams.flow.loading.loader import load
from streams.tasks import specs
from tests.support.engine import source_of
from tests.support.shared import KESTRA, KESTRA_2, needs_kestra_2_data, needs_kestra_data

WORDS = """
inputs: [{id: customer, type: STRING}, {id: db.host, type: STRING}]
variables: {region: eu}
"""
T = "{id: t, type: Return, format: x}"
R = "{id: r, type: Return, format: '{{ outputs.t.value }}'}"
RESULT = "outputs: [{id: o, type: STRING, value: '{{ outputs.t.value }}'}]"


def warnings(text):
    loaded = load(source_of(text), specs=specs())
    assert not loaded.errors
    return "\n".join(each.text for each in loaded.doubts if each.kind == "reference")


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ outputs.fech.value }}", "no task `fech`; did you mean `fetch`?"),
        ("{{ tasks['nosuch'].state }}", "no task `nosuch`"),
        ("{{ inputs.custmer | upper }}", "no input `custmer`; did you mean `customer`?"),
        ("{{ inputs.custmer ?? 1 }}", "did you mean `customer`?"),
        ("{{ inputs.db.hots }}", "did you mean `db.host`?"),
        ("{{ outputs.fetch[inputs.nosuch] }}", "no input `nosuch`"),
        ("{{ vars.regoin }}", "did you mean `region`?"),
        ("{{ input.customer }}", "did you mean `inputs`?"),
        ("{{ exection.id }}", "did you mean `execution`?"),
        ("{{ item.value }}", "only inside a Loop"),
        ("{{ secrets('A') }}", "did you mean `secret`?"),
        ("{{ 1 | uper }}", "did you mean `upper`?"),
        ("{{ 1 is evn }}", "did you mean `even`?"),
        ("{{ now(zone='UTC') }}", "no argument `zone`"),
        ("{{ inputs.db }} {{ inputs.db.host }} {{ vars.region }} {{ outputs[vars.region] }}", ""),
        ("{{ inputs.other ?? 1 }} {% if outputs.zzz is defined %}{{ outputs.zzz.a }}{% endif %}", ""),
        ("{% for item in [1] %}{{ item.value }}{% endfor %}{% set input = {} %}{{ input.a }}", ""),
        ("{% macro twice(var) %}{{ var.a }}{% endmacro %}{{ twice(1) }}", ""),
        ("{% raw %}{{ ref('a') }}{% endraw %}", ""),
    ],
)
def test_a_name_that_does_not_exist(template, said):
    tasks = f'tasks: [{{id: fetch, type: Return, format: x}}, {{id: say, type: Log, message: "{template}"}}]'
    found = warnings(WORDS + tasks)
    assert said in found if said else not found


@pytest.mark.parametrize(
    ("flow", "said"),
    [
        ("tasks: [T, R]", ""),
        ("tasks: [R, T]", "runs only later"),
        ("tasks: [R]\nerrors: [T]", "runs only later"),
        ("errors: [R]\ntasks: [T]", ""),
        (f"tasks: [T]\n{RESULT}", ""),
        (f"tasks: [{{id: a, type: Fail}}]\nafterExecution: [T]\n{RESULT}", "runs only later"),
        ("tasks: [{id: t, type: Return, format: x, disabled: true}, R]", "is disabled"),
        ("tasks: [{id: t, type: test.Echo, value: '{{ outputs.t.value }}'}]", "this very task"),
        ("tasks: [{id: f, type: If, condition: true, then: [T], else: [R]}]", "another branch"),
        ("tasks: [{id: f, type: If, condition: true, then: [T]}, R]", ""),
        ("tasks: [{id: f, type: If, condition: '{{ outputs.t.value }}', then: [T]}]", "runs only later"),
        ("tasks: [{id: f, type: Switch, value: a, cases: {a: [T], b: [R]}}]", "another branch"),
        ("tasks: [{id: f, type: Parallel, tasks: [R, T]}]", ""),
        ("tasks: [{id: f, type: Dag, tasks: [{task: R, dependsOn: [t]}, {task: T}]}]", ""),
        ("tasks: [{id: f, type: Dag, tasks: [{task: T}, {task: R}]}]", "add `t` to `dependsOn`"),
        ("tasks: [{id: f, type: ForEach, values: [1], tasks: [R, T]}]", ""),
        ("tasks: [{id: f, type: LoopUntil, condition: '{{ outputs.t.value }}', tasks: [T]}]", ""),
        ("tasks: [{id: f, type: Loop, values: [1], tasks: [T]}, R]", "inside the Loop `f`"),
        (f"tasks: [{{id: f, type: Loop, values: [1], tasks: [T, R], {RESULT}}}]", ""),
        (
            "tasks: [{id: f, type: Loop, values: [1], breakWhen: '{{ outputs.t == item.key }}', tasks: [T]}]",
            "",
        ),
        ("tasks: [T]\ntriggers: [{id: f, type: Flow, inputs: {a: '{{ outputs.theirs.value }}'}}]", ""),
    ],
)
def test_an_output_that_cannot_be_there_yet(flow, said):
    for mark, task in (("T", T), ("R", R)):
        flow = re.sub(rf"\b{mark}\b", task, flow)
    found = warnings(flow)
    assert said in found if said else not found


def test_the_executor_does_not_look_for_them():
    assert load(source_of(f"tasks: [{R}]")).doubts == ()


def test_a_slip_that_would_keep_a_schedule_from_ever_firing():
    trigger = "{id: c, type: Schedule, cron: '* * * * *', when: '{{ isWeekend(triger.date) }}'}"
    assert "did you mean `trigger`?" in warnings(f"tasks: [{T}]\ntriggers: [{trigger}]")


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ("flow.id == 'a'", "always holds, since `flow.id == 'a'` is only text"),
        ("{ flow.id == 'a' }", "always holds"),
        ("False", "`False` is only text"),
        ("a", "`a` is only text"),
        ("{{ 1 > 2 }} and {{ 2 > 3 }}", "`and` is only text"),
        ("{{ flow.id }} == 'a'", "`== 'a'` is only text"),
        ("${{ 1 > 2 }}", "`$` is only text"),
        ("{{ 1 > 2 }} {{ flow.id is empty }}", "joins its answers"),
        ("true", ""),
        (" false ", ""),
        ("0", ""),
        (" {{ 1 > 2 and 2 > 3 }}\\n", ""),
        ("{{ flow.id }}{{ flow.namespace }}", ""),
        ("{# why #}{% set a = 1 %} {{ a > 2 }}", ""),
        ("{% if 1 > 2 %}yes{% else %}false{% endif %}", ""),
    ],
)
def test_a_condition_that_tests_nothing(condition, said):
    found = warnings(f'tasks: [{{id: t, type: Return, runIf: "{condition}"}}]')
    assert said in found if said else not found


@pytest.mark.parametrize(
    ("flow", "verdict"),
    [
        ("tasks: [{id: f, type: If, condition: C, then: [T]}]", "always"),
        ("tasks: [{id: f, type: Loop, values: [1], breakWhen: C, tasks: [T]}]", "always"),
        ("tasks: [{id: f, type: Assert, conditions: [C]}]", "always"),
        ("tasks: [{id: f, type: Fail, retry: {type: constant, interval: PT1S, when: C}}]", "always"),
        (
            "tasks: [{id: f, type: io.kestra.plugin.core.storage.FilterItems, from: a, filterCondition: C}]",
            "always",
        ),
        ("tasks: [T]\ntriggers: [{id: w, type: Webhook, key: k, when: C}]", "always"),
        (
            "tasks: [T]\ntriggers: [{id: w, type: Flow, conditions: [{type: Expression, expression: C}]}]",
            "always",
        ),
        ("tasks: [T]\nchecks: [{condition: C, message: m}]", "never"),
        ("tasks: [T]\ninputs: [{id: i, type: STRING, dependsOn: {condition: C}}]", "never"),
        ("tasks: [T, {id: f, type: Fail, condition: C, disabled: true}]", ""),
    ],
)
def test_every_kind_of_condition_is_read(flow, verdict):
    found = warnings(re.sub(r"\bC\b", "1 > 2", re.sub(r"\bT\b", T, flow)))
    assert f"{verdict} holds" in found if verdict else not found


SCHEDULE, WEBHOOK = "type: Schedule, cron: '* * * * *'", "type: Webhook, key: k"


@pytest.mark.parametrize(
    ("trigger", "in_task", "said"),
    [
        (SCHEDULE + ", when: '{{ isWeekend(trigger.dat) }}'", "flow", "`dat`; did you mean `date`?"),
        (SCHEDULE + ", when: '{{ trigger.body }}'", "flow", "the trigger has no variable `body`"),
        (WEBHOOK + ", when: '{{ trigger.bdy.env == 1 }}'", "flow", "did you mean `body`?"),
        ("type: Flow, labels: {a: '{{ trigger.flowID }}'}", "flow", "did you mean `flowId`?"),
        (SCHEDULE, "trigger.dat ?? 1", "did you mean `date`?"),
        (SCHEDULE + ", when: '{{ trigger.next > trigger.previous }}'", "trigger.date", ""),
        (SCHEDULE, "trigger.executionId ~ trigger.body", ""),
        (WEBHOOK + ", when: '{{ trigger.body.any }}'", "trigger.formFields", ""),
        ("type: Flow, when: '{{ trigger.date }}'", "trigger.firstFailedTaskId ~ trigger.taskId", ""),
        ("type: io.kestra.plugin.core.http.Trigger, uri: a, when: '{{ trigger.code }}'", "trigger.dat", ""),
    ],
)
def test_a_variable_that_the_trigger_does_not_give(trigger, in_task, said):
    task = f"{{id: t, type: Log, message: '{{{{ {in_task} }}}}'}}"
    found = warnings(f"tasks: [{task}]\ntriggers: [{{id: w, {trigger}}}]")
    assert said in found if said else not found


@pytest.mark.parametrize(
    ("inside", "after", "said"),
    [
        ("taskrun.value", "1", "did you mean `item.value`?"),
        (
            "1",
            "loopOutputs(outputs.o.outputs, 'totl')",
            "Loop `o` has no output `totl`; did you mean `total`?",
        ),
        ("1", "loopOutputs(name='zzz', outputs=outputs.o.outputs ?? [])", "no output `zzz`"),
        ("1", "outputs.o.outputs[0].outputs.totl", "did you mean `total`?"),
        ("1", "subflow(namespace='a', id='b').state", "use a Subflow task"),
        ("taskrun.value ?? item.value", "loopOutputs(outputs.o.outputs ?? [], 'total')", ""),
        ("taskrun.id", "loopOutputs(outputs.o.outputs, 'uri') ~ loopOutputs(outputs.o.outputs, flow.id)", ""),
    ],
)
def test_slips_in_and_after_a_loop(inside, after, said):
    found = warnings(f"""
        inputs: [{{id: i, type: SELECT, expression: "{{{{ subflow(namespace='a', id='b').outputs.v }}}}"}}]
        tasks:
          - id: o
            type: Loop
            values: [1]
            outputs: [{{id: total, type: INT, value: 1}}]
            tasks: [{{id: a, type: Log, message: "{{{{ {inside} }}}}"}}]
          - {{id: b, type: Log, message: "{{{{ {after} }}}}"}}
    """)
    assert said in found if said else not found


@pytest.mark.parametrize(
    ("flow", "meant"),
    [
        (f"tasks: [{{id: f, type: If, when: true, then: [{T}]}}]", "runIf"),
        (f"tasks: [{T}]\ntriggers: [{{id: w, {WEBHOOK}, runIf: true}}]", "when"),
    ],
)
def test_tasks_and_triggers_each_have_their_word_for_a_condition(flow, meant):
    [error] = load(source_of(flow), specs=specs()).errors
    assert error.way_out == f"did you mean `{meant}`?"


@needs_kestra_data
@needs_kestra_2_data
def test_of_the_conformance_flows_only_those_that_err_on_purpose_get_a_warning():
    files = [*(KESTRA / "flows/valids").iterdir(), *(KESTRA / "flows/sanity-checks").iterdir()]
    sources = [(each.stem, each.read_text(), "1.3") for each in files if each.is_file()]
    for case in json.loads((KESTRA_2 / "cases.json").read_text()):
        sources += [(case["id"], each, "2.0") for each in case["flows"]]
    assert {
        name for name, source, dialect in sources if load(source, specs=specs(), dialect=dialect).doubts
    } == {
        "flow-with-optional-outputs",
        "parallel-fail-with-flowable",
        "variables-invalid",
        "working-directory-invalid-runif",
        "functions/subflow-in-task",
        "kestra/loop-outputs-failed-render",
        "trigger/when-truth",
    }
