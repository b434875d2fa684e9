import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from streams.pebble import TemplateError
from streams.storage import Keyring, namespace_file_uri
from streams.tasks import Cancelled, host, http_call, jq
from tests.tasks.worker import SECRETS


@pytest.fixture
def context(worker):
    return worker.context()


def test_every_secret_that_is_handed_out_is_noted(context):
    context.render(
        ["{{ secret('token') | length }}", "{{ secret('DB', subkey='password') }}", "{{ secret('PEM') }}"]
    )
    assert context.secrets_used == {*SECRETS.values(), "s3cr3t", "first line of it", "last line of it"}
    with pytest.raises(TemplateError, match="SECRET_NONE"):
        context.render("{{ secret('none') }}")


def test_kv_inherits_unless_a_namespace_is_named(worker, context):
    worker.key_values.set("main", "acme", "k", {"a": 1})
    assert context.render("{{ kv('k').a }}|{{ kv('k', 'acme.data', false) }}") == "1|"
    with pytest.raises(TemplateError, match="not a key"):
        context.render("{{ kv('a b') }}")


def test_files_are_named_by_uri_or_by_namespace_path(worker, context):
    uri = worker.store("é", namespace_file_uri("acme.data", "d/a.txt"))
    worker.store("theirs", namespace_file_uri("other", "b.txt"))
    for path in (uri, "d/a.txt", "nsfile:///d/a.txt"):
        assert context.render("{{ read(p) }} {{ fileSize(p) }} {{ fileURI(p) }}", {"p": path}) == f"é 2 {uri}"
    assert (
        context.render("{{ read('nsfile://other/b.txt') }} {{ read('b.txt', 'other') }}") == "theirs theirs"
    )
    assert context.render("{{ fileExists('b.txt') }}") == "false"


def test_what_cannot_be_read(worker, context, tmp_path):
    (tmp_path / "local").write_text("x")
    large = worker.store(b"x" * (host.MAX_READ_BYTES + 1))
    for path, error in [
        ("none", "no file"),
        ("../x", "refused"),
        (f"file://{tmp_path}/local", "cannot read"),
        (large, "16 MiB"),
    ]:
        with pytest.raises(TemplateError, match=error):
            context.host.read(path, None, None)


def test_encrypt_and_decrypt(context):
    key = Keyring.generate_key()
    sealed = context.host.encrypt(key, "é")
    assert sealed != context.host.encrypt(key, "é")
    assert context.host.decrypt(key, sealed) == "é"
    for bad_key, text in [(Keyring.generate_key(), sealed), (key, "AAAA"), ("short", sealed)]:
        with pytest.raises(TemplateError, match="key"):
            context.host.decrypt(bad_key, text)


def test_jq_sees_no_environment_and_reuses_its_process(context):
    assert context.host.jq(".[] | . * 2", "[1, 2.5]") == [2, 5]
    children = [child.process.pid for child in jq._idle]
    assert context.host.jq("env, $ENV, (. | debug | length)", json.dumps("é\n" * 100_000)) == [
        {},
        {},
        200_000,
    ]
    for program in (".[", 'error("no")'):
        with pytest.raises(TemplateError, match="jq program failed"):
            context.host.jq(program, "1")
    assert [child.process.pid for child in jq._idle] == children


def test_jq_serves_many_threads(context):
    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(lambda n: context.host.jq(". + 1", str(n)), range(60))) == [
            [n + 1] for n in range(60)
        ]


ENDLESS = "until(false; .)"


def test_jq_has_limits_and_recovers(context, monkeypatch):
    with pytest.raises(TemplateError, match="16 MiB"):
        context.host.jq('repeat("x" * 100000)', "1")
    monkeypatch.setattr(jq, "TIMEOUT_SECONDS", 0.3)
    with pytest.raises(TemplateError, match="ran past the limit"):
        context.host.jq(ENDLESS, "1")
    monkeypatch.undo()
    assert context.host.jq(".", "1") == [1]


def test_jq_is_cancelled(context):
    threading.Timer(0.2, context.cancel).start()
    with pytest.raises(Cancelled):
        context.host.jq(ENDLESS, "1")


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        seen = {"method": self.command, "path": self.path, "body": body, "headers": dict(self.headers)}
        action, _, argument = self.path[1:].partition("/")
        content = b"x" * int(argument) if action == "text" else json.dumps(seen).encode()
        self.send_response(int({"status": argument, "redirect": 302}.get(action, 200)))
        self.send_header("Location", argument)
        self.send_header("Content-Length", len(content) + (action == "short"))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def start():
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Mirror))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def call(context, uri, method="GET", query=None, body=None, headers=None, options=None):
    return context.host.http(
        uri, method, query, body, "application/json", headers, options, "application/json"
    )


def test_http_sends_and_parses(context, serve):
    url = serve()
    auth = {"auth": {"type": "BEARER", "token": "t"}}
    seen = call(
        context, f"{url}/?a=1", "post", {"q": "x&y", "n": [1, 2]}, {"k": 1}, {"X-A": ["1", "2"]}, auth
    )
    assert (seen["method"], seen["path"], seen["body"]) == ("POST", "/?a=1&q=x%26y&n=1&n=2", '{"k":1}')
    assert (seen["headers"]["X-A"], seen["headers"]["Authorization"]) == ("1, 2", "Bearer t")
    assert context.render("{{ http(url) }}", {"url": f"{url}/text/3"}) == "xxx"
    assert call(context, f"{url}/status/404", options={"allowFailed": True})["path"] == "/status/404"


def test_http_keeps_headers_from_another_server(context, serve):
    here, there = serve(), serve()
    assert "X-Key" in call(context, f"{here}/redirect/{here}/", headers={"X-Key": "k"})["headers"]
    assert "X-Key" not in call(context, f"{here}/redirect/{there}/", headers={"X-Key": "k"})["headers"]


def test_http_failures_name_their_cause(context, serve, monkeypatch, tmp_path):
    url = serve()
    monkeypatch.setattr(http_call, "MAX_RESPONSE_BYTES", 1000)
    for uri, more, error in [
        (f"{url}/status/503", {}, "status 503"),
        (f"{url}/text/1001", {}, "over the limit"),
        (f"{url}/short", {}, "without sending complete message"),
        (f"file://{tmp_path}", {}, "needs a URL"),
        (url, {"headers": {"A": "x\r\nB: y"}}, "header"),
        (url, {"options": {"proxi": 1}}, "proxi"),
    ]:
        with pytest.raises(TemplateError, match=error):
            call(context, uri, **more)
