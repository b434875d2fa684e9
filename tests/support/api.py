"""The API on a loopback port of this process, in front of a whole engine; and a caller for any such port."""

import json
from contextlib import ExitStack, closing, contextmanager
from threading import Event, Thread
from uuid import uuid4

import httpx

from streams.api.app import Api
from streams.api.auth.access import Access
from streams.api.server import serve_http
from streams.engine.effects import Settings
from streams.history import History
from streams.indexer.writer import LocalIndexer
from streams.installation import Installation
from streams.ops.status.reporter import Reporter
from streams.runtime.kafka.broker import free_port
from streams.runtime.memory import MemoryLog
from streams.runtime.topics import shipped_topics
from streams.server.local import LocalEngine
from streams.storage import Keyring, Secrets
from streams.triggers.agent import AllPartitions, Triggers
from tests.support.engine import KEY, Execution, services_in, source_of
from tests.support.waiting import PATIENCE_SECONDS, until

YAML = {"Content-Type": "application/x-yaml"}


@contextmanager
def in_thread(work):
    """`work` runs until the event that it is given is set."""
    stop = Event()
    thread = Thread(target=work, args=[stop])
    thread.start()
    try:
        yield stop
    finally:
        stop.set()
        thread.join()


def is_ready(url):
    try:
        return httpx.get(f"{url}/health/ready", trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def serving(api, loops=()):
    port = free_port()
    with in_thread(
        lambda stop: serve_http("127.0.0.1", port, stop, ready=lambda: True, loops=loops, api=api)
    ):
        until(lambda: is_ready(f"http://127.0.0.1:{port}"))
        yield f"http://127.0.0.1:{port}"


class MemoryServer(ExitStack):
    def __init__(self, directory, environ=None, secrets=None, retain=False, **settings):
        super().__init__()
        self.directory = directory
        log = MemoryLog(shipped_topics(), 2, tails={"execution-command": 10_000}, retain=retain)
        settings = Settings(cipher=Keyring([KEY]), lease=None, **settings)
        (directory / "secrets").mkdir(exist_ok=True)
        secrets = secrets or Secrets(environ or {}, directory / "secrets")
        self.installation = Installation(log, settings, services_in(directory)._replace(secrets=secrets))
        self.history = self.enter_context(closing(History(f"sqlite:///{directory}/history.db")))
        self.installation.history = lambda: self.history
        self.engine = self.enter_context(closing(LocalEngine(self.installation, log)))
        self.indexer = indexer = LocalIndexer(self.installation.log, self.history)
        self.enter_context(in_thread(indexer.run))
        self.enter_context(in_thread(self.engine.run))
        until(lambda: indexer.ready)
        roles = ("executor", "coordinator", "worker", "indexer", "api")
        self.triggers = Triggers(self.installation, AllPartitions(self.installation))  # A test may run it.
        known = self.installation, "memory", roles, self.engine.loops, lambda: self.engine.ready
        reporter = Reporter(*known, trigger_lags=self.triggers.lags)
        self.enter_context(in_thread(reporter.run))
        self.url = self.add_api()

    def set_secret(self, tenant, key, value):
        (folder := self.directory / "secrets" / tenant).mkdir(exist_ok=True)
        (folder / key).write_text(value)

    def add_api(self, access=None, history=None):
        api = Api(self.installation, history or self.history, access or Access())
        return self.enter_context(serving(api, self.engine.loops))

    def add_api_without_history(self):
        (self.directory / "not-a-folder").touch()
        return self.add_api(
            history=self.enter_context(closing(History(f"sqlite:///{self.directory}/not-a-folder/db")))
        )


def parts(inputs):
    """A tuple is an upload, with its name and content."""
    return [
        (
            name,
            value
            if isinstance(value, tuple)
            else (None, value if isinstance(value, str) else json.dumps(value)),
        )
        for name, value in (inputs or {}).items()
    ]


class Caller(httpx.Client):
    """In a tenant of its own, unless given one."""

    def __init__(self, url, tenant=None, **options):
        self.url, self.tenant = url, tenant or f"t{uuid4().hex[:8]}"
        # Plain HTTP needs no certificates, and loading them is slow.
        options = {"timeout": PATIENCE_SECONDS, "trust_env": False, "verify": False, **options}
        super().__init__(base_url=f"{url}/api/v1/{self.tenant}", **options)

    def ok(self, route, status=200, **options):
        """The body of the answer to "METHOD PATH", which must have that status."""
        response = self.request(*route.split(" ", 1), **options)
        assert response.status_code == status, f"{route}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def refused(self, route, status, **options):
        """The message of the refusal."""
        return self.ok(route, status, **options)["message"]

    def deploy(self, *texts):
        source = "---\n".join(map(source_of, texts))
        return self.ok("POST /flows/bulk?delete=false", content=source, headers=YAML)

    def start(self, flow_id="flow", inputs=None, namespace="test", headers=None, **query):
        route = f"POST /executions/{namespace}/{flow_id}"
        return Execution(self.ok(route, params=query, files=parts(inputs), headers=headers))

    def run(self, *texts, inputs=None, **query):
        """Deploys the flows, and runs the last to its end."""
        flow = self.deploy(*texts)[-1]
        return self.start(flow["id"], inputs, flow["namespace"], wait=True, **query)

    def execution(self, execution_id):
        return Execution(self.ok(f"GET /executions/{execution_id}"))

    def events(self, path):
        with self.stream("GET", path) as response:
            assert response.headers["content-type"].startswith("text/event-stream"), response.read()
            for line in response.iter_lines():
                name, _, value = line.partition(": ")
                if name == "id":
                    kind = value
                elif name == "data":
                    yield kind, json.loads(value)

    def follow_until(self, execution_id, holds):
        with closing(self.events(f"/executions/{execution_id}/follow")) as events:
            for kind, execution in events:
                if kind != "start" and holds(kind, Execution(execution)):
                    return Execution(execution)
        raise AssertionError(f"it ended as {execution}")

    def end(self, execution_id):
        return self.follow_until(execution_id, lambda kind, _: kind == "end")

    def reach(self, execution_id, state, task=None):
        return self.follow_until(
            execution_id, lambda _, it: (task, state) in it.runs if task else it.state == state
        )

    def search(self, query="", total=None):
        """With a `total`, waits for history to have that many."""
        page = until(
            lambda: (found := self.ok(f"GET /executions/search?{query}"))["total"] >= (total or 0) and found
        )
        assert total in (None, page["total"])
        return [Execution(each) for each in page["results"]]
