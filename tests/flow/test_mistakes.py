"""Warnings about templates that name what the flow does not have, or not yet."""

import re

import pytest

from streams.flow.loading.loader import load
from streams.tasks import specs
from tests.support.engine import source_of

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
        ("tasks: [{id: f, type: If, condition: x, then: [T], else: [R]}]", "another branch"),
        ("tasks: [{id: f, type: If, condition: x, then: [T]}, R]", ""),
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
