"""The public module, through the example that users are given."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from streams.engine.records.events import StateChange
from streams.events import make_app
from streams.runtime.errors import SetupError
from streams.runtime.log import Record
from tests.history.kafka import Transactions, group_lag
from tests.support.engine import MemoryEngine
from tests.support.waiting import read_all, until

TOPIC = "execution-state-change"


@pytest.fixture
def chat():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts = []
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_the_example_alerts_once_for_each_committed_failure(log, chat, processes, tmp_path):
    with MemoryEngine(tmp_path) as engine:
        first, aborted, last = (engine.run("tasks: [{id: one, type: Fail}]")["id"] for _ in range(3))
        succeeded = engine.run("tasks: [{id: one, type: Log, message: hello}]")["id"]
        changes = engine.messages(TOPIC, StateChange)
    log.write([Record(TOPIC, number, None, value, []) for number in (0, 1) for value in (b"?", None)])
    transactions = Transactions(log)
    for name in (first, aborted, succeeded, last):
        end = transactions.abort if name == aborted else transactions.commit
        end(change for change in changes if change.key == name)
    # A last record with no marker after it, so that a group that has read everything has no lag.
    read_all(log, TOPIC)  # which waits for the markers
    log.write([Record(TOPIC, number, None, b"?", []) for number in (0, 1)])

    environment = {
        "HEADRACE_KAFKA": log.cluster.address,
        "HEADRACE_PREFIX": log.cluster.prefix,
        "ALERT_URL": f"http://127.0.0.1:{chat.server_port}/",
    }
    command = ["examples/agents/alert_on_failure.py", "--datadir", tmp_path / "faust", "worker"]
    agent = processes.start(sys.executable, *command, env=environment)
    until(lambda: agent.poll() is not None or group_lag(log, "alert-on-failure", TOPIC) == 0)
    assert sorted(chat.texts) == sorted(f"test.flow failed: execution {name}" for name in (first, last))
    agent.terminate()
    assert agent.wait() == 0


def test_an_app_without_a_broker_says_what_to_set(monkeypatch):
    monkeypatch.delenv("HEADRACE_KAFKA", raising=False)
    with pytest.raises(SetupError, match="HEADRACE_KAFKA"):
        make_app("mine")
