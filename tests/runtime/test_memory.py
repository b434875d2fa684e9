import time

from streams.runtime.loop import STUCK_SECONDS, Loop
from streams.runtime.memory import MemoryLog
from streams.runtime.store import MemoryStore
from tests.runtime.counter import TOPICS, Add, Counter, codec_for


def test_a_record_is_kept_until_every_reader_and_group_has_read_it():
    log = MemoryLog(TOPICS)
    codec, onlooker = codec_for(log), log.reader("numbers", {0: None})
    loop = Loop(Counter(), log, codec, MemoryStore)
    log.write([codec.encode(Add("key"), [])])
    assert len(onlooker.poll(0)) == 1
    for _ in range(3):
        loop.turn(0)
    assert loop.counts["records"] == 1
    assert log.reader("numbers", {0: None}).poll(0) == []


def test_a_loop_that_has_stopped_turning_says_so(monkeypatch):
    log = MemoryLog(TOPICS)
    loop = Loop(Counter(), log, codec_for(log), MemoryStore)
    later = time.monotonic() + STUCK_SECONDS + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert loop.is_stuck
    loop.turn(0)
    assert not loop.is_stuck
