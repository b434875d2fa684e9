"""An engine in memory with the trigger role beside it, and a trigger type whose source a test controls."""

import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from streams.engine.records.cursors import ReadCursor
from streams.tasks import TaskError
from streams.tasks.triggers import TriggerContext, trigger
from streams.triggers.agent import AllPartitions, Triggers
from tests.support.engine import MemoryEngine
from tests.tasks.topics import Topic

LISTS = defaultdict(list)
POLLS = Counter()


@trigger("test.NewItems")
def new_items(context: TriggerContext, *, source: str, token: str = "") -> None:
    """An execution for each item of a list. Some items make it misbehave."""
    POLLS[source] += 1
    while "hang" in LISTS[source]:
        time.sleep(0.01)
    items = LISTS[source][context.cursor or 0 :]
    if "refuse" in items:
        raise TaskError(f"the token {token} was refused")
    if "crash" in items:
        raise SystemExit(3)
    context.commit([{"item": item} for item in items], (context.cursor or 0) + len(items))


def flow_with(trigger, flow_id="flow", tasks=None, **more):
    return {
        "id": flow_id,
        "tasks": tasks or [{"id": "note", "type": "Log", "message": "fired"}],
        "triggers": [{"id": "watch", **trigger}],
        **more,
    }


class WatchingEngine(MemoryEngine):
    def add_triggers(self):
        """Another replica of the role, which believes that it is alone. Returns it, with a `stop`."""
        role, stopping = Triggers(self.installation, AllPartitions(self.installation)), Event()
        running = self._closing.enter_context(ThreadPoolExecutor(1)).submit(role.run, stopping)

        def stop():
            stopping.set()
            running.result()

        self._closing.callback(stop)
        role.stop = stop
        return role

    def step(self):
        if not self.turn():
            time.sleep(0.005)

    def cursor(self, flow_id="flow"):
        return self.do(ReadCursor, namespace="test", flow_id=flow_id, trigger_id="watch").cursor

    def error(self, flow_id="flow"):
        def shown():
            time.sleep(0.01)
            return self.installation.vault(self.tenant).reveal(self.cursor(flow_id).error)

        return self.until(shown)

    def fired(self, count, flow_id="flow"):
        """What every execution saw as `trigger`, once there are that many."""
        self.until(lambda: len(self.ids(flow_id)) >= count)
        return [self.get(each)["trigger"]["variables"] for each in self.ids(flow_id)]

    def let_poll(self, flow_id="flow", times=3):
        version = self.cursor(flow_id).version
        self.until(lambda: time.sleep(0.01) or self.cursor(flow_id).version >= version + times)
        self.settle()


@pytest.fixture
def engine(tmp_path):
    with WatchingEngine(
        tmp_path, environ={"SECRET_TOKEN": "aHVudGVyMi1odW50ZXIy"}
    ) as made:  # hunter2-hunter2
        yield made


@pytest.fixture
def topic(broker, monkeypatch):
    """A topic that is yet to be created, for a Kafka trigger that notices changes quickly."""
    for name in (
        "triggers.kafka.reader.DISCOVER_SECONDS",
        "triggers.runner.REALTIME_RETRY_SECONDS",
        "triggers.runner.SURVEY_SECONDS",
    ):
        monkeypatch.setattr(f"streams.{name}", 0.5)
    for name in ("triggers.runner.RECHECK_SECONDS", "triggers.kafka.call.LISTEN_SECONDS"):
        monkeypatch.setattr(f"streams.{name}", 0.2)
    return Topic(broker.address)
