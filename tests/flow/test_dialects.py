import pytest

from streams.flow.loading.loader import load, load_flow
from streams.tasks import specs
from tests.support.engine import source_of

LOG = "{id: log, type: Log, message: hi}"
LOOP = f"{{id: loop, type: Loop, values: [1], tasks: [{LOG}]}}"
EACH = "{id: each, type: ForEach, values: [1], tasks: [{id: in, type: Return}]}"
PARALLEL = "{id: both, type: Parallel, tasks: [{id: a, type: Return}, {id: b, type: Return}]}"


def logging(message):
    return f'tasks: [{{id: log, type: Log, message: "{message}"}}]'


def dialects_of(text):
    """Where the server says 1.3, and where it says 2.0."""
    return [load_flow(source_of(text), specs=specs(), dialect={"": each}).dialect for each in ("1.3", "2.0")]


@pytest.mark.parametrize(
    "text",
    [
        f"tasks: [{EACH}]",
        "tasks: [{id: a, type: io.kestra.core.tasks.log.Log, message: hi}]",
        "tasks: [{id: a, type: Return, retry: {type: constant, interval: PT1S, maxAttempt: 2}}]",
        f"tasks: [{LOG}]\ninputs: [{{id: a, type: BOOLEAN}}]",
        f"tasks: [{LOG}]\ntriggers: [{{id: t, type: Flow, conditions: [{{type: Weekend}}]}}]",
        f"tasks: [{LOG}]\ndialect: 1.3",
        logging("{{ 1 | json }}"),
    ],
)
def test_a_word_of_the_old_dialect_decides(text):
    assert dialects_of(text) == ["1.3", "1.3"]


@pytest.mark.parametrize(
    "text",
    [
        f"tasks: [{LOOP}]",
        f"tasks: [{LOOP}]\npluginDefaults: [{{type: io, values: {{workerGroup: {{key: a}}}}}}]\npool: p",
        f"tasks: [{{id: p, type: Parallel, onChildFailure: CANCEL, tasks: [{LOG}]}}]",
        f"tasks: [{LOG}]\ndialect: 2.0",
        logging("{{ isWeekend(now()) }}"),
        logging("{{ read('a', revision=1) }}"),
    ],
)
def test_a_word_of_the_new_dialect_decides(text):
    assert dialects_of(text) == ["2.0", "2.0"]


@pytest.mark.parametrize(
    "text",
    [
        f"tasks: [{LOG}]\ndescription: 'Try {{{{ isWeekend(x) }}}}'",
        "tasks: [{id: a, type: OutputValues, values: {type: ENUM, workerGroup: x}}]",
        logging("{% macro env() %}a{% endmacro %}{{ env() }}"),
    ],
)
def test_prose_data_and_macros_do_not_decide(text):
    assert dialects_of(text) == ["1.3", "2.0"]


def test_the_nearest_namespace_with_an_entry_decides():
    dialects = {"": "1.3", "a": "2.0", "a.old": "1.3"}
    found = [
        load_flow(source_of(f"namespace: {name}\ntasks: [{LOG}]"), dialect=dialects).dialect
        for name in ("a", "a.new", "a.old.x", "ab")
    ]
    assert found == ["2.0", "2.0", "1.3", "1.3"]


def test_words_of_both_are_refused_by_name():
    [error] = load(source_of(f"tasks: [{LOOP}, {EACH}]")).errors
    assert error.path == "tasks[each].type"
    assert "1.3 has `io.kestra.plugin.core.flow.ForEach`" in error.message
    assert "2.0 has `io.kestra.plugin.core.flow.Loop`" in error.message


def test_a_stored_revision_keeps_its_dialect_whatever_its_words():
    assert load_flow(source_of(logging("{{ json(env('a')) }}")), dialect="1.3").dialect == "1.3"


@pytest.mark.parametrize(
    ("text", "dialects", "doubted"),
    [
        (logging("{{ a ?? 'b' | upper }}"), {}, ["tasks[log].message"]),
        (logging("{{ (a ?? 'b') | upper }} {{ a ?? 0 == 1 }}"), {}, []),
        (f"tasks: [{PARALLEL}]", {"": "2.0"}, ["tasks[both]"]),
        (f"tasks: [{PARALLEL}]", {"test": "2.0"}, []),
        (f"tasks: [{PARALLEL}, {EACH}]", {}, []),
        (
            "tasks: [{id: q, type: a.B, fetchType: STORE}, {id: r, type: Log, message: '{{ read(x) }}'}]",
            {},
            ["tasks[q]"],
        ),
    ],
)
def test_a_meaning_that_hangs_on_the_default_is_doubted(text, dialects, doubted):
    assert [each.path for each in load(source_of(text), dialect=dialects).doubts] == doubted


def trigger(properties):
    return f"triggers: [{{id: t, type: Flow, dependsOn: [{{flowId: a}}], {properties}}}]"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("quotas: [{limit: 1}]", "error: quotas: `quotas` is not supported"),
        ("draft: true", "error: draft: `draft` is not supported"),
        ("policyRefs: [a]", "warning: policyRefs: `policyRefs` has no effect"),
        ("workerSelector: {tags: [gpu, eu]}", "waits for the group `eu.gpu`"),
        ("workerSelector: {tags: [gpu], fallback: FAIL}", "error: workerSelector.fallback"),
        ("inputs: [{id: a, type: REUSABLE_INPUTS}]", "unknown input type"),
        ("inputs: [{id: a, type: FORM, defaults: x, inputs: []}]", "a FORM cannot have `defaults`"),
        ("inputs: [{id: a.b, type: INT}, {id: a, type: FORM, inputs: [{id: b, type: INT}]}]", "`a.b` too"),
        ("inputs: [{id: a, type: SELECT, values: [{label: x}]}]", "a map of `label` and `value`"),
        ("inputs: [{id: a, type: JSON, jsonSchema: '{'}]", "not a JSON Schema"),
        ("inputs: [{id: a, type: JSON, jsonSchema: {type: word}}]", "not a JSON Schema: at $.type"),
        ("inputs: [{id: a, type: JSON, jsonSchema: {patternProperties: {'(a+)+b': {}}}}]", "could backtrack"),
        (trigger("mode: AT_LEAST"), "needs `minSatisfied`"),
        (trigger("window: {lookback: PT0S}"), "cannot be empty"),
        (trigger("window: {lookback: PT1H, every: PT1H}"), "more than one kind"),
        (trigger("window: {deadline: '09:00', timezone: Mars}"), "window.timezone"),
        (trigger("when: \"{{ state == 'FAILED' }}\""), "write `execution.state`"),
    ],
)
def test_what_is_wrong_with_a_new_word_is_named(text, words):
    [problem] = load(source_of(f"tasks: [{LOG}]\n{text}"), specs=specs()).problems
    assert words in str(problem)


def test_a_selectors_tags_name_a_group():
    flow = load_flow(
        source_of("""
        workerSelector: {tags: [gpu]}
        tasks:
          - {id: a, type: Return}
          - {id: b, type: Return, workerSelector: {tags: [us, eu], match: ANY}}
        """)
    )
    assert [task.worker_group for task in flow.root.tasks] == ["gpu", "us"]
