"""`kafka.Produce` sends its records once, though its worker is killed or frozen at any point."""

import signal

import pytest

from streams.tasks.families.kafka.once import Once
from tests.tasks.topics import Topic

VALUES = [b"a", b"b", b"c"]
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
SABOTAGED = ".sabotaged"  # The next delivery neither fences the earlier one nor asks what became of it.


@pytest.fixture
def stalled(make_engine, serve, broker, tmp_path, monkeypatch):
    """Returns the engine, its only worker, and by point the execution that stands there and its topic."""
    settle = Once._settle
    monkeypatch.setattr(
        Once,
        "_settle",
        lambda once, *rest: SABOTAGED not in once.properties["client.id"] and settle(once, *rest),
    )
    monkeypatch.setenv("TEST_STALLS", str(tmp_path))

    def start(*points):
        engine = make_engine(roles=["executor", "coordinator"], lease=4000, deliveries=100)
        worker = serve("disk", "worker", "--lease", "PT4S", "--plugins", "tests.support.stalling_producer")
        started = {}
        for number, point in enumerate(points):
            topic = Topic(broker.address).create(3)
            task = {
                "id": "send",
                "type": "io.kestra.plugin.kafka.Produce",
                "topic": topic.name,
                "properties": topic.settings | {"client.id": point},
                "from": [{"value": each.decode(), "partition": n} for n, each in enumerate(VALUES)],
            }
            flow = engine.deploy({"id": f"flow{number}", "tasks": [task]})
            started[point] = engine.start(flow, trace=TRACE), topic
        engine.until(lambda: all((tmp_path / point).exists() for point in points))
        return engine, worker, started

    return start


def finish(engine, started):
    engine.add_replica("successor", ["worker"])
    for execution_id, _ in started.values():
        ended = engine.end(execution_id)
        assert ended.state == "SUCCESS", engine.lines(execution_id)
        assert ended.run("send")["outputs"] == {"messagesCount": 3} and ended.run("send")["deliveries"] > 1


def copies(started):
    """How many times a `read_committed` reader gets each topic's records."""
    counts = {}
    for point, (_, topic) in started.items():
        records = topic.committed()
        counts[point] = len(records) // len(VALUES)
        assert sorted(each.value() for each in records) == sorted(VALUES * counts[point])
        assert all(each.headers() == [("traceparent", TRACE.encode())] for each in records)
    return counts


def test_a_killed_workers_records_are_there_once(stalled, tmp_path):
    engine, worker, started = stalled("starting", "sending", "before", "during", "after", f"after{SABOTAGED}")
    (tmp_path / "die").touch()
    assert worker.wait(60) == -signal.SIGKILL
    finish(engine, started)
    assert copies(started) == {point: 2 if SABOTAGED in point else 1 for point in started}


def test_a_frozen_worker_that_goes_on_after_its_successor_adds_nothing(stalled, tmp_path):
    engine, worker, started = stalled("starting", "sending", "before", "after", f"before{SABOTAGED}")
    worker.send_signal(signal.SIGSTOP)
    finish(engine, started)
    (tmp_path / "open").touch()
    worker.send_signal(signal.SIGCONT)
    engine.until(lambda: all((tmp_path / f"tried-{each}").exists() for each in started if "before" in each))
    worker.terminate()
    assert worker.wait(60) == 0
    assert copies(started) == {point: 2 if SABOTAGED in point else 1 for point in started}
