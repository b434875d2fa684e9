"""What the executor stores of its own progress: saved work, stages and the digests of windows."""

import msgspec
import pytest

from streams.engine.executions import commands  # noqa: F401  (It imports every kind of work.)
from streams.engine.executions.stages import NEXT_STAGES, enter
from streams.engine.executions.work import Work, restored
from streams.engine.flows.windows import definition_of
from streams.engine.records.rows import SavedWork, Stage
from streams.flow.model import Condition, Preconditions
from tests.support.shared import CHECKOUT

ADMIT = {
    "request": None,
    "inputs": {"a": 1},
    "inputsAre": "raw",
    "templates": {},
    "labels": {},
    "gate": None,
    "checks": True,
}
AUDIENCE = {"flowKey": "main:a:b", "revision": 1, "triggerId": "t"}
# As they have been written. Add to these; never change or remove one.
ARGUMENTS = [
    ("admit", ADMIT),
    ("admit", ADMIT | {"reopens": False}),
    ("admit", ADMIT | {"purposeOf": "t", "deduplication": {"key": "k", "digest": "d", "days": 1}}),
    ("emit", {"key": None}),
    ("judge_error", {"when": "{{ error.code }}", "outputs": {"code": 402}}),
    ("move_revision", {"revision": 2, "isDryRun": False, "request": "r"}),
    ("leave_pass", "WARNING"),
    ("check_inputs", 2),
    ("hand_over", "FAILED"),
    ("call", 7),
    ("call_batches", 100),
    ("set_deadline", "revisit"),
    ("kill_children", "Timeout after PT1S"),
    ("test_loop", True),
    ("render_keys", False),
    ("drop_children", "open_directory"),
    ("remove_directory", "/folder"),
    ("resume", {"path": "/wait", "task": "wait", "inputs": None, "request": "r", "actor": None}),
    ("stop", {"state": "KILLED", "others": "CANCELLED", "forcibly": True}),
    ("copy_runs", {"to": "new", "revision": 2, "from": None}),
    ("copy_values", "new"),
    ("match_trigger", {"type": "EvaluateTrigger", "executionId": "e", "audience": AUDIENCE, "state": "SUCCESS", "change": 3, "at": 5}),
]  # fmt: skip
WITHOUT_ARGUMENT = """check_sla conclude choose_listeners begin skip open perform dispatch route time_out fill ended abandon
revisit open_directory close_directory release cascade reopen_failed drop_handlers purge_jobs purge_rows launch
await send encode judge_pass close_loop interrupt"""
SAVED = [*ARGUMENTS, *((verb, None) for verb in WITHOUT_ARGUMENT.split())]


@pytest.mark.parametrize(("verb", "argument"), SAVED)
def test_saved_work_is_read_and_written_as_it_always_was(verb, argument):
    saved = SavedWork(verb, era=1, path="/a", number=2, argument=argument, cursor="k")
    assert msgspec.to_builtins(restored(saved).saved()) == msgspec.to_builtins(saved)


def test_every_kind_of_work_has_a_frozen_sample():
    assert sorted(kind.verb() for kind in Work.__subclasses__()) == sorted({verb for verb, _ in SAVED})


@pytest.mark.parametrize(("verb", "argument"), [("open", 0), ("purge_jobs", "vanish"), ("test_loop", None)])
def test_an_argument_that_is_no_longer_written_is_still_read(verb, argument):
    assert restored(SavedWork(verb, era=0, argument=argument)).work.verb() == verb


def test_a_stored_window_still_belongs_to_its_preconditions():
    preconditions = Preconditions(id="m", requirements={"a": (Condition(kind="Weekend"),)})
    assert definition_of(preconditions) == "nDSXXyzsyxxMeTMCK5AjHU"


def test_a_move_that_is_not_in_the_table_is_refused(engine):
    head = engine.head(engine.run({"tasks": [{"id": "say", "type": "Log", "message": "hello"}]})["id"])
    with pytest.raises(RuntimeError, match="cannot go from OVER to ACTIVE"):
        enter(head, Stage.ACTIVE)


def test_the_manuals_diagram_is_the_table():
    assert NEXT_STAGES.keys() == set(Stage)
    moves = [f"    {stage} --> {to}" for stage, following in NEXT_STAGES.items() for to in following]
    diagram = "\n".join(["```mermaid", "stateDiagram-v2", "    [*] --> ADMITTING", *moves, "```"])
    assert diagram in (CHECKOUT / "docs/architecture.md").read_text(), f"Put this in:\n{diagram}"
