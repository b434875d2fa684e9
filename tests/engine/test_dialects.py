"""A revision's dialect is fixed when it is deployed, and goes wherever its templates are rendered."""

from dataclasses import replace

import pytest

from streams.engine.levels import FIRST_LEVEL
from streams.runtime.errors import Unavailable
from tests.support.engine import MemoryEngine

GROUPING = "{{ 7 ?? 2 * 3 }}"  # 21 in 1.3, and 7 in 2.0
# Its job carries only the outputs that it names, which are those of `ab` in 1.3, and of `a` in 2.0.
ON_A_WORKER = "{{ kv('none', errorOnMissing=false) }}{{ outputs['a' ?? 'x' ~ 'b'].value }}"
FLOW = f"""
tasks:
  - {{id: executor, type: Return, format: "{GROUPING}"}}
  - {{id: question, type: Return, format: "{GROUPING}{{{{ kv('none', errorOnMissing=false) }}}}"}}
  - {{id: worker, type: Set, key: a, value: "{GROUPING}"}}
  - {{id: follower, type: Set, key: b, value: "{GROUPING}"}}
  - {{id: stored, type: Return, format: "{{{{ kv('a') }}}} {{{{ kv('b') }}}}"}}
"""


def rendered(execution):
    return [execution.values(name)[0] for name in ("executor", "question", "stored")]


def test_a_revision_keeps_its_dialect_until_it_is_deployed_again(tmp_path):
    with MemoryEngine(tmp_path) as engine:
        assert rendered(engine.run(FLOW)) == ["21", "21", "21 21"]
        engine.installation.catalog.configure(0, replace(engine.settings, dialects={"test": "2.0"}))
        assert rendered(engine.end(engine.start())) == ["21", "21", "21 21"]
        execution = engine.run(FLOW)
        assert (execution["flowRevision"], rendered(execution)) == (2, ["7", "7", "7 7"])
        assert rendered(engine.end(engine.start(revision=1))) == ["21", "21", "21 21"]


@pytest.mark.parametrize(("upstream", "listener", "wanted"), [("1.3", "2.0", "7"), ("2.0", "1.3", "21")])
@pytest.mark.parametrize("template", [GROUPING, ON_A_WORKER])
def test_a_trigger_renders_in_the_listeners_dialect(tmp_path, upstream, listener, wanted, template):
    tasks = "[{id: a, type: Return, format: 7}, {id: ab, type: Return, format: 21}]"
    with MemoryEngine(tmp_path) as engine:
        engine.run(
            f"""
            id: listener
            dialect: {listener}
            inputs: [{{id: n, type: STRING}}]
            tasks: [{{id: a, type: Return}}]
            triggers: [{{id: t, type: Flow, inputs: {{n: "{template}"}}}}]
            """,
            f"{{dialect: {upstream}, tasks: {tasks}}}",
        )
        [started] = engine.until(lambda: engine.ids("listener"))
        assert engine.end(started)["inputs"] == {"n": wanted}


def test_the_new_dialect_waits_for_older_replicas_to_go(tmp_path):
    with MemoryEngine(tmp_path, level=FIRST_LEVEL, dialects={"": "2.0"}) as engine:
        with pytest.raises(Unavailable, match="would refuse `dialect 2"):
            engine.deploy(FLOW)
        engine.deploy("tasks: [{id: each, type: ForEach, values: [1], tasks: [{id: a, type: Return}]}]")
