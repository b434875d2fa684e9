import json
from base64 import b64encode
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import duckdb
import httpx
import pytest
from confluent_kafka import Producer

from streams.runtime.kafka.broker import free_port
from tests.support.command import EXAMPLES, await_ready, called, headrace
from tests.support.http_server import answering
from tests.support.processes import HEADRACE, Processes
from tests.support.user_topics import create_topics
from tests.support.waiting import PATIENCE_SECONDS, until

pytestmark = pytest.mark.usefixtures("folder")

DATA = EXAMPLES / "data"
SAYS = {
    "hello.yaml": "say: Hello, world!",
    "scripts.yaml": "output wettest: Bergen",
    "retries.yaml": "SUCCESS   flaky",
    "loop.yaml": "output last: 144",
    "orders/pack.yaml": "Packed sample",
    "orders/report.yaml": "0 parcels",
}
TESTED_ELSEWHERE = {
    "approval.yaml",  # at a terminal
    "orders/dispatch.yaml",
    "checkout/order.yaml",  # in the chaos run
    "data/alert_on_failure.yaml",
    "data/api_to_duckdb.yaml",
    "data/approve_release.yaml",
    "data/fan_out_files.yaml",
    "data/transfers.yaml",
}


def test_every_example_is_valid_and_tested():
    flows = (file for file in EXAMPLES.rglob("*.yaml") if not file.name.endswith(".test.yaml"))
    names = {file.relative_to(EXAMPLES).as_posix() for file in flows}
    assert names == SAYS.keys() | TESTED_ELSEWHERE
    assert called("validate", EXAMPLES).out == f"{len(names)} valid flows, 0 errors, 0 warnings\n"


@pytest.mark.parametrize("name", SAYS)
def test_an_example_runs(name):
    ended = headrace("run", EXAMPLES / name)
    assert (ended.status, ended.err) == (0, "")
    assert SAYS[name] in ended.out
    if name == "scripts.yaml":
        assert "Bergen,21" in Path(ended.out.partition("\nfile: ")[2].strip()).read_text()


def test_subflows_queue_and_a_triggered_flow_finishes():
    ended = headrace("run", EXAMPLES / "orders/dispatch.yaml", "--flows", EXAMPLES / "orders")
    assert (ended.status, ended.err) == (0, "")
    assert ended.out.count("QUEUED    examples.orders.pack") == 2
    assert ended.out.count("Packed") == 4
    assert "report/tell: 4 parcels are on their way" in ended.out


class Dev:
    """`headrace dev --flows examples/data`, on Kafka, as its user sees it."""

    def __init__(self, port, slack, ledger, topic):
        self.server, self.slack, self.ledger, self.topic = f"http://127.0.0.1:{port}", slack, ledger, topic

    def execution(self, *words):
        return called("execution", *words, "--server", self.server)

    def get(self, route, **params):
        return httpx.get(f"{self.server}/api/v1/main/{route}", params=params, timeout=PATIENCE_SECONDS)

    def start(self, flow_id, *words):
        return self.execution("start", f"examples.data.{flow_id}", *words).out.strip()

    def reach(self, execution_id, state):
        def shown():
            found = self.get(f"executions/{execution_id}").json()
            current = found.get("state", {}).get("current")
            if current != state and current in ("SUCCESS", "FAILED"):
                pytest.fail(f"it ended {current}: {self.execution('logs', execution_id).out}")
            return current == state and found

        return until(shown)

    def file(self, execution, output):
        return self.get(f"executions/{execution['id']}/file", path=execution["outputs"][output]).content

    def value(self, key):
        return self.get(f"namespaces/examples.data/kv/{key}").json().get("value")


@pytest.fixture(scope="module")
def dev(broker, tmp_path_factory):
    folder, port, prefix = tmp_path_factory.mktemp("dev"), free_port(), f"t{uuid4().hex[:8]}."
    fine = 200, "ok"
    with (
        answering(fine) as slack,
        answering(fine, (500, "down"), fine) as ledger,
        Processes(folder) as processes,
    ):
        made = Dev(port, slack, ledger, f"{prefix}transfers")
        create_topics(broker.address, [made.topic], 2)
        env = {
            "SECRET_SLACK_WEBHOOK": b64encode(slack.url.encode()).decode(),
            "ENV_TRANSFERS_KAFKA": broker.address,
            "ENV_TRANSFERS_TOPIC": made.topic,
            "ENV_LEDGER_URL": ledger.url,
        }
        where = ["--kafka", broker.address, "--prefix", prefix, "--port", port, "--data-dir", folder]
        await_ready(processes, processes.start(HEADRACE, "dev", "--flows", DATA, *where, env=env), port)
        until(lambda: made.get("flows/search").json()["total"] == 5)
        yield made


def runs_of(execution, task_id):
    return [run for run in execution["taskRunList"] if run["taskId"] == task_id]


def test_an_api_that_fails_twice_is_loaded_into_duckdb(dev, folder):
    busy = 503, "try later"
    with answering(busy, busy, (200, (DATA / "samples/orders.json").read_text())) as api:
        execution = dev.reach(dev.start("api_to_duckdb", "-i", f"url={api.url}"), "SUCCESS")
    assert (len(api.received), execution["outputs"]["best_country"]) == (3, "NO")
    (folder / "orders.duckdb").write_bytes(dev.file(execution, "database"))
    with duckdb.connect(folder / "orders.duckdb") as database:
        assert database.sql("SELECT count(*), sum(amount) FROM orders").fetchall() == [(4, 1327.25)]


def test_files_are_converted_two_at_a_time(dev):
    execution = dev.reach(dev.start("fan_out_files"), "SUCCESS")
    sales = [json.loads(line) for line in dev.file(execution, "sales").splitlines()]
    assert (execution["outputs"]["rows"], len(sales), len({each["shop"] for each in sales})) == (10, 10, 5)
    spans = [
        [datetime.fromisoformat(run["state"][edge]) for edge in ("startDate", "endDate")]
        for run in runs_of(execution, "convert")
    ]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) == 2


def test_only_an_approved_model_goes_live(dev):
    for model, approved in (("good", "true"), ("bad", "false")):
        execution_id = dev.reach(dev.start("approve_release", "-i", f"model={model}"), "PAUSED")["id"]
        ended = dev.execution("resume", execution_id, "-i", f"approved={approved}", "--follow")
        assert (ended.status, dev.value("live_model")) == (0, "good")
    assert "bad was refused: no reason given" in ended.out


def test_a_failure_in_the_namespace_reaches_slack(dev):
    with answering((200, "[{")) as api:
        failed = dev.reach(dev.start("api_to_duckdb", "-i", f"url={api.url}"), "FAILED")
    [message] = until(lambda: dev.slack.received)
    fields = {each["title"]: each["value"] for each in message["attachments"][0]["fields"]}
    assert message["text"] == "examples.data.api_to_duckdb is FAILED"
    assert (fields["Execution"], fields["Failed task"]) == (failed["id"], "load")


def test_each_accounts_transfers_are_booked_in_order_through_an_approval_and_a_retry(dev, broker):
    producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
    for number, (account, amount) in enumerate([("ada", 5000), ("ada", 1), ("bob", 2), ("ada", 3)]):
        producer.produce(dev.topic, json.dumps({"id": number, "amount": amount}), account)
    assert producer.flush(PATIENCE_SECONDS) == 0

    def listed(state):
        return dev.execution("list", "--flow", "transfers", "--state", state, "--json").json

    until(lambda: [len(listed(state)) for state in ("PAUSED", "QUEUED", "SUCCESS")] == [1, 2, 1])
    assert dev.execution("resume", listed("PAUSED")[0]["id"], "-i", "approved=true").status == 0
    until(lambda: len(listed("SUCCESS")) == 4)
    booked = [(each["account"], each["id"]) for each in dev.ledger.received]
    assert booked == [("bob", 2), ("ada", 0), ("ada", 0), ("ada", 1), ("ada", 3)]  # The second was refused.
