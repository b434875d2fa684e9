"""Replay and export of executions that waited at a hold."""

from streams.engine.records.commands import Kill
from streams.engine.records.holds import AddHold, RemoveHold
from streams.ops.log_replay.reading import StartPoint
from streams.ops.log_replay.verification import CHANGES, verify
from tests.support.engine import MINUTE

FLOW = """
concurrency: {limit: 2}
tasks: [{id: nap, type: Sleep, duration: PT1M}, {id: echo, type: test.Echo, value: x}]
"""


def test_held_executions_replay_the_same(engine, past, exported, compared):
    engine.deploy(FLOW)
    running = engine.start()
    engine.settle()
    engine.do(AddHold, reason="maintenance")
    waiting, killed = engine.start(), engine.start()
    engine.pass_time(2 * MINUTE)
    engine.do(Kill, killed)
    engine.do(RemoveHold, per_second=1)
    assert [engine.end(each).state for each in (running, waiting, killed)] == ["SUCCESS", "SUCCESS", "KILLED"]
    engine.settle()
    result = verify(past, StartPoint())
    assert (result.mismatch, result.changes) == (None, len(engine.messages(CHANGES)))
    [(kind, group)] = compared(f"description: edited{FLOW}").groups.items()
    assert (group.example, group.count, "a hold has stopped it" in kind.what) == (running, 1, True)
    exported(waiting, FLOW)
