"""A few seeds on every run, and proof that the checks can fail."""

import pytest

from streams.engine import duties
from streams.engine.records.flows import ReleaseSlot
from streams.runtime.errors import Aborted
from streams.runtime.loop import Loop
from streams.runtime.memory import MemoryMember
from streams.runtime.restore import Checkpoint
from tests.simulation.flows import CI_SEEDS
from tests.simulation.promises import check_promises
from tests.simulation.world import World


def simulate(seed, directory):
    with World(seed, directory) as world:
        world.play()
        check_promises(world)


@pytest.mark.parametrize("seed", range(CI_SEEDS))
def test_the_promises_hold(seed, tmp_path):
    simulate(seed, tmp_path)


def forget_to_release_slots(monkeypatch):
    pay = duties.pay
    monkeypatch.setattr(
        duties, "pay", lambda change: [each for each in pay(change) if type(each) is not ReleaseSlot]
    )


def write_the_store_before_the_commit(monkeypatch):
    commit = Loop._commit

    def hasty(loop, batches):
        try:
            commit(loop, batches)
        except Aborted:
            for shard, batch in batches.items():
                shard.committed(batch, Checkpoint("", 0, 0))
            raise

    monkeypatch.setattr(Loop, "_commit", hasty)


def let_a_fenced_replica_commit(monkeypatch):
    def unfenced(member, records, rows, offsets):
        if not offsets.keys() <= member._granted - member._lost:
            member._log.write(records)  # on top of what the new owner makes of the same input
            raise Aborted("too late")
        return commit(member, records, rows, offsets)

    commit = MemoryMember.commit
    monkeypatch.setattr(MemoryMember, "commit", unfenced)


@pytest.mark.parametrize(
    "sabotage", [forget_to_release_slots, write_the_store_before_the_commit, let_a_fenced_replica_commit]
)
def test_a_broken_promise_is_caught(sabotage, monkeypatch, tmp_path):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError):
        for seed in range(200):
            simulate(seed, tmp_path / str(seed))
