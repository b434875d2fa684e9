"""The HTTP trigger against a server on loopback, and a user's way through `dev` with it."""

from http.server import BaseHTTPRequestHandler

import pytest

from streams.runtime.kafka.broker import free_port
from tests.support.command import await_ready, called, save
from tests.support.http_server import answering, serving
from tests.support.processes import HEADRACE
from tests.support.waiting import until
from tests.support.watching import flow_with


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.answer
        self.server.asked.append((self.path, self.headers["X-Token"]))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def shop():
    with serving(Handler) as server:
        server.url, server.answer, server.asked = f"{server.url}/price", (500, b""), []
        yield server


def watching(uri, **more):
    return flow_with({"type": "io.kestra.plugin.core.http.Trigger", "uri": uri, "interval": "PT0.1S", **more})


def test_by_default_it_fires_at_every_poll_that_gets_no_error_status(engine, shop):
    engine.add_triggers()
    engine.deploy(watching(shop.url, params={"item": "a b"}, headers={"X-Token": "{{ secret('TOKEN') }}"}))
    engine.let_poll()
    assert (engine.ids("flow"), engine.cursor().error) == ([], None)
    shop.answer = 200, b"open"
    first, second = engine.fired(2)[:2]
    assert (first["code"], first["body"], second["body"]) == (200, "open", "open")
    assert first["uri"].startswith(shop.url)
    assert shop.asked[0][0] in ("/price?item=a+b", "/price?item=a%20b")
    assert shop.asked[0][1] == "hunter2-hunter2"


def test_a_poll_has_no_idempotency_key_with_which_a_server_would_repeat_its_first_answer(engine):
    with answering((200, "open")) as server:
        engine.add_triggers()
        engine.deploy(watching(server.url, method="POST"))
        engine.fired(2)
    assert set(server.keys) == {None}


def test_a_condition_on_the_response_and_stop_after(engine, shop):
    shop.answer = 200, b"<html>"
    engine.add_triggers()
    condition = "{{ response.statusCode == 200 and json(response.body).price <= 110 }}"
    engine.deploy(watching(shop.url, responseCondition=condition, stopAfter=["SUCCESS"]))
    assert "`responseCondition`" in engine.error()
    shop.answer = 200, b'{"price": 120}'
    engine.until(lambda: engine.cursor().error is None)
    shop.answer = 200, b'{"price": 99}'
    engine.until(lambda: engine.cursor().disabled)
    assert [each["body"] for each in engine.fired(1)] == ['{"price": 99}']


def test_a_user_of_dev_sees_the_error_mends_the_flow_and_steers_the_trigger(tmp_path, processes, shop):
    port, file = free_port(), save(tmp_path / "flow.yaml", watching(shop.url.replace("http:", "htp:")))
    dev = processes.start(HEADRACE, "dev", "--memory", "--port", port, "--data-dir", tmp_path / "data")
    await_ready(processes, dev, port)

    def headrace(*words):
        return called(*words, "--server", f"127.0.0.1:{port}")

    assert headrace("flow", "deploy", file).status == 0
    until(lambda: " failing: " in headrace("trigger", "list").out)
    assert "starts with http://" in headrace("trigger", "list", "--json").json[0]["triggerContext"]["error"]

    shop.answer = 200, b"open"
    headrace("flow", "deploy", save(file, watching(shop.url) | {"tasks": [{"id": "wait", "type": "Pause"}]}))
    until(lambda: "locked by" in headrace("trigger", "list").out)
    assert headrace("trigger", "disable", "test.flow", "watch").out == "Disabled watch of test.flow\n"
    assert headrace("trigger", "unlock", "test", "flow", "watch").status == 0
    assert headrace("trigger", "list").out.split()[-1] == "disabled"
    assert "no trigger wacht" in headrace("trigger", "enable", "test.flow", "wacht").refusal()
    assert len(shop.asked) == 1
    headrace("trigger", "enable", "test.flow", "watch")
    until(lambda: len(shop.asked) == 2)
    dev.terminate()
    assert dev.wait(60) == 0
