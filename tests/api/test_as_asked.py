"""A request does what it says and no more, with the values that it gave, or it is refused."""

import gzip
import re
import zlib

import pytest

from streams.api.limits import BODY_BYTES_MAX
from streams.api.routes import OPERATIONS
from streams.tasks import Context, task
from tests.support.api import parts
from tests.support.flows import HELLO, SLEEPS, named
from tests.support.waiting import until

HOOK = "POST /executions/webhook/test/flow/k"
HOOKED = f"triggers: [{{id: hook, type: Webhook, key: k}}]\n{HELLO}"
ZOE = '{"name":"Zoë"}'
ASKS = """
inputs: [{id: env, type: STRING, defaults: production}, {id: db.host, type: STRING, required: false}]
triggers: [{id: yearly, type: Schedule, cron: '0 0 1 1 *'}]
tasks: [{id: gate, type: Pause, onResume: [{id: ok, type: BOOL, defaults: true}]}]
"""
LEAVES_ALL = """
tasks: [{id: say, type: Log, message: hi}, {id: count, type: test.Tally}, {id: file, type: Write, content: x}]
"""


@task("test.Tally")
def tally(context: Context):
    context.metric("rows", 3)


def test_every_route_that_changes_anything_refuses_an_unknown_parameter(api):
    changing = [each for each in OPERATIONS if each.changes]
    assert len(changing) > 30
    for each in changing:
        route = f"{each.method} {re.sub(r'{.*?}', '1', each.path)}?flow=scratch"
        assert "There is no query parameter `flow`" in api.refused(route, 422)


def test_an_action_by_query_needs_a_filter_or_the_word_all(api):
    kept, _ = api.run(named("kept"))["id"], api.run(named("scratch"))
    api.search("state=SUCCESS", total=2)
    for query in (
        "",
        "q=",
        "q=%20",
        "all=false",
        "filters[flowId][STARTS_WITH]=",
        "filters[flowId][NOT_IN]=,",
        "namespace=test&flowId=",
    ):
        assert "all=true" in api.refused(f"DELETE /executions/by-query?{query}", 422)
    assert "more than one" in api.refused("DELETE /executions/by-query?all=true&all=false", 422)
    assert api.ok("DELETE /executions/by-query?q=&flowId=scratch") == {"count": 1}
    assert [each["id"] for each in api.search("flowId=&state=")] == [kept]
    assert api.ok("DELETE /executions/by-query?all=true") == {"count": 1}


def test_a_parameter_of_kestras_is_honoured_or_refused(api):
    ended = api.run(HELLO, kind="NORMAL", breakpoints="")["id"]
    for route in ("test/flow?kind=PLAYGROUND", "test/flow?breakpoints=a", f"{ended}/replay?breakpoints=a"):
        assert "does not support" in api.refused(f"POST /executions/{route}", 422)
    assert "`taskRunId` is empty" in api.refused(f"POST /executions/{ended}/replay?taskRunId=", 422)
    api.deploy(SLEEPS)
    assert api.ok("POST /executions/replay/by-ids?latestRevision=true", json=[ended]) == {"count": 1}
    [replayed] = api.search("state=RUNNING", total=1)
    assert replayed["flowRevision"] == 2
    refusal = api.ok("DELETE /executions/by-query?flowId=flow&includeNonTerminated=true", 400)
    assert [each["invalidValue"] for each in refusal["invalids"]] == [replayed["id"]]


@pytest.mark.parametrize("route", ["/executions/{id}?", "/executions/by-ids?", "/executions/by-query?all=1&"])
@pytest.mark.parametrize("spared", ["deleteLogs", "deleteMetrics", "deleteStorage"])
def test_a_delete_keeps_what_it_is_told_to(api, server, route, spared):
    ended = api.run(LEAVES_ALL)
    name, uri = ended["id"], ended.run("file")["outputs"]["uri"]
    api.search("state=SUCCESS", total=1)
    assert api.request("DELETE", f"{route.format(id=name)}{spared}=false", json=[name]).is_success
    until(lambda: not api.search())
    left = {
        "deleteLogs": api.ok(f"GET /logs/{name}"),
        "deleteMetrics": api.ok(f"GET /metrics/{name}")["results"],
        "deleteStorage": server.installation.services.files.stat(api.tenant, uri),
    }
    assert [kind for kind, found in left.items() if found] == [spared]


def test_deleting_all_of_a_namespaces_files_needs_the_word(api):
    files = "/namespaces/test/files"
    api.ok(f"POST {files}?path=a.sql", files={"fileContent": ("a.sql", b"select 1")})
    for path in ("", "/", "."):
        assert "all=true" in api.refused(f"DELETE {files}?path={path}", 422)
    assert api.ok(f"GET {files}/search?q=*") == ["/a.sql"]
    api.ok(f"DELETE {files}?path=/&all=true")
    assert api.ok(f"GET {files}/search?q=*") == []


def test_a_misspelt_input_is_refused_with_the_known_ones(api):
    api.deploy(ASKS)
    name = api.reach(api.start()["id"], "PAUSED")["id"]
    for route, hint, known in (
        ("test/flow", "; did you mean `env`?", "env, db.host"),
        (f"{name}/replay-with-inputs", "; did you mean `env`?", "env, db.host"),
        (f"{name}/resume", ".", "ok"),
    ):
        message = api.refused(f"POST /executions/{route}", 422, files=parts({"evn": "test"}))
        assert message.endswith(f"There is no input `evn`{hint} The inputs are: {known}")
    assert "twice" in api.refused("POST /executions/test/flow", 422, data={"env": ["a", "b"]})
    assert (api.execution(name).state, len(api.search(total=1))) == ("PAUSED", 1)


def test_a_misspelt_part_of_a_backfill_is_refused(api):
    api.deploy(ASKS)
    which, start = {"namespace": "test", "flowId": "flow", "triggerId": "yearly"}, "2020-06-01T00:00:00Z"
    for change, cause in (
        ({"backfill": {"start": start, "inputs": {"evn": "test"}}}, "no input `evn`"),
        ({"backfill": {"start": start, "inputs": {"db": {"hots": "x"}}}}, "no input `db.hots`"),
        ({"backfill": {"start": start, "until": start}}, "unknown field `until`"),
        ({"disable": True}, "unknown field `disable`"),
    ):
        assert cause in api.refused("PUT /triggers", 422, json=which | change)
    backfill = {"start": start, "paused": True, "inputs": {"db": {"host": "x"}}}
    state = api.ok("PUT /triggers", json=which | {"backfill": backfill})
    assert api.ok("PUT /triggers", json=state | {"disabled": True})["disabled"]


def test_an_input_is_read_in_its_charset(api):
    api.deploy(ASKS)
    start, form = "POST /executions/test/flow", "application/x-www-form-urlencoded"
    for request in (
        {"content": "env=Zoë".encode(), "headers": {"Content-Type": form}},
        {"content": "env=Zo%EB", "headers": {"Content-Type": f"{form}; charset=ISO-8859-1"}},
        {"files": {"env": ("a.txt", b"Zo\xeb", "text/plain; charset=ISO-8859-1")}},
        {"files": {"env": (None, "Zoë".encode("cp850"), "text/plain; charset=cp850")}},
        {"files": {"env": (None, "Zoë".encode("utf-8-sig"))}},
    ):
        assert api.ok(start, **request)["inputs"]["env"] == "Zoë"
    for file_name in ("a.txt", None):
        assert "not utf-8" in api.refused(start, 422, files={"env": (file_name, b"Zo\xeb")})
    api.refused(start, 400, content="env=Zo%EB", headers={"Content-Type": form})


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (ZOE.encode("utf-8-sig"), {}),
        (ZOE.encode("utf-16"), {}),
        (ZOE.encode("latin-1"), {"Content-Type": "application/json; charset=ISO-8859-1"}),
        (ZOE.encode("utf-16-be"), {"Content-Type": 'application/json;Charset="UTF-16BE"'}),
        (gzip.compress(ZOE.encode(), mtime=0), {"Content-Encoding": "gzip"}),
        (zlib.compress(ZOE.encode()), {"Content-Encoding": "deflate"}),
    ],
)
def test_a_webhook_reads_a_body_as_its_headers_describe_it(api, content, headers):
    api.deploy(HOOKED)
    assert api.ok(HOOK, content=content, headers=headers)["trigger"]["variables"]["body"] == {"name": "Zoë"}


def test_a_webhook_refuses_a_body_that_it_cannot_read(api):
    api.deploy(HOOKED)
    for content, headers, status, cause in (
        (ZOE.encode("latin-1"), {}, 422, "not utf-8 text, at byte 11"),
        (b"{}", {"Content-Type": "text/plain; charset=nonsense"}, 422, "charset nonsense"),
        (b"{}", {"Content-Encoding": "br"}, 415, "Content-Encoding br"),
        (b"{}", {"Content-Encoding": "gzip"}, 415, "not valid gzip"),
        (gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"}, 415, "cut short"),
        (gzip.compress(bytes(BODY_BYTES_MAX + 1), 1), {"Content-Encoding": "gzip"}, 413, "over the limit"),
    ):
        assert cause in api.refused(HOOK, status, content=content, headers=headers)
    assert "query is not UTF-8" in api.refused(f"{HOOK}?name=Zo%EB", 422)
    assert api.search() == []


def test_numbers_keep_their_digits_through_a_webhook_and_a_value(api):
    numbers = '{"id":12345678901234567890123,"sum":12500000.50,"rate":0.12345678901234567890123}'
    api.deploy(HOOKED)
    answer = api.post(HOOK.split()[1], content=numbers)
    api.ok("PUT /namespaces/test/kv/key", content=numbers)
    for found in (answer, api.get(f"/executions/{answer.json()['id']}"), api.get("/namespaces/test/kv/key")):
        assert numbers in found.text
