"""Rules that Kestra changed between 1.3.0 and 1.3.19."""

from streams.engine.records.commands import Restart
from tests.support.engine import MINUTE, NOON


def test_an_entry_whose_template_writes_nothing_is_left_out(engine):
    nothing = {"a": "{{ null }}", "b": "{% if false %}x{% endif %}", "c": "{{ null }}{{ null }}"}
    values = nothing | {"inner": nothing, "empty": "{{ '' }}", "mixed": "{{ null }}{{ '' }}", "plain": ""}
    done = engine.run({"tasks": [{"id": "t", "type": "OutputValues", "values": values}]})
    assert done.run("t")["outputs"]["values"] == {"inner": {}, "empty": "", "mixed": "", "plain": ""}


def test_a_subflow_that_is_given_null_takes_its_default(engine):
    engine.run(
        "{id: child, inputs: [{id: a, type: STRING, defaults: own}], tasks: [{id: t, type: Return}]}",
        "tasks: [{id: call, type: Subflow, flowId: child, inputs: {a: '{{ null }}'}}]",
    )
    assert engine.get(*engine.ids("child"))["inputs"] == {"a": "own"}


def test_a_restarted_loop_has_its_whole_duration_again(engine):
    limits = "condition: 'false', failOnMaxReached: true, checkFrequency: {maxDuration: PT150S}"
    failed = engine.run(f"tasks: [{{id: poll, type: LoopUntil, {limits}, tasks: [{{id: t, type: Return}}]}}]")
    engine.do(Restart, failed["id"])
    assert (engine.end(failed["id"]).state, engine.log.now() - NOON) == ("FAILED", 6 * MINUTE)
