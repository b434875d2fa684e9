"""The flow agent's rules for positions, with the test in the place of the trigger role."""

import pytest

from streams.engine.levels import FIRST_LEVEL, objection
from streams.engine.records.cursors import Advance, Firing
from streams.engine.records.flows import DeleteFlow, SteerTrigger
from streams.engine.records.positions import ClaimPositions, Move, Span, SteerPositions
from tests.support.cluster import crash
from tests.support.watching import flow_with

FLOW = {"namespace": "test", "flow_id": "flow"}


class Reader:
    def __init__(self, engine):
        self.engine, self.revision = engine, 0

    def deploy(self, *ids, **sources):
        """A trigger's `source` tells it from the others. They all read the logs `p` and `q`."""
        self.ids = dict.fromkeys(ids, "any") | sources
        triggers = [{"id": name, "type": "test.NewItems", "source": it} for name, it in self.ids.items()]
        self.revision += 1
        self.engine.deploy(flow_with({}, description=str(self.revision)) | {"triggers": triggers})

    def claim(self, trigger="a"):
        readers = {log: [*self.ids] for log in "pq"}
        return self.engine.do(ClaimPositions, **FLOW, trigger_id=trigger, readers=readers).cursor

    def offsets(self):
        return {each: self.claim(each).positions["p"].offset for each in self.ids}

    def move(self, offset, *fired, trigger="a", log="p", version=None, is_reset=False, **fields):
        version = self.claim(trigger).positions[log].version if version is None else version
        fields["moves"] = [Move(name=log, version=version, offset=offset, is_reset=is_reset)]
        fields["firings"] = [Firing(execution_id=each) for each in fired]
        reply = self.engine.ask(
            Advance, **FLOW, trigger_id=trigger, revision=self.revision, version=0, **fields
        )
        self.engine.settle()
        return reply.verdict

    def steer(self, trigger="a", **fields):
        return self.engine.ask(SteerPositions, **FLOW, trigger_id=trigger, **fields)


@pytest.fixture
def reader(engine):
    (made := Reader(engine)).deploy("a")
    made.claim()
    return made


def test_moves_conflict_only_in_one_log_and_none_goes_back(engine, reader):
    assert reader.move(5, "one", version=0) == reader.move(3, "two", log="q", version=0) == "done"
    crash(engine, "flow")
    assert reader.move(6, "stale", version=0) == "conflict"
    assert reader.move(4, "back") == "invalid"
    assert (sorted(engine.ids("flow")), reader.offsets()) == (["one", "two"], {"a": 5})
    assert (reader.move(4, is_reset=True), reader.offsets()) == ("done", {"a": 4})


def test_a_position_outlives_a_rename_a_rollback_a_removal_and_the_flow(engine, reader):
    reader.move(5)
    reader.deploy(b="edited")
    reader.move(8, trigger="b")
    reader.deploy("a")
    assert reader.offsets() == {"a": 8}
    reader.deploy()
    engine.do(DeleteFlow, **FLOW)
    reader.deploy("c")
    assert reader.offsets() == {"c": 8}


def test_triggers_of_one_log_each_have_a_position_whichever_reads_first(reader):
    reader.move(5)
    reader.deploy("a", b="other")
    reader.move(9)
    assert reader.offsets() == {"a": 9, "b": 5}
    reader.deploy(c="other", d="any")
    assert reader.offsets() == {"c": 5, "d": 9}
    reader.deploy(d="any")
    reader.move(20, trigger="d")
    reader.deploy(c="other", d="any")
    assert reader.offsets() == {"c": 5, "d": 20}


def test_a_trigger_that_gets_the_name_of_one_long_gone_keeps_its_own_position(reader):
    reader.move(5)
    reader.deploy("a", "b")
    reader.claim()
    reader.deploy("a")
    reader.move(9)
    reader.deploy("b")
    assert reader.offsets() == {"b": 9}


def test_a_seek_makes_what_was_read_before_it_stale_and_is_not_done_twice(engine, reader):
    reader.move(5)
    engine.do(SteerTrigger, **FLOW, trigger_id="a", disabled=True)
    assert reader.move(6) == "conflict"
    assert reader.steer(seek={"p": 2}, if_steerings=0).verdict == "done"
    assert reader.steer(seek={"p": 0}, if_steerings=0).verdict == "conflict"
    assert reader.steer(seek={"p": 0, "unknown": 0}).verdict == "conflict"
    engine.do(SteerTrigger, **FLOW, trigger_id="a", disabled=False)
    assert (reader.move(6, "stale", version=1), reader.offsets()) == ("conflict", {"a": 2})


def test_a_reprocess_moves_beside_the_position_follows_a_rename_and_can_be_cancelled(engine, reader):
    reader.move(9)
    reader.move(4, log="q")
    spans = {"p": Span(offset=2, end=8), "q": Span(offset=1, end=4, only=[1, 3])}
    again = {"reprocess": reader.steer(reprocess=spans).cursor.reprocess.id}
    assert reader.steer(reprocess=spans).verdict == "conflict"
    assert reader.move(4, "x", "y", version=0, **again) == "done"
    assert reader.move(4, "doubled", version=0, **again) == "conflict"
    assert reader.move(9, "beyond", version=1, **again) == "invalid"
    assert reader.move(10, "live") == "done"
    reader.deploy("b")
    reader.claim("b")
    assert reader.move(3, trigger="b", log="q", version=0, is_reset=True, **again) == "done"
    assert reader.steer("b", cancel=True).verdict == "done"
    assert reader.move(5, "late", trigger="b", version=1, **again) == "conflict"
    progress = reader.claim("b").reprocess
    assert (progress.total, progress.left, progress.started, progress.lost) == (8, 5, 2, 1)
    assert (progress.cancelled, reader.offsets()) == (True, {"b": 10})
    labels = {each: engine.get(each).labels.get("system.reprocess") for each in engine.ids("flow")}
    assert labels == {"x": progress.id, "y": progress.id, "live": None}


def test_nothing_about_positions_is_sent_to_an_older_replica():
    address = FLOW | {"trigger_id": "a"}
    advance = Advance(**address, revision=1, version=0, moves=[])
    for request in (advance, ClaimPositions(**address, readers={}), SteerPositions(**address, cancel=True)):
        assert "older release" in objection(request, FIRST_LEVEL, {})
