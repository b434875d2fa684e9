"""The flows of a simulated world. Neighbouring seeds share them, since making them is half of a small run."""

import random
from functools import lru_cache

from streams.flow.loading.loader import load_flow
from tests.support.scenarios import with_more_tasks, with_worker_tasks
from tests.system.comparison.random_flows import CORE, random_flows

SEEDS_TO_A_CAST = 20
SIZES = (2, 2, 3, 3, 4, 4, 5, 6, 8, 13)  # roughly, in task runs
CI_SEEDS = 400  # each of these has flows of its own

LISTENER = {
    "id": "listener",
    "namespace": "test",
    "tasks": [{"id": "a", "type": f"{CORE}debug.Return"}],
    "triggers": [
        {
            "id": "t",
            "type": f"{CORE}trigger.Flow",
            "states": ["RUNNING"],
            "conditions": [{"type": f"{CORE}condition.ExecutionFlow", "namespace": "test", "flowId": "flow"}],
            "inputs": {"seen": "{{ outputs | length }}"},
        }
    ],
}

POOL_LIMIT, RATE_LIMIT, RATE_MS = 2, 2, 5000
KEY = "{{ labels.key }}"

_loaded = lru_cache(100)(load_flow)


def compiled(source):
    return _loaded(source)


def compiled_revision(revision, _as_of=None):
    return compiled(revision.source)


def cast_of(seed):
    """Children first; the last is `flow`."""
    return _cast(seed if seed < CI_SEEDS else seed - seed % SEEDS_TO_A_CAST)


@lru_cache(1)
def _cast(number):
    chance = random.Random(f"flows {number}")
    flows = random_flows(chance, "flow", racy=True, size=chance.choice(SIZES))
    return with_worker_tasks(chance, with_more_tasks(chance, flows, chance.choice([0, 0, 0.6])))


def controls_of(chance):
    """Most worlds have none."""
    key = KEY + chance.choice(["", "", "{{ kv('absent', errorOnMissing=false) }}"])
    behavior = chance.choice(["QUEUE", "QUEUE", "QUEUE", "CANCEL", "REPLACE", "LATEST"])
    words = {
        "concurrency": {"limit": 1, "key": key, "behavior": behavior},
        "rate": {"limit": RATE_LIMIT, "per": f"PT{RATE_MS // 1000}S"},
        "debounce": {"period": "PT1S", "key": KEY, "maxWait": "PT4S"},
        "pool": chance.choice(["flow", "tasks"]),
        "priority": "{{ labels.rank }}",
    }
    shares = {"concurrency": 0.7, "debounce": 0.15}
    chosen = {word: each for word, each in words.items() if chance.random() < shares.get(word, 0.4)}
    return chosen if chance.random() < 0.35 else {}


def with_controls(chance, flow, controls):
    flow = flow | controls | ({"pool": "shared"} if "pool" in controls else {})
    if controls.get("pool") != "tasks":
        return flow
    del flow["pool"]
    pooled = {"id": "pooled", "type": "test.Echo", "pool": "shared"}
    place = chance.randint(0, len(flow["tasks"]))
    return flow | {"tasks": [*flow["tasks"][:place], pooled, *flow["tasks"][place:]]}
