"""Some simulated worlds also have events, emitted records, keys, migrations, Loops and holds."""

import random
from collections import Counter

from msgspec.json import decode

from streams.engine.records.commands import Migrate, Start
from streams.engine.records.holds import AddHold, RemoveHold
from streams.engine.records.mailboxes import SendEvent
from tests.system.comparison.random_flows import CORE

SHARE = 0.25
TOPIC = "outcomes"
WAIT = {"id": "awaits", "type": "headrace.WaitForEvent", "name": "n", "key": "k", "timeout": "PT20S"}
EMIT = {
    "id": "emits",
    "type": "headrace.Emit",
    "topic": TOPIC,
    "value": "{{ taskrun.id }}/{{ taskrun.attemptsCount }}",
}
_ECHO = {"id": "echo", "type": "test.Echo", "value": "{{ item.value }}"}


class Events:
    """It has a chance of its own, so that a world without it goes as it would anyway."""

    def __init__(self, world):
        self.world = world
        self.chance = random.Random(f"events {world.seed}")
        self.is_used = self.chance.random() < SHARE and not world.controls
        self.has_holds = self.chance.random() < SHARE
        self.sent = set()
        self.keyed = {}  # each start's deduplication key

    def moves(self):
        moves = {self.send: 5, self.migrate: 2, self.start_with_a_key: 1} if self.is_used else {}
        return moves | ({self.hold: 3} if self.has_holds else {})

    def into(self, flow):
        chance = self.chance
        if not self.is_used:
            return flow
        self.world.engine.log.outside[TOPIC] = []
        if chance.random() < 0.5:
            flow = {"id": "flow", "namespace": "test", "tasks": [self._loop()]}
        else:
            tasks = list(flow["tasks"])
            for task in (WAIT, EMIT):
                tasks.insert(chance.randint(0, len(tasks)), task)
            flow = flow | {"tasks": tasks}
        return flow

    def send(self):
        number = self.chance.randrange(8)
        self.sent.add(number)
        event = SendEvent(namespace="test", name="n", event_key="k", event_id=number, body=number)
        self.world.engine.client.send([event])

    def migrate(self):
        self.world.deploy()
        self.world.engine.client.send([Migrate(execution_id=self.chance.choice(self.world.started))])

    def hold(self):
        scope = self.chance.choice([{}, {"namespace": "test"}])
        add = AddHold(reason="seed", drains=self.chance.random() < 0.3, **scope)
        self.world.engine.client.send([self.chance.choice([add, RemoveHold(per_second=2, **scope)])])

    def release(self):
        if self.has_holds:
            self.world.engine.client.send([RemoveHold(), RemoveHold(namespace="test")])

    def start_with_a_key(self):
        name, key = f"keyed{len(self.keyed)}", self.chance.choice("ab")
        self.keyed[name] = key
        start = Start(execution_id=name, namespace="test", flow_id="flow", deduplication_key=key)
        self.world.engine.client.send([start])

    def check(self):
        if not self.is_used:
            return
        world, engine = self.world, self.world.engine
        given = Counter(
            each.event.body for each in engine.messages("execution-command") if getattr(each, "event", None)
        )
        given.subtract(
            each.event.body for each in engine.messages("flow-command") if getattr(each, "event", None)
        )
        kept = Counter(
            decode(row)["event"]["body"] for key, row in engine.table("flow").items() if "/event/" in key
        )
        assert +given + kept == Counter(self.sent), "an event was lost or doubled"
        used = {
            body
            for key, row in self._rows("/awaits")
            if (body := (row.get("outputs") or {}).get("body")) is not None
        }
        assert used == set(+given), "an event reached no task"
        emitted = Counter(record.value for record in engine.log.outside[TOPIC])
        assert max(emitted.values(), default=1) == 1, "a record was emitted twice"
        begun = Counter(key for name, key in self.keyed.items() if name in world.auditor.last)
        assert begun == Counter(set(self.keyed.values())), "a key did not run exactly once"

    def _rows(self, suffix):
        journals = self.world.engine.messages("execution-journal")
        return [
            (key, decode(row))
            for each in journals
            for key, row in each.rows.items()
            if row and key.endswith(suffix)
        ]

    def _loop(self):
        chance = self.chance
        both = {"id": "both", "type": f"{CORE}flow.Parallel", "tasks": [WAIT, _ECHO | {"id": "beside"}]}
        bad = {"id": "bad", "type": f"{CORE}execution.Fail", "condition": "{{ item.index == 1 }}"}
        tasks = [_ECHO, *chance.sample([both, EMIT, bad, _ECHO | {"id": "again"}], chance.randint(0, 4))]
        more = {
            "concurrencyLimit": chance.choice([0, 2]),
            "transmitFailed": False,
            "outputs": [{"id": "v", "type": "STRING", "value": "{{ outputs.echo.value }}"}],
            "breakWhen": "{{ item.value == 'b' }}",
            "finally": [_ECHO | {"id": "tidy"}],
            "timeout": "PT25S",
        }
        loop = {"id": "loop", "type": f"{CORE}flow.Loop", "values": list("abc"), "tasks": tasks}
        return loop | {word: each for word, each in more.items() if chance.random() < 0.35}
