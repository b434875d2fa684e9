import re
import socket
from http.client import HTTPConnection

import pytest

from streams.api.auth.access import Access
from streams.api.http import bodies
from streams.api.limits import (
    BODY_BYTES_MAX,
    HEAD_BYTES_MAX,
    JSON_DEPTH_MAX,
    PAGE_SIZE_MAX,
    PARTS_MAX,
    UPLOAD_BYTES_MAX,
)
from streams.api.routes import OPERATIONS
from streams.runtime.errors import SetupError
from tests.support.api import Caller
from tests.support.engine import source_of
from tests.support.flows import HELLO, PAUSES, named
from tests.support.waiting import PATIENCE_SECONDS, until

WRITER, READER = "w" * 16, "r" * 16
HOOKED = f"triggers: [{{id: hook, type: Webhook, key: k}}]\n{HELLO}"
WAITS_FOR = "tasks: [{id: write, type: Write, content: x, workerGroup: {key: KEY}}]"


@pytest.fixture(scope="module")
def guarded(server):
    tokens = [f"pipeline:acme:write:{WRITER}", f"dashboard:acme:read:{READER}"]
    return server.add_api(Access(basic="ann@example.com:pass:word", tokens=tokens))


def bearer(url, token, tenant="acme"):
    return Caller(url, tenant, headers={"Authorization": f"Bearer {token}"})


def route_of(operation):
    return f"{operation.method} {re.sub(r'{[a-z_]+}', '1', operation.path)}"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example.com"])
def test_another_address_needs_credentials(host):
    with pytest.raises(SetupError, match="without credentials"):
        Access(host)
    assert not Access(host, basic="ann:secret").is_open


@pytest.mark.parametrize(
    "settings",
    [
        {"basic": "ann"},
        {"basic": "ann:"},
        {"tokens": ["ci:main:write:short"]},
        {"tokens": [f"ci:main:admin:{WRITER}"]},
        {"tokens": [f"ci:main:write:{WRITER}", f"cd:other:read:{WRITER}"]},
    ],
)
def test_malformed_credentials_are_refused_without_being_shown(settings):
    with pytest.raises(SetupError) as refusal:
        Access(**settings)
    assert WRITER not in str(refusal.value)


def test_every_route_but_the_webhooks_needs_credentials_for_its_tenant(guarded):
    with Caller(guarded, "acme") as stranger, bearer(guarded, WRITER, "other") as neighbour:
        for operation in OPERATIONS:
            is_webhook = "/webhook/" in operation.path
            stranger.refused(route_of(operation), 404 if is_webhook else 401)
            neighbour.refused(route_of(operation), 404 if is_webhook else 403)
        assert stranger.get("/flows/search").headers["www-authenticate"].startswith("Basic ")
        stranger.refused("GET /flows/search", 401, auth=("ann@example.com", "pass"))
        stranger.refused("GET /flows/search", 401, headers={"Authorization": f"Basic {WRITER}"})
        stranger.ok("GET /flows/search", auth=("ann@example.com", "pass:word"))


def test_a_read_token_changes_nothing(guarded):
    with bearer(guarded, READER) as reader:
        refused = {
            route_of(each)
            for each in OPERATIONS
            if reader.request(*route_of(each).split()).status_code == 403
        }
    changing = {
        route_of(each) for each in OPERATIONS if each.method != "GET" and "/webhook/" not in each.path
    }
    export = "GET /executions/1/test"  # a test file holds the execution's values, secret or not
    posted = ["validate", "validate/task", "validate/trigger", "graph", "export/by-ids"]
    reads = {f"POST /flows/{each}" for each in posted} | {
        "POST /executions/latest",
        "POST /namespaces/autocomplete",
    }
    assert refused == changing - reads | {export, "GET /tokens", "GET /audit", "GET /imports/1"}


def test_the_caller_is_recorded_and_a_trigger_acts_as_the_deployer(guarded):
    ann = Caller(guarded, "acme", auth=("ann@example.com", "pass:word"))
    with bearer(guarded, WRITER) as pipeline, Caller(guarded, "acme") as stranger, ann:
        pipeline.deploy(HOOKED, named("pauses", PAUSES))
        assert ann.execution(stranger.ok("POST /executions/webhook/test/flow/k")["id"])["actor"] == "pipeline"
        paused = ann.reach(ann.start("pauses")["id"], "PAUSED")
        pipeline.ok(f"POST /executions/{paused['id']}/resume", 204)
        assert paused["actor"] == "ann@example.com"
        assert ann.end(paused["id"]).run("gate")["outputs"]["resumed"]["by"] == "pipeline"


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example.com"},
        {"Host": "localhost.example.com:8080", "Origin": "http://localhost.example.com:8080"},
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_a_page_on_another_origin_cannot_drive_a_local_server(api, headers):
    api.deploy(HOOKED)
    for route in ("POST /executions/test/flow", "GET /executions/webhook/test/flow/k", "GET /flows/search"):
        api.refused(route, 403, headers=headers)


def test_the_servers_own_pages_and_names_are_let_in(server, api, guarded):
    for headers in (
        {"Origin": api.url, "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost:80"},
        {"Host": "[::1]:80"},
    ):
        api.ok("GET /flows/search", headers=headers)
    with Caller(server.add_api(Access(urls=["https://flows.example.com/"]))) as proxied:
        proxied.ok("GET /flows/search", headers={"Host": "flows.example.com"})
        proxied.ok("GET /flows/search", headers={"Origin": "https://flows.example.com"})
    with bearer(guarded, READER) as reader:
        reader.ok("GET /flows/search", headers={"Host": "any.example.com"})
        reader.refused("GET /flows/search", 403, headers={"Origin": "https://example.com"})


def test_no_tenant_sees_anothers(server, api):
    ended = api.run(f"inputs: [{{id: data, type: FILE}}]\n{HOOKED}", inputs={"data": ("f", b"private")})
    api.ok("PUT /namespaces/test/kv/key", content="private")
    api.ok("POST /namespaces/test/files?path=f", files={"fileContent": ("f", b"private")})
    api.search(total=1)
    with Caller(server.url, api.tenant[:-1]) as other:
        for each in OPERATIONS:
            if each.path.startswith(("/executions/{execution_id}", "/outputs/")):
                body = {"taskRunId": "x", "state": "FAILED"} if each.path.endswith("/state") else None
                required = {"status": "FAILED", "path": ended["inputs"]["data"]}
                query = {field.name: required[field.name] for field in each.query if field.required}
                route = f"{each.method} {each.path.format(execution_id=ended['id'], task_run_id='1')}"
                other.refused(route, 404, params=query, json=[] if each.path.endswith("/labels") else body)
        for path in (
            "flows/test/flow",
            "namespaces/test/kv/key",
            "namespaces/test/files?path=f",
            "executions/webhook/test/flow/k",
        ):
            other.refused(f"GET /{path}", 404)
        for family in ("flows/search", "executions/search", "logs/search", "triggers/search", "kv"):
            assert other.ok(f"GET /{family}")["total"] == 0 < api.ok(f"GET /{family}")["total"]
        assert other.ok(f"GET /logs/{ended['id']}") == []
        own = other.run(HELLO, headers={"Idempotency-Key": "k"})
        other.refused(f"GET /executions/{own['id']}/file", 404, params={"path": ended["inputs"]["data"]})
        other.ok("POST /flows/bulk?delete=true", content=source_of(named("only")))
    assert api.execution(ended["id"])["state"] == ended["state"]
    assert api.start(inputs={"data": ("f", b"1")}, headers={"Idempotency-Key": "k"})["id"] != own["id"]


def test_no_path_leaves_its_folder(server, api):
    (outside := server.directory / "outside.txt").write_text("not stored")
    ended = api.run(
        f"inputs: [{{id: data, type: FILE}}]\n{HELLO}", inputs={"data": ("../../../up.txt", b"1")}
    )
    assert ended["inputs"]["data"].endswith("/inputs/data/up.txt")
    (server.directory / "storage" / api.tenant / "test/flow/executions/link").symlink_to(outside)
    up = "../" * 4
    for uri in (
        f"kestra:///test/executions/{up}outside.txt",
        "kestra:///executions/%2e%2e/%2e%2e/%2e%2e/outside.txt",
        outside.as_uri(),
        "kestra:///test/flow/executions/link",
        "kestra:///test/_kv/key.json",
    ):
        api.refused(f"GET /executions/{ended['id']}/file", 422, params={"path": uri})
    for method in ("GET", "POST", "DELETE"):
        upload = {"fileContent": ("f", b"replaced")} if method == "POST" else None
        api.refused(
            f"{method} /namespaces/test/files", 422, params={"path": f"{up}outside.txt"}, files=upload
        )
    assert outside.read_text() == "not stored"


def test_limits(api):
    api.deploy(HOOKED)
    hook = "POST /executions/webhook/test/flow/k"
    megabytes = (b"x" * 2**20 for _ in range(BODY_BYTES_MAX // 2**20 + 1))  # sent without a length
    assert f"{BODY_BYTES_MAX:,}" in api.refused(hook, 413, content=megabytes)
    api.ok(hook, content="[" * JSON_DEPTH_MAX + "]" * JSON_DEPTH_MAX)
    for depth in (JSON_DEPTH_MAX + 1, 100_000):
        assert "nested" in api.refused(hook, 413, content="[" * depth + "]" * depth)
    assert "limit" in api.refused("POST /flows", 422, content=source_of(named("big")) + "#" * 2**20)
    labels = [{"key": "big", "value": "x" * 2**20}]
    assert "a record holds" in api.refused("POST /executions/any/labels", 413, json=labels)
    assert "number of fields" in api.refused(
        "POST /executions/test/flow", 400, data={str(n): "" for n in range(PARTS_MAX + 1)}
    )
    api.ok(f"GET /executions/search?size={PAGE_SIZE_MAX}")
    assert "`size`" in api.refused(f"GET /executions/search?size={PAGE_SIZE_MAX + 1}", 422)


def test_a_forms_texts_have_a_limit_together_and_its_later_files_go_to_disk(api, monkeypatch):
    def store(_files, _tenant, _uri, content):
        is_on_disk.append(content._rolled)

    is_on_disk, names = [], [f"file{number}" for number in range(18)]
    monkeypatch.setattr(bodies, "store", store)
    monkeypatch.setattr(bodies, "FORM_TEXT_BYTES_MAX", 9)
    api.deploy(f"inputs: {[{'id': name, 'type': 'FILE'} for name in names]}\n{HELLO}")
    texts = [(name, (None, "12345")) for name in names[:2]]
    assert "9 bytes in all" in api.refused("POST /executions/test/flow", 413, files=texts)
    api.post("/executions/test/flow", files=[(name, (name, bytes(100_000))) for name in names])
    assert is_on_disk == [False] * 16 + [True] * 2


def test_headers_that_do_not_end_are_refused(api):
    with socket.create_connection((api.base_url.host, api.base_url.port), PATIENCE_SECONDS) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nLong: ".ljust(HEAD_BYTES_MAX + 1, b"x"))
        assert b"headers are over the limit" in connection.recv(1000)


def test_an_upload_that_is_too_large_is_refused_before_it_is_sent(api):
    api.deploy(HELLO)
    connection = HTTPConnection(api.base_url.host, api.base_url.port)
    headers = {"Content-Type": "multipart/form-data; boundary=x", "Content-Length": UPLOAD_BYTES_MAX + 1}
    connection.request("POST", f"{api.base_url.path}executions/test/flow", headers=headers)
    assert connection.getresponse().status == 413
    connection.close()


def test_metrics_name_worker_groups_only_to_a_caller_who_sees_every_tenant(server, guarded):
    def waiting(url, **request):
        text = api.get(f"{url}/metrics", **request).text
        return dict(re.findall(r'^headrace_waiting_jobs\{group="(.*)"\} ([1-9].*)', text, re.MULTILINE))

    with Caller(server.url) as api:
        api.deploy(*(named(key, WAITS_FOR.replace("KEY", key)) for key in ("ads", "sales")))
        started = [api.start(key)["id"] for key in ("ads", "sales")]
        until(lambda: waiting(server.url) == {"ads": "1.0", "sales": "1.0"})
        assert waiting(guarded, auth=("ann@example.com", "pass:word")) == {"ads": "1.0", "sales": "1.0"}
        for headers in ({}, {"Authorization": f"Bearer {WRITER}"}):
            assert waiting(guarded, headers=headers) == {"(other)": "2.0"}
        for each in started:
            api.delete(f"/executions/{each}/kill")
