"""`http.Request`, `http.Download` and a template's `http()`, against servers on loopback."""

import gzip
import json
import socket
import ssl
import subprocess
import tracemalloc
from contextlib import suppress
from email import message_from_string
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from streams.flow.unquoted import unquoted
from streams.pebble import TemplateError
from streams.proxies import proxy_for
from streams.tasks.http import call, sending
from tests.support.programs import program
from tests.support.waiting import until
from tests.support.worker import TASK_FOLDER

REQUEST, DOWNLOAD = "core.http.Request", "core.http.Download"


class Mirror(BaseHTTPRequestHandler):
    """Answers with what it was sent. The query sets `status`, a body as `hex` or `megabytes`, and headers."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode("latin-1")
        seen = {"method": self.command, "path": self.path, "body": body, "headers": dict(self.headers)}
        asked = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        chunks = [bytes.fromhex(asked["hex"]) if "hex" in asked else json.dumps(seen).encode()]
        if "megabytes" in asked:
            chunks = [b"x" * 2**20] * int(asked["megabytes"])
        if "challenge" in asked and "Authorization" not in self.headers:
            asked |= {"status": 401, "WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'}
        if "once" in asked and self.path in self.server.__dict__.setdefault("paths", []):
            asked = {}
        self.server.__dict__.setdefault("paths", []).append(self.path)
        self.send_response(int(asked.get("status", 200)))
        for name, value in {"Content-Length": sum(map(len, chunks)), **asked}.items():
            if name[0].isupper():
                self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            for chunk in chunks:
                self.wfile.write(chunk)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET


@pytest.fixture
def url(serve):
    return serve(Mirror)


def seen(worker, **properties):
    return json.loads(worker.outputs(REQUEST, **properties)["body"])


def test_a_request_sends_its_parts_and_outputs_the_response(worker, url):
    outputs = worker.outputs(
        REQUEST,
        uri=f"{url}/a b?X-Reply=1",
        method="PUT",
        params={"q": "x&y", "n": [1, 2]},
        headers={"X-Flow": "{{ flow.id }}\n", "X-Many": [1, 2]},
        body={"é": 1},
    )
    sent = json.loads(outputs["body"])
    assert (outputs["code"], outputs["headers"]["x-reply"]) == (200, ["1"])
    assert (sent["method"], sent["path"]) == ("PUT", "/a%20b?X-Reply=1&q=x%26y&n=1&n=2")
    assert sent["body"].encode("latin-1").decode() == '{"é":1}'
    wanted = {
        "X-Flow": "Daily_Load",
        "X-Many": "1, 2",
        "Content-Type": "application/json",
        "Accept-Encoding": "gzip",
    }
    assert wanted.items() < sent["headers"].items()
    assert not worker.work_root.exists()


def test_forms_are_encoded_and_can_carry_stored_files(worker, url):
    sent = seen(worker, uri=url, method="POST", formData={"a": "1&b=2"})
    assert (sent["body"], sent["headers"]["Content-Type"]) == ("a=1%26b%3D2", call.FORM)
    uri = worker.store("rows")
    fields = {"text": "t", "file": uri, "named": {"name": 'a"\r\nX: y', "content": uri}, "map": {"k": 1}}
    sent = seen(worker, uri=url, method="POST", contentType="multipart/form-data", formData=fields)
    parts = message_from_string(f"Content-Type: {sent['headers']['Content-Type']}\n\n{sent['body']}")
    assert [(part.get_filename(), part.get_payload()) for part in parts.get_payload()] == [
        (None, "t"),
        ("file.txt", "rows"),
        ("a%22%0D%0AX: y", "rows"),
        (None, '{"k":1}'),
    ]


@pytest.mark.parametrize(
    ("options", "header"),
    [
        ({"auth": {"type": "BEARER", "token": "t"}}, "Bearer t"),
        ({"auth": {"type": "BASIC", "username": "a", "password": "b"}}, "Basic YTpi"),
        ({"basicAuthUser": "a", "basicAuthPassword": "b"}, "Basic YTpi"),
        ({"auth": {"type": "DIGEST", "username": "a", "password": "b"}}, 'Digest username="a"'),
    ],
)
def test_authentication(worker, url, options, header):
    assert seen(worker, uri=f"{url}?challenge", options=options)["headers"]["Authorization"].startswith(
        header
    )


@pytest.mark.parametrize(
    "properties",
    [
        {"headers": {"A": "x\r\nB: y"}},
        {"headers": {"A: x\r\nB": "y"}},
        {"contentType": "x\nB: y"},
        {"options": {"auth": {"type": "BEARER", "token": "x\r\nB: y"}}},
        {"method": "GET / HTTP/1.1\r\nB: y"},
        {"uri": "http://127.0.0.1:1/\r\nB: y"},
    ],
)
def test_a_value_cannot_add_a_header(worker, url, properties):
    error = worker.error(REQUEST, {"uri": url} | properties)
    assert any(cause in error for cause in ("header", "HTTP method", "URL cannot be read"))


def test_unquoted_parameters_and_headers_are_sent_as_written(worker, url):
    sent = seen(worker, uri=url, params={"country": unquoted("NO")}, headers={"X-Cache": unquoted("off")})
    assert (sent["path"], sent["headers"]["X-Cache"]) == ("/?country=NO", "off")
    assert seen(worker, uri=url, params={"in": [unquoted("NO"), "SE"]})["path"] == "/?in=NO&in=SE"


def test_a_body_beyond_ascii_names_its_charset(worker, url):
    for given, sent in [
        ({"contentType": "text/plain"}, "text/plain; charset=utf-8"),
        ({"contentType": "text/plain;charset=UTF-8"}, "text/plain;charset=UTF-8"),
        ({"headers": {"Content-Type": "text/csv"}}, "text/csv"),
    ]:
        assert seen(worker, uri=url, method="POST", body="Zoë", **given)["headers"]["Content-Type"] == sent


def test_a_redirect_keeps_headers_from_another_server(worker, url, serve):
    secret = {"headers": {"X-Key": "k"}, "options": {"auth": {"type": "BEARER", "token": "t"}}}
    for target, kept in [(url, {"X-Key", "Authorization"}), (serve(Mirror), set())]:
        sent = seen(worker, uri=url, params={"status": 302, "Location": f"{target}/new"}, **secret)
        assert (sent["path"], sent["headers"].keys() & {"X-Key", "Authorization"}) == ("/new", kept)
    endless = f"{url}/?status=302&Location="
    assert "redirected more than" in worker.error(REQUEST, uri=endless + "%23")
    assert worker.outputs(REQUEST, uri=endless + "/", options={"followRedirects": False})["code"] == 302


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_a_redirect_keeps_the_method_and_the_body_unless_http_says_otherwise(worker, url, method, status):
    sent = seen(worker, uri=url, method=method, body="rows", params={"status": status, "Location": "/new"})
    becomes_get = status == 303 or (method == "POST" and status < 303)
    assert (sent["method"], sent["body"]) == (("GET", "") if becomes_get else (method, "rows"))


def key_sent(worker, **properties):
    return httpx.Headers(seen(worker, **properties)["headers"]).get("Idempotency-Key")


def test_a_post_or_a_patch_has_the_idempotency_key_unless_the_flow_names_the_header(worker, url):
    keys = [key_sent(worker, uri=url, method=each) for each in ("POST", "patch", "GET", "PUT", "DELETE")]
    assert keys == ["key1", "key1", None, None, None]
    for own in "mine", None:
        assert key_sent(worker, uri=url, method="POST", headers={"IDEMPOTENCY-key": own}) == own
    stored = worker.outputs(DOWNLOAD, uri=url, method="POST")["uri"]
    assert json.loads(worker.read(stored))["headers"]["Idempotency-Key"] == "key1"


def test_a_second_try_has_the_same_key_and_a_redirect_has_its_own(worker, url, serve):
    def key_after(query, **more):
        return key_sent(worker, uri=url, method="POST", params=query, **more)

    assert key_after({"status": 503, "Retry-After": 0, "once": 1}) == "key1"
    assert key_after({"status": 307, "Location": "/new"}) == "key1.1"
    assert key_after({"status": 308, "Location": f"{serve(Mirror)}?status=307&Location=/new"}) == "key1.2"
    assert key_after({"status": 303, "Location": "/result"}) is None
    assert key_after({"status": 307, "Location": "/new"}, headers={"Idempotency-Key": "mine"}) == "mine"


def test_a_template_sends_no_key_since_it_may_make_many_requests(worker, url):
    sent = worker.context().render("{{ http(url, method='POST').headers | keys }}", {"url": url})
    assert "Host" in sent and "Idempotency-Key" not in sent


def test_a_redirect_sends_a_stored_file_again(worker, url):
    form = {"contentType": "multipart/form-data", "formData": {"file": worker.store("rows")}}
    sent = seen(worker, uri=url, method="PUT", params={"status": 302, "Location": "/new"}, **form)
    assert "\r\n\r\nrows\r\n" in sent["body"]


def test_the_flows_cookies_follow_a_redirect_on_the_same_server_only(worker, url, serve):
    for target, cookies in [(url, "a=1; b=new"), (serve(Mirror).replace("127.0.0.1", "localhost"), None)]:
        params = {"status": 302, "Location": f"{target}/new", "Set-Cookie": "b=new"}
        sent = seen(worker, uri=url, params=params, headers={"Cookie": "a=1; b=old"})
        assert sent["headers"].get("Cookie") == cookies


def test_allowed_response_codes_are_the_only_ones(worker, url):
    for status, options in [(202, {}), (404, {"allowFailed": True})]:
        options["allowedResponseCodes"] = [200]
        assert f"status {status}" in worker.error(REQUEST, uri=f"{url}?status={status}", options=options)


def test_a_busy_server_gets_a_second_try(worker, url, monkeypatch):
    monkeypatch.setattr(sending, "RETRY_SECONDS", 0)

    def post(method="POST", **answer):
        return worker.run(REQUEST, uri=url, method=method, body="rows", params=answer).outputs

    for status, after in [(503, "0"), (429, "Wed, 21 Oct 2015 07:28:00 GMT")]:
        assert json.loads(post(once="", status=status, **{"Retry-After": after})["body"])["body"] == "rows"
    assert post("PUT", once="put", status=503)["code"] == 200
    for answer in ({"Retry-After": 0}, {"once": "post"}, {"once": "", "Retry-After": 3600}):
        assert post(status=503, **answer)["code"] == 503


def test_a_failed_status_shows_the_answer_but_not_the_url(worker, url):
    uri = f"{url}/private?status=500&hex={b'try later'.hex()}"
    outcome = worker.run(REQUEST, uri=uri)
    assert outcome.error == f"the HTTP request to {url[7:]} failed with status 500: try later"
    assert outcome.outputs["code"] == 500
    for options in ({"allowFailed": True}, {"allowedResponseCodes": [500]}):
        assert worker.outputs(REQUEST, uri=uri, options=options)["body"] == "try later"


def test_other_failures_name_their_cause(worker, url, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for properties, cause in [
            ({"uri": f"http://127.0.0.1:{closed.getsockname()[1]}"}, "refused"),
            ({"uri": f"{url}?megabytes=17"}, "over the limit of 16 MiB; use http.Download"),
            ({"uri": f"{url}?Content-Length=9999"}, "without sending complete message"),
            ({"uri": f"{url}?hex=e9"}, "not utf-8 text, at byte 0; set `options.defaultCharset`"),
            ({"uri": f"{url}?hex={gzip.compress(b'rows')[:-9].hex()}&Content-Encoding=gzip"}, "cut short"),
            ({"uri": f"{url}?Content-Encoding=br"}, "Content-Encoding br"),
            ({"uri": url, "body": "a", "formData": {"b": "c"}}, "not both"),
            ({"uri": f"file://{tmp_path}"}, "needs a URL"),
            ({"uri": f"{url}?status=302&Location=file://{tmp_path}"}, "unsupported protocol"),
            ({"uri": url, "options": {"proxi": 1}}, "proxi"),
            ({"uri": url, "options": {"defaultCharset": "nonsense"}}, "no charset nonsense"),
        ]:
            assert cause in worker.error(REQUEST, properties)


def test_a_silent_server_times_out_or_is_left_on_cancel(worker, serve):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with_limit = {"timeout": {"connectTimeout": "PT1M", "readIdleTimeout": "PT0.1S"}}
        assert "readIdleTimeout" in worker.error(REQUEST, uri=uri, options=with_limit)
        silent.accept()[0].close()
        accepted = []
        outcome = worker.cancel_when(lambda: not accepted.append(silent.accept()[0]), REQUEST, uri=uri)
        with accepted[0] as line:
            until(lambda: not line.recv(4096))  # The task has hung up.
    assert outcome.error == "the task was cancelled"


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        ("é".encode("utf-8-sig"), {}),
        ("é".encode("latin-1"), {"Content-Type": "text/plain; charset=ISO-8859-1"}),
        ("é".encode(), {"Content-Type": "text/plain; charset=nonsense"}),
        ("é".encode("utf-16"), {"Content-Type": "text/plain; charset=utf-8"}),
        (gzip.compress("é".encode(), mtime=0), {"Content-Encoding": "gzip"}),
        (gzip.compress(b"\xc3", mtime=0) + gzip.compress(b"\xa9", mtime=0), {"Content-Encoding": "x-gzip"}),
    ],
)
def test_a_body_is_read_as_the_server_says(worker, url, content, headers):
    assert worker.outputs(REQUEST, uri=url, params={"hex": content.hex(), **headers})["body"] == "é"


def test_an_encrypted_body_counts_as_a_secret(worker, url):
    context = worker.context()
    outputs = worker.run(REQUEST, {"uri": f"{url}?hex=6869", "encryptBody": True}, context).outputs
    assert (outputs["encryptedBody"], "body" in outputs, context.secrets_used) == ("hi", False, {"hi"})


def test_a_certificate_is_checked_unless_the_flow_says_not_to(worker, serve, tmp_path):
    make = "req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout key -out certificate"
    subprocess.run([program("openssl"), *make.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    uri = serve(Mirror, tls)
    assert "CERTIFICATE_VERIFY_FAILED" in worker.error(REQUEST, uri=uri)
    assert seen(worker, uri=uri, options={"ssl": {"insecureTrustAllCertificates": True}})["path"] == "/"


def test_a_proxy_is_used(worker, url, serve):
    target, proxy = serve(Mirror), {"address": "127.0.0.1", "port": urlsplit(url).port}
    assert seen(worker, uri=f"{target}/a", options={"proxy": proxy})["path"] == f"{target}/a"
    flat = {"proxyType": "HTTP", "proxyAddress": proxy["address"], "proxyPort": proxy["port"]}
    assert seen(worker, uri=f"{target}/a", options=flat)["path"] == f"{target}/a"


@pytest.mark.parametrize(
    ("exempt", "options", "is_proxied"),
    [
        ("fd00::/8,10.0.0.0/8", {}, True),
        ("fd00::/8, 127.0.0.0/8", {}, False),
        ("", {"proxy": {"type": "DIRECT"}}, False),
    ],
)
def test_the_workers_proxy_is_used_unless_exempt(
    worker, url, serve, monkeypatch, exempt, options, is_proxied
):
    monkeypatch.setenv("http_proxy", serve(Mirror))
    monkeypatch.setenv("no_proxy", exempt)
    assert seen(worker, uri=f"{url}/a", options=options)["path"] == (f"{url}/a" if is_proxied else "/a")


@pytest.mark.parametrize(
    ("entry", "covered", "other"),
    [
        ("shop.test", "api.shop.test", "myshop.test"),
        ("*.Shop.test", "api.shop.test", "shop.test.other"),
        (".shop.test:80", "shop.test", "shop.test:81"),
        ("fd00::/8", "[fd12::1]", "[fe80::1]"),
        ("[::1]:81", "[::1]:81", "[::1]"),
        ("10.0.0.1", "10.0.0.1:81", "110.0.0.1"),
    ],
)
def test_what_an_entry_of_no_proxy_covers(monkeypatch, entry, covered, other):
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", entry)
    chosen = [proxy_for(httpx.URL(f"http://{host}")) for host in (covered, other)]
    assert chosen == [None, "http://proxy.test:3128"]


def test_a_download_streams_to_storage(worker, url):
    worker.outputs(DOWNLOAD, uri=url)  # so that imports are not counted
    tracemalloc.start()
    try:
        outputs = worker.outputs(DOWNLOAD, uri=f"{url}/orders.csv?megabytes=40")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert outputs["length"] == worker.files.size("main", outputs["uri"]) == worker.metrics[-1].value
    assert outputs["length"] == 40 * 2**20 > 4 * peak and outputs["uri"].endswith(".csv")


@pytest.mark.parametrize(
    ("offered", "save_as", "name"),
    [
        ('filename="a b.csv"', None, "a+b.csv"),
        ("filename*=UTF-8''..%2F..%2F%24(x).csv", None, "__x_.csv"),
        ("filename=a.csv", "../mine.txt", "mine.txt"),
    ],
)
def test_a_download_is_named_within_its_folder(worker, url, offered, save_as, name):
    params = {"Content-Disposition": f"attachment; {offered}"}
    assert worker.outputs(DOWNLOAD, uri=url, params=params, saveAs=save_as)["uri"] == f"{TASK_FOLDER}/{name}"


def test_a_download_that_fails_leaves_no_file(worker, url):
    for query, cause in [("hex=", "is empty"), ("Content-Length=9999", "complete"), ("status=404", "404")]:
        assert cause in worker.error(DOWNLOAD, uri=f"{url}?{query}")
    assert worker.files.list("main", TASK_FOLDER) == []
    assert worker.outputs(DOWNLOAD, uri=f"{url}?hex=", failOnEmptyResponse=False)["length"] == 0


def test_a_template_makes_a_request(worker, url):
    def render(template):
        return worker.context().render(template, {"url": url})

    post = "{{ http(url, method='POST', query={'q': 'a&b'}, body={'k': 1}) | jq('.path + .body') | first }}"
    assert render(post) == '/?q=a%26b{"k":1}'
    assert render("{{ http(url ~ '?hex=6869') }}") == "hi"
    numbers = '{"id":12345678901234567890123,"sum":12500000.50}'
    again = f"{{{{ http(url, method='POST', body=http(url ~ '?hex={numbers.encode().hex()}')).body }}}}"
    assert render(again) == numbers
    with pytest.raises(TemplateError, match="status 500"):
        render("{{ http(url ~ '?status=500') }}")
    with pytest.raises(TemplateError, match="proxi"):
        render("{{ http(url, options={'proxi': 1}) }}")
