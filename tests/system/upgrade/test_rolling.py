"""From a release to the current code, one replica at a time, as docs/guides/operations.md says."""

import json
import random

import pytest

from streams.engine.levels import LEVEL
from streams.runtime.kafka.log import KafkaLog
from tests.support.waiting import read_all
from tests.system.chaos import load
from tests.system.chaos.checker import check, every_start_ends, history_agrees, triggers_fire_once
from tests.system.upgrade.belongings import Belongings
from tests.system.upgrade.site import CURRENT, UpgradedSite
from tests.system.upgrade.waits import Waits

PARTITIONS = 4
RATE = 5  # starts a second
LIMIT = 2
ENDINGS = 8  # that each mix of replicas must bring about

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("tables", ["kept", "lost"])
def test_a_roll_under_load_loses_and_repeats_nothing(release, cluster, postgres, tmp_path, tables):
    history = postgres.new_database()
    with UpgradedSite(
        cluster.address, cluster.prefix, tmp_path, history, release.headrace, PARTITIONS
    ) as site:
        for name in "ab":
            site.add(name)
        site.await_ready()
        site.deploy(load.flows(LIMIT))
        site.terms.flow_limits = {"limited": LIMIT, "queued": 1}
        site.terms.listeners = {"upstream": "downstream", "right": "in_a_window"}
        waits, belongings = Waits(site), Belongings(site, postgres.new_database())
        belongings.make(site)
        waits.enter(site)
        waits.freeze(site)

        starts = load.Load(site, site, RATE, random.Random(1))
        site.chores.append(starts.offer)
        site.program = CURRENT
        site.headrace("topics", "apply")
        site.migrate_history()
        await_progress(site)
        waits.assert_untouched(site)
        log = KafkaLog(cluster)
        for replica in list(site.replicas):
            assert recorded_levels(log) == []  # a replica of the release could not read one
            site.remove(replica)
            if tables == "lost":
                replica.wipe()
            site.add(replica.name)
            site.await_ready()
            await_progress(site)
        site.wait("the feature level to rise", lambda: set(recorded_levels(log)) == {LEVEL})
        await_progress(site)
        site.chores.remove(starts.offer)
        starts.send_kills()

        waits.leave(site, release)
        belongings.check(site)
        site.wait("every execution to end", lambda: not is_owed(site, every_start_ends, triggers_fire_once))
        site.wait("history to agree", lambda: agrees_with_history(site))
        site.await_free_slots()
        evidence = site.read_evidence()
        evidence.starts[site.executions_of("in_a_window")[0]].pop()  # it goes round once more, for its stamp
        assert check(evidence, site.terms) == {}
        belongings.restart_the_failure(site)
        site.stop()
        assert site.crashes == []
        site.verify_replay()


def recorded_levels(log):
    entries = (json.loads(record.value) for record in read_all(log, "catalog"))
    return [each["level"] for each in entries if each["type"] == "Configuration"]


def await_progress(site):
    def endings():
        return sum(map(site.seen.is_over, site.seen.chains))

    wanted = endings() + ENDINGS
    site.wait("the load to make progress", lambda: endings() >= wanted)


def is_owed(site, *demands):
    return site.is_sending or any(any(demand(site.seen, site.terms)) for demand in demands)


def agrees_with_history(site):
    site.terms.history = site.states_in_history()
    return not is_owed(site, history_agrees)
