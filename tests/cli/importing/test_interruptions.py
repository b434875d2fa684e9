"""An import or a cut-over that is cut short, and run again, ends as one that never was."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from signal import SIGKILL
from urllib.parse import urlsplit

import httpx
import pytest

from streams.indexer.writer import JOURNAL
from streams.runtime.errors import Unavailable
from tests.support.command import called
from tests.support.http_server import serving
from tests.support.importing import ended, file, flow, holds, imported, lines, log_of, revisions, value
from tests.support.processes import HEADRACE, Processes
from tests.support.waiting import until

DAILY = "triggers: [{id: t, type: Schedule, cron: '0 0 * * *'}]"


@contextmanager
def relay(server, cuts):
    """Passes requests on. If `cuts` says so of a change that has been made, its answer is lost."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = client.request(self.command, self.path, content=body, headers=dict(self.headers))
            if self.command == "GET" or not cuts(f"{self.command} {urlsplit(self.path).path}"):
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client, serving(Handler) as front:
        yield front.url


@pytest.fixture
def check_whole(api, kestra):
    """Fills Kestra, and returns the check that all of it is here, once."""
    names = [f"{api.tenant}x{number}" for number in range(3)]
    for message in "abc":
        kestra.deploy(flow("report", task=f"type: Log, message: {message}", more=DAILY))
    kestra.trigger("shop", "report", "t", "2126-01-01T00:00:00Z", disabled=True)
    for name in names:
        kestra.files["shop"][f"/{name}"] = name.encode()
        kestra.set("shop", name, "STRING", name, expirationDate="2126-01-01T00:00:00Z")
        kestra.stored[uri := f"kestra:///shop/report/executions/{name}/inputs/f/a"] = name.encode()
        kestra.record(ended(name, inputs={"f": uri}), lines(2))

    def check():
        assert (revisions(api, "report"), holds(api)) == ([(n, "1.3") for n in (1, 2, 3)], {("shop", None)})
        assert [each["state"]["disabled"] for each in api.ok("GET /triggers/search")["results"]] == [True]
        assert [each["version"] for each in api.ok("GET /namespaces/shop/kv")] == [1, 1, 1]
        for each in api.search(total=len(names)):
            stored = api.get(f"/executions/{(name := each['id'])}/file", params={"path": each["inputs"]["f"]})
            assert [stored.text, file(api, f"/{name}").text, value(api, name)[1]] == [name] * 3
        assert imported("--with-history") == "shop: 1 trigger\n"
        until(lambda: all(log_of(api, name) for name in names))
        assert [log_of(api, name) for name in names] == [["0", "1"]] * 3

    return check


def test_the_command_is_killed_again_and_again(server, check_whole, tmp_path):
    points = ["/shop/keys", "/shop/flows", "/shop/executions"]

    def cuts(route):
        if is_due := route.endswith(points[0]):
            [*processes.outputs][-1].kill()
        return is_due

    with Processes(tmp_path) as processes, relay(server, cuts) as url:
        while points:
            history = ["--with-history"] * (len(points) == 1)  # It would otherwise come before its turn.
            assert processes.start(HEADRACE, "import", *history, "--server", url).wait(60) == -SIGKILL
            del points[0]
    imported("--with-history")
    check_whole()


def test_the_server_goes_away_after_each_kind_of_change(server, check_whole):
    seen = set()

    def cuts(route):
        is_new = route not in seen
        seen.add(route)
        return is_new

    with relay(server, cuts) as url:
        while (run := called("import", "--with-history", "--server", url)).status:
            assert "No answer came" in run.refusal()
    assert len(seen) == 9
    check_whole()


def test_the_server_fails_between_the_logs_and_their_executions(server, check_whole, monkeypatch):
    def write(records, write=server.installation.log.write):
        if any(each.topic == JOURNAL for each in records):
            raise Unavailable("Kafka is down")
        return write(records)

    with monkeypatch.context() as patch:
        patch.setattr(server.installation.log, "write", write)
        assert "Kafka is down" in imported("--with-history", status=2)
    imported("--with-history")
    check_whole()


def test_a_cut_over_that_stops_between_two_releases_goes_on(server, api, kestra):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    kestra.deploy(flow("child", "shop.eu"))
    for name in "ab":
        kestra.deploy(flow(name, more=DAILY))
        kestra.trigger("shop", name, "t", (today - timedelta(days=3)).isoformat())
    imported()
    for name in "ab":
        kestra.trigger("shop", name, "t", today.isoformat(), disabled=True)
    with relay(server, lambda route: route.startswith("DELETE")) as url:
        for left in (2, 1, 0):
            imported("--cut-over", "--namespace", "shop", "--server", url, status=2)
            assert len(holds(api)) == left
    imported("--cut-over", "--namespace", "shop")
    ran = [(it["flowId"], it["trigger"]["variables"]["date"][:10]) for it in api.search(total=2)]
    assert sorted(ran) == [(name, f"{today:%F}") for name in "ab"]


@pytest.mark.parametrize("words", [(), ("--cut-over", "--namespace", "shop")])
def test_a_run_that_a_cut_over_overtakes_is_stopped(server, api, kestra, words):
    def release(route):
        if route.endswith("/imports/shop") and holds(api):
            api.ok("DELETE /holds/shop", 204)

    kestra.deploy(flow("report", more=DAILY))
    kestra.trigger("shop", "report", "t", "2126-01-01T00:00:00Z")
    imported()
    kestra.trigger("shop", "report", "t", "2126-01-01T00:00:00Z", disabled=True)
    kestra.set("shop", "late", "STRING", "x")
    with relay(server, release) as url:
        assert "may have cut it over" in imported(*words, "--server", url, status=2)
    assert value(api, "late") == (None, None)
    api.refused("POST /imports/shop/triggers", 409, json=[{"flowId": "report", "triggerId": "t"}])
    api.refused("POST /imports/shop/flows", 409, json=[{"name": "a", "revisions": [{"source": flow("a")}]}])
    api.refused("PUT /imports/shop", 409, json={})


def test_a_plain_import_between_a_cut_overs_catch_up_and_its_release_loses_no_tick(api, kestra):
    today, cut_over = datetime.now(UTC).strftime("%FT00:00:00Z"), ("--cut-over", "--namespace", "shop")
    kestra.deploy(flow("report", more=DAILY))
    kestra.trigger("shop", "report", "t", today)
    imported()
    kestra.deploy(flow("broken", task="tasks: 1"))
    kestra.trigger("shop", "report", "t", today, disabled=True)
    assert "Nothing has been cut over" in imported(*cut_over, status=1)
    del kestra.flows["shop"]["broken"]
    assert "report/t: Its cut-over has begun" in imported(status=1)
    assert "stays off" not in imported(*cut_over)
    assert api.search(total=1)[0]["trigger"]["variables"]["date"][:10] == today[:10]


def test_the_slower_of_two_first_imports_says_so(server, api, kestra):
    def overtake(route):
        if route.endswith("/holds/a"):
            api.ok("PUT /holds/shop", json={"reason": "Runs in Kestra"})

    kestra.deploy(flow("report", "a"))
    kestra.deploy(flow("report"))
    with relay(server, overtake) as url:
        assert "Another import has just begun on shop" in imported("--server", url, status=2)
