"""An installation that a release sets up, and that the current code takes over."""

import json
import signal
from contextlib import closing
from functools import partial
from itertools import count

import httpx
import yaml

from streams.runtime.kafka.broker import free_port
from streams.runtime.kafka.cluster import Cluster
from streams.runtime.kafka.log import KafkaLog
from tests.support.engine import KEY
from tests.support.processes import HEADRACE
from tests.support.waiting import PATIENCE_SECONDS, until
from tests.system.chaos.site import PLUGINS, Site
from tests.system.upgrade.releases import succeed

CURRENT = (HEADRACE,)
ROLES = "executor", "coordinator", "worker", "trigger", "indexer", "api"
SETTINGS = f"--encryption-key {KEY} --keep-executions PT1S --deliveries 1000".split()
WAIT = "--plugins", "tests.system.upgrade.plugins"
UNPOOLED = httpx.Limits(max_keepalive_connections=0)  # a server may close an idle one just as it is used
SECRET = "from the secrets folder"


class UpgradedSite(Site):
    """`program` is the `headrace` that its operator has installed just now."""

    def __init__(self, address, prefix, directory, history, program, partitions):
        super().__init__(address, prefix, directory, partitions)
        self.directory, self.history, self.program = directory, history, program
        self.cluster = Cluster(address, prefix)
        self._secrets = directory / "secrets"
        self._secrets.mkdir(exist_ok=True)
        (self._secrets / "token").write_text(SECRET)
        self._ports, self._tables = {}, {}

    def __enter__(self):
        super().__enter__()
        self.log = self._closing.enter_context(closing(KafkaLog(self.cluster)))
        self._http = self._closing.enter_context(
            httpx.Client(timeout=PATIENCE_SECONDS, limits=UNPOOLED, trust_env=False)
        )
        return self

    def headrace(self, *words):
        return succeed(*self.program, *words, *self.kafka_options)

    def migrate_history(self):
        succeed(*self.program, "history", "migrate", "--history", self.history)

    def verify_replay(self):
        self.headrace(
            "replay", "--verify", *SETTINGS, *PLUGINS, *WAIT, "--storage", self.directory / "storage"
        )

    def add(self, name, *roles):
        """Starts a replica, by default of every role. One with an earlier one's name gets its disk."""
        self._ports[name] = port = free_port()
        words = *(roles or ROLES), *SETTINGS, *WAIT, "--port", port, "--drain", "PT0.1S"
        places = "--history", self.history, "--secrets-dir", self._secrets
        self.serve(name, *words, *places, program=self.program, answers=partial(self._answers, port))

    def await_ready(self):
        # Beside the chaos run on two cores, a restore under load can take minutes.
        self.wait("the replicas to start", lambda: self.crashes or self.is_ready, seconds=360)
        assert not self.crashes, self.crashes[0]

    def remove(self, replica):
        process = replica.end(signal.SIGTERM)
        self.wait(f"{replica.name} to stop", lambda: process.poll() is not None)
        if process.returncode:
            replica.note_crash(process, "was asked to stop")
        assert not self.crashes, self.crashes[0]
        self.replicas.remove(replica)

    def call(self, route, **options):
        """The first replica's answer to a route such as `GET /flows/test`, as JSON if it is that."""
        method, path = route.split()
        url = f"http://127.0.0.1:{self._ports[self.replicas[0].name]}/api/v1/main{path}"
        answer = self._http.request(method, url, **options)
        assert answer.is_success, f"{route}: {answer.status_code} {answer.text}"
        return answer.json() if "json" in answer.headers.get("Content-Type", "") else answer.text

    def deploy_all(self, text):
        """`text` is a YAML map of flows by id."""
        self.deploy({name: yaml.safe_dump(flow) for name, flow in yaml.safe_load(text).items()})

    def executions_of(self, flow):
        """Oldest first."""
        begun = [(chain[0].time, name) for name, chain in self.seen.chains.items() if chain[0].flow == flow]
        return [name for _, name in sorted(begun)]

    def task_runs(self, execution):
        return self.call(f"GET /executions/{execution}")["taskRunList"]

    def await_history(self, execution, state):
        """Returns once the executor has purged the execution, so that every answer comes from history."""
        search = f"GET /executions/search?filters[id][EQUALS]={execution}&state={state}&taskRuns=false"
        self.wait(f"history to have {execution}", lambda: self.call(search)["total"])
        self.wait(f"the purge of {execution}", lambda: self.rows("executor")[execution]["type"] == "Marker")

    def states_in_history(self):
        states = {}
        for page in count(1):
            found = self.call(f"GET /executions/search?taskRuns=false&sort=id:asc&size=1000&page={page}")
            states |= {each["id"]: each["state"]["current"] for each in found["results"]}
            if len(found["results"]) < 1000:
                break
        return states

    def is_indexed(self):
        return not any(
            agent["lag"] for agent in self.call("GET /cluster")["agents"] if agent["name"] == "indexer"
        )

    def await_free_slots(self):
        def is_taken(row):
            return row["type"] == "Claim" or (row["type"] == "Slots" and row.get("held"))

        self.wait("every slot to be freed", lambda: not any(map(is_taken, self.rows("flow").values())))

    def rows(self, agent):
        """An agent's table, as its changelog has it."""
        if agent not in self._tables:
            topic = f"{agent}-changelog"
            reader = self.log.reader(topic, dict.fromkeys(range(self.partitions)))
            self._tables[agent] = self._closing.enter_context(closing(reader)), {}
        reader, rows = self._tables[agent]
        ends = self.log.ends(f"{agent}-changelog", range(self.partitions))
        until(
            lambda: all(reader.positions[partition] >= end for partition, end in ends.items()),
            lambda: rows.update(
                (each.key.decode(), json.loads(each.value or "null")) for each in reader.poll(0.05)
            ),
        )
        return {key: row for key, row in rows.items() if row}

    def _answers(self, port):
        try:
            return self._http.get(f"http://127.0.0.1:{port}/health/ready").is_success
        except httpx.TransportError:
            return False
