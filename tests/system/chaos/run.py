"""A chaos run from end to end: brokers, replicas, load, faults, and the verdict."""

import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import product

from tests.support.podman import Podman
from tests.support.postgres import Postgres
from tests.system.chaos import faults, gates, load, orders
from tests.system.chaos.brokers import kafka_cluster
from tests.system.chaos.checker import (
    check,
    every_start_ends,
    history_agrees,
    most_in_pool,
    most_running,
    standstills,
    triggers_fire_once,
)
from tests.system.chaos.effects import AT_ONCE, WORKER_OPTIONS, Effects
from tests.system.chaos.front import serve_front
from tests.system.chaos.link import Link
from tests.system.chaos.site import PLUGINS, Site

ROLES = ("executor",), ("coordinator",), ("worker", "trigger")
SECONDS_A_FAULT = 8  # about what one takes, so that the load lasts as long as the faults do
# In seconds of load, so that at any rate the backlog after a fault presses against both limits.
FLOW_LIMIT, RUNNING_LIMIT = 1, 10
DELIVERIES = 1000  # a job must not fail only because its workers were killed three times running
KEEP_EXECUTIONS = "PT10S"  # so that purges meet the faults too


@dataclass(frozen=True)
class Options:
    executions: int = 20_000
    faults: int = 50
    seed: int = 1
    brokers: int = 3
    partitions: int = 4
    patience: int = 90

    @property
    def rate(self):
        return self.executions / (self.faults * SECONDS_A_FAULT)


class Run:
    def __init__(self, options, directory):
        self.options = options
        self.inflicted = Counter()
        self.breaches = {}
        self._directory = directory
        self._began = time.monotonic()

    def play(self):
        with ExitStack() as stack:
            self._install(stack)
            try:
                self._torment()
                self._let_finish()
            except TimeoutError as error:
                self.breaches["the_engine_recovers"] = [str(error)]
            self._judge()

    def summary(self):
        evidence, terms = self.evidence, self.terms
        firsts = [chain[0] for chain in evidence.chains.values()]
        endings = Counter(chain[-1].new for chain in evidence.chains.values())
        runs = [len(keys) for keys in terms.task_runs.values()]
        shown = evidence.task_runs.values()
        repeated = Counter(each.task for each in shown if each.repeats)
        payments = [each for each in shown if each.task in terms.at_most_once]
        return [
            f"{len(terms.acknowledged):,} acknowledged starts, "
            f"{sum(bool(each.caller) for each in firsts):,} subflows, "
            f"{sum(bool(each.upstream) for each in firsts):,} triggered: {_listed(endings)}",
            f"{self.inflicted.total()} faults: {_listed(self.inflicted)}",
            f"Task code ran {sum(runs):,} times for {len(runs):,} attempts",
            f"{len(terms.effects['insert']):,} rows inserted ({repeated['insert']} tasks delivered again), "
            f"{len(terms.effects['container']):,} containers started ({repeated['script']} delivered again), "
            f"{len(payments):,} at-most-once tasks ({sum(bool(each.error) for each in payments)} failed)",
            f"Most at once: {most_running(evidence)} of {terms.running_limit} in the installation, "
            f"{most_running(evidence, 'limited')} of {terms.flow_limits['limited']} in the limited flow",
            f"{len(evidence.announced):,} tasks followed in a chain, "
            f"{sum(count > 1 for count in evidence.assignments.values()):,} assignments came again",
            f"{sum(each.flow in gates.FLOWS for each in firsts):,} executions met a key, a pool or a rate; "
            f"{most_in_pool(evidence, terms.pools['shared'])} of {gates.POOL_LIMIT} in the pool at once",
            f"{len(terms.orders):,} orders: {_listed(Counter(outcome for _, outcome in terms.outcomes))}",
            f"Longest standstill of a partition: {max(standstills(evidence).values(), default=0):.0f} s",
        ]

    def _install(self, stack):
        options = self.options
        postgres, podman = stack.enter_context(Postgres()), stack.enter_context(Podman())
        self._link = stack.enter_context(Link())
        self._brokers = stack.enter_context(kafka_cluster(self._directory, options.brokers, self._link))
        address = ",".join(broker.address for broker in self._brokers)
        self._report(f"Kafka is at {address}")
        self._site = site = stack.enter_context(Site(address, "chaos.", self._directory, options.partitions))
        self.terms = terms = site.terms
        terms.flow_limits = {"limited": max(2, round(FLOW_LIMIT * options.rate))}
        terms.running_limit = max(8, round(RUNNING_LIMIT * options.rate)) + sum(AT_ONCE.values())
        terms.running_limit += gates.AT_ONCE + len(orders.KINDS)
        terms.listeners = {"upstream": "downstream"}
        terms.standstill_max = options.patience
        self._settings = settings = ["--running-limit", terms.running_limit, "--deliveries", DELIVERIES]
        settings += "--keep-executions", KEEP_EXECUTIONS, *orders.config_options(site, self._directory)
        for roles, letter in product(ROLES, "ab"):
            site.serve(f"{roles[0]}-{letter}", *roles, *settings, *WORKER_OPTIONS, env={"PATH": podman.path})
        copies = min(3, options.brokers)
        self._orders = stack.enter_context(orders.serve_orders(site, options.seed, replication_factor=copies))
        self._front = stack.enter_context(serve_front(site, settings, postgres.new_database()))
        self._effects = Effects(site, postgres.new_database(), podman)
        site.wait("the replicas to start", lambda: site.is_ready)
        self._gates = gates.Gates(site)
        flows = load.flows(terms.flow_limits["limited"]) | gates.FLOWS
        site.deploy(flows | self._effects.flows() | self._orders.flows())
        self._report(f"{len(site.replicas)} replicas are ready; starting {options.rate:.0f} a second")

    def _torment(self):
        options, site = self.options, self._site
        names = [[each.name for each in group] for group in (site.replicas, self._brokers)]
        starts = load.Load(site, self._front, options.rate, random.Random(f"load {options.seed}"), self._link)
        site.chores += (offers := (starts.offer, self._effects.offer, self._gates.offer, self._orders.offer))
        try:
            faults.await_work(site)
            for together in faults.plan(options.faults, *names, random.Random(f"faults {options.seed}")):
                faults.inflict(together, site, self._brokers, self._link, self._report)
                self.inflicted.update(fault.kind for fault in together)
            site.pass_time(max(0, options.executions - starts.sent) / options.rate)
            starts.offer()
        finally:
            site.chores = [each for each in site.chores if each not in offers] + [self._orders.go_on]
            starts.send_kills()
        self._report(f"The load has stopped after {starts.sent:,} starts")

    def _let_finish(self):
        """Waits for as long as executions keep ending, and then for history to catch up."""
        site, patience = self._site, self.options.patience
        while self._is_sending or self._is_owed(every_start_ends, triggers_fire_once):
            site.pass_time(1)
            if time.time() > max(site.watcher.last_endings.values()) + patience:
                raise TimeoutError(f"Nothing has ended for {patience} s")
        self._report("Every execution has ended")

        def has_caught_up():
            self.terms.history = self._front.history()
            return not self._is_owed(history_agrees) or site.pass_time(2)

        with suppress(TimeoutError):  # the verdict then names what it lacks
            site.wait("history", has_caught_up, patience)
        with suppress(TimeoutError):
            site.await_rest()
            self._orders.await_rest()

    @property
    def _is_sending(self):
        return self._site.is_sending or self._front.pending or not self._orders.are_done

    def _is_owed(self, *demands):
        return any(any(demand(self._site.seen, self.terms)) for demand in demands)

    def _judge(self):
        site = self._site
        site.stop()
        self.evidence = site.read_evidence()
        self.terms.task_runs, self.terms.effects = site.read_ledger(), self._effects.read_ledgers()
        self._orders.read_ledgers()
        self.breaches |= check(self.evidence, self.terms)
        self._report("The topics have been checked")
        replay = site.headrace("replay", "--verify", *self._settings, *PLUGINS)
        self._report(f"Replay: {replay.stdout[-2000:].strip()}")
        others = {
            "replicas_outlive_faults": site.crashes,
            "the_api_takes_starts": self._front.refusals,
            "replay_gives_the_same": [f"its status is {replay.returncode}"] if replay.returncode else [],
        }
        self.breaches |= {demand: found for demand, found in others.items() if found}

    def _report(self, text):
        print(f"{time.monotonic() - self._began:5.0f} s  {text}", flush=True)


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
