"""`headrace import`, from a stand-in for Kestra's web server that gives what the real engines recorded."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from textwrap import dedent
from zipfile import ZipFile

import pytest

from streams.api.imports.checks import DIFFERENCES
from streams.flow.vault import ENCRYPTED
from streams.history import History
from streams.indexer.writer import rebuild
from streams.user_files.config import read_config
from tests.support.api import YAML, Caller, MemoryServer
from tests.support.command import called
from tests.support.engine import source_of
from tests.support.kestra_server import FakeKestra
from tests.support.shared import CHECKOUT
from tests.support.waiting import until

# Flows, and the executions and storage that Kestra 1.3.0 and 2.0.0 made of them.
RECORDED = json.loads((Path(__file__).parent / "recorded.json").read_text(), parse_float=Decimal)
HOURLY = (
    "triggers: [{id: t, type: Schedule, cron: '0 0 * * *'}, {id: idle, type: Schedule, cron: '0 0 * * *'}]"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MemoryServer(tmp_path_factory.mktemp("server"), retain=True) as server:
        yield server


@pytest.fixture
def api(server, monkeypatch):
    with Caller(server.url) as api:
        monkeypatch.setenv("HEADRACE_SERVER", server.url)
        monkeypatch.setenv("HEADRACE_TENANT", api.tenant)
        yield api


@pytest.fixture
def kestra(request, monkeypatch):
    with FakeKestra(getattr(request, "param", "1.3.0")).serving() as kestra:
        monkeypatch.setenv("HEADRACE_FROM", kestra.url)
        yield kestra


both_versions = pytest.mark.parametrize("kestra", ["1.3.0", "2.0.0"], indirect=True)


def flow(name, namespace="shop", task="type: Log, message: x", more=""):
    return source_of(f"id: {name}\nnamespace: {namespace}\ntasks: [{{id: a, {task}}}]\n{more}")


def imported(*words, status=0):
    ended = called("import", *words)
    assert ended.status == status, ended
    return ended.out + ended.err


def revisions(api, name):
    return [(each["revision"], each["dialect"]) for each in api.ok(f"GET /flows/shop/{name}/revisions")]


def file(api, path, namespace="shop"):
    return api.get(f"/namespaces/{namespace}/files", params={"path": path})


def value(api, key, namespace="shop"):
    found = json.loads(api.get(f"/namespaces/{namespace}/kv/{key}").text, parse_float=Decimal)
    return found.get("type"), found.get("value")


def holds(api):
    return {
        (each["namespace"], each.get("flowId")) for each in api.ok("GET /holds") if "perSecond" not in each
    }


def runs_of(execution):
    return [
        (it["taskId"], it["state"]["current"], it.get("outputs") or {}) for it in execution["taskRunList"]
    ]


def with_recording(kestra):
    for source in RECORDED[kestra.version]["flows"]:
        kestra.deploy(source)
    for execution, logs in RECORDED[kestra.version]["executions"]:
        # The engines' logs were recorded without their times.
        kestra.record(execution, [each | {"timestamp": execution["state"]["endDate"]} for each in logs])
    kestra.passes = {each["id"]: each for each in RECORDED[kestra.version]["passes"]}


@both_versions
def test_everything_comes_over_held_and_a_second_run_brings_only_changes(api, kestra):
    for task in ("type: Log, message: purged", "type: Log, message: x", "tasks: 1", "type: Log, message: y"):
        kestra.deploy(flow("report", task=task))
    del kestra.flows["shop"]["report"][0]
    kestra.deploy(flow("old"))
    kestra.deploy(flow("child", "shop.eu"))
    values = {
        "text": ("STRING", "12"),
        "long": ("NUMBER", Decimal("0.1234567890123456789012")),
        "day": ("DATE", "2030-01-02"),
    }
    for key, typed in values.items():
        kestra.set("shop", key, *typed, description="Zwölf", expirationDate="2126-01-01T00:00:00Z")
    kestra.set("only.keys", "lock", "BOOLEAN", True)
    kestra.files["shop"] = {"/sql/a b&ü.sql": b"one", "/pack.zip": b"PK", "/old": b""}

    imported()
    dialect = kestra.version[:3]
    assert revisions(api, "report") == [(2, dialect), (4, dialect)]
    assert {key: value(api, key) for key in values} == values
    assert {(it["description"], it["expirationDate"]) for it in api.ok("GET /namespaces/shop/kv")} == {
        ("Zwölf", "2126-01-01T00:00:00Z")
    }
    assert {path: file(api, path).content for path in kestra.files["shop"]} == kestra.files["shop"]
    assert holds(api) == {("shop", "report"), ("shop", "old"), ("shop.eu", None)}
    assert "shop: nothing new" in imported()

    api.ok("PUT /namespaces/shop/kv/ours", content="1")
    api.ok("PUT /namespaces/shop/kv/day", content="edited")
    del kestra.flows["shop"]["old"], kestra.keys["shop"]["long"], kestra.files["shop"]["/old"]
    kestra.set("shop", "text", "STRING", "13")
    assert "shop: 3 deletions, 1 key\n" in imported()
    assert [value(api, key)[1] for key in ("ours", "day", "long", "text")] == [1, "edited", None, "13"]
    assert (file(api, "/old").status_code, api.get("/flows/shop/old").status_code) == (404, 404)
    assert value(api, "lock", "only.keys") == ("BOOLEAN", True)


def test_a_flow_that_cannot_come_is_named_and_no_older_revision_takes_its_place(api, kestra):
    kestra.deploy(flow("fine"))
    kestra.deploy(flow("query"))
    kestra.deploy(flow("query", task="type: io.kestra.plugin.mongodb.Find, uri: \"{{ secret('URI') }}\""))
    kestra.deploy(flow("price", more="inputs: [{id: p, type: FLOAT}]"))
    report = imported("--dry-run", status=1)
    for line in ("io.kestra.plugin:plugin-mongodb\n          shop.query", "lacks:\n     1  URI", "2 of 3"):
        assert line in report
    assert "A FLOAT input\n          shop.price" in report
    assert (api.ok("GET /flows/shop"), holds(api)) == ([], set())

    assert "the flow query: " in imported(status=1)
    assert [each["id"] for each in api.ok("GET /flows/shop")] == ["fine", "price"]
    api.ok("PUT /flows/shop/fine", content=flow("fine", task="type: Log, message: ours"), headers=YAML)
    kestra.deploy(flow("fine", task="type: Log, message: theirs"))
    assert "changed both here and in Kestra" in imported("--leave", "shop.query", status=1)
    imported("--leave", "shop.query", "--leave", "shop.fine")
    assert "ours" in api.ok("GET /flows/shop/fine?source=true")["source"]


@both_versions
def test_after_a_cut_over_each_tick_has_run_on_one_engine(api, kestra):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    days = [(today - timedelta(days=back)).strftime("%FT%TZ") for back in (3, 1, 0)]
    cut_over = ("--cut-over", "--namespace", "shop.eu")
    kestra.deploy(flow("parent"))
    kestra.deploy(flow("report", "shop.eu", more=HOURLY))
    kestra.trigger("shop.eu", "report", "t", days[0])
    kestra.trigger("shop.eu", "report", "idle", days[0], disabled=True)
    assert "has not been imported" in imported(*cut_over, status=2)
    imported()
    running = {"id": "busy", "namespace": "shop.eu", "state": {"current": "PAUSED", "startDate": days[0]}}
    kestra.record(running)
    refusal = imported(*cut_over, status=2)
    assert "off in Kestra: report/t\n" in refusal
    assert "kill them: busy" in refusal
    assert api.search() == []

    running["state"]["current"] = "SUCCESS"
    kestra.trigger("shop.eu", "report", "t", days[1], disabled=True)
    kestra.set("shop.eu", "last", "STRING", "caught up")
    assert "report/idle stays off" in imported(*cut_over)
    ran = api.search("state=SUCCESS", total=2)
    assert sorted(each["trigger"]["variables"]["date"][:10] for each in ran) == [day[:10] for day in days[1:]]
    assert holds(api) == {("shop", "parent")}

    kestra.set("shop.eu", "last", "STRING", "stale")
    assert "left alone" in imported()
    assert (value(api, "last", "shop.eu")[1], holds(api)) == ("caught up", {("shop", "parent")})


def test_a_namespace_that_is_partly_released_is_not_cut_over(api, kestra):
    for each in (flow("a"), flow("b"), flow("c", "shop.eu")):
        kestra.deploy(each)
    imported()
    api.deploy(flow("ours"))
    assert "shop: nothing new" in imported()
    api.ok("DELETE /holds/shop/a", 204)
    assert "run here already" in imported("--cut-over", "--namespace", "shop", status=2)
    assert holds(api) == {("shop", "b"), ("shop.eu", None)}


def test_shadow_takes_files_secrets_retries_and_resumes_as_recorded(kestra):
    def state(*names):
        history = [{"state": name, "date": f"2026-01-01T00:00:0{n}Z"} for n, name in enumerate(names)]
        return {"current": names[-1], "startDate": history[0]["date"], "histories": history}

    source = """
    inputs: [{id: f, type: FILE}, {id: s, type: SECRET}]
    tasks:
      - {id: wait, type: Pause, onResume: [{id: word, type: STRING}]}
      - {id: say, type: Return, format: "{{ outputs.wait.onResume.word }} {{ trigger.date }}"}
      - id: get
        type: a.b.Plugin
        key: "{{ secret('K') }}"
        retry: {type: constant, interval: PT1S, maxAttempts: 2}
    """
    kestra.deploy(source_of("id: flow\nnamespace: shop" + dedent(source)))
    done, attempts = state("CREATED", "SUCCESS"), [{"state": state(each)} for each in ("FAILED", "SUCCESS")]
    runs = {
        "wait": {"outputs": {"resumed": {}, "onResume": {"word": "yes"}}},
        "say": {"outputs": {"value": "yes today"}},
        "get": {"attempts": attempts},
    }
    execution = {
        "id": "one",
        "namespace": "shop",
        "flowId": "flow",
        "flowRevision": 1,
        "state": state("CREATED", "PAUSED", "RESTARTED", "SUCCESS"),
        "trigger": {"id": "t", "type": "Schedule", "variables": {"date": "today"}},
        "inputs": {
            "f": "kestra:///shop/flow/executions/one/inputs/f/a",
            "s": {"type": ENCRYPTED, "value": "x"},
        },
        "taskRunList": [{"id": name, "taskId": name, "state": done} | more for name, more in runs.items()],
    }
    kestra.record(execution)
    assert called("import", "--shadow").out.startswith("Compared: 1. Different: 0. Partly unknown: 0.")


@both_versions
def test_history_is_read_only_fires_nothing_and_survives_a_rebuild(server, api, kestra, folder):
    with_recording(kestra)
    api.deploy(flow("listener", "alerts", more="triggers: [{id: t, type: Flow}]"))
    imported("--with-history")
    api.search(total=len(kestra.by_id))
    assert "execution" not in imported("--with-history")
    for name, theirs in kestra.by_id.items():
        ours = json.loads(api.get(f"/executions/{name}").text, parse_float=Decimal)
        for part in ("flowRevision", "inputs", "outputs"):
            assert ours.get(part) == theirs.get(part)
        passes = [each for each in kestra.passes.values() if each["parentId"] == name]
        assert runs_of(ours) == [run for each in (theirs, *passes) for run in runs_of(each)]
        until(lambda name=name: len(api.ok(f"GET /logs/{name}")) == len(kestra.logs[name]))
    failed = api.search("state=FAILED")[0]["id"]
    for action in ("restart", "replay"):
        assert "ran on Kestra" in api.refused(f"POST /executions/{failed}/{action}", 409)
    api.ok(f"DELETE /executions/{failed}", 204)
    imported("--with-history")
    with closing(History(f"sqlite:///{folder}/again.db")) as again:
        again.migrate()
        rebuild(server.installation.log, again)
        assert {each.head.id for each in again.search(api.tenant).results} == kestra.by_id.keys() - {failed}


@both_versions
def test_shadow_agrees_with_kestra_until_a_flow_would_go_another_way(kestra):
    with_recording(kestra)
    assert imported("--shadow").startswith("Compared: 4. Different: 0. Partly unknown: 0.")
    kestra.flows["shop"]["order"][0]["source"] = kestra.flows["shop"]["order"][0]["source"].replace(
        "> 5", "> 9"
    )
    report = imported("--shadow", status=1)
    for line in ("task small would have run", "task large would not have run", "state: SUCCESS → FAILED"):
        assert line in report
    del kestra.flows["shop"]["child"]
    assert "the rest is unknown: Kestra no longer has that revision of shop.child" in imported(
        "--shadow", status=1
    )


@pytest.mark.parametrize("version", RECORDED)
def test_an_export_and_a_storage_give_the_newest_of_each(api, folder, version):
    for path, text in RECORDED[version]["storage"].items():
        (folder / "kestra" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "kestra" / path).write_text(text)
    with ZipFile("flows.zip", "w") as archive:
        archive.writestr("shop-report.yml", "\ufeff" + flow("report").replace("\n", "\r\n"))
    assert "--from flows.zip --from-storage" in called("eval", "x", "--storage", "kestra").refusal()
    imported("--from", "flows.zip", "--from-storage", "kestra")
    assert "nothing new" in imported("--from", "flows.zip")
    assert (revisions(api, "report"), holds(api)) == ([(1, "1.3")], {("shop", None)})
    assert file(api, "/sql/q.sql", "shop.eu").text == "two"
    assert [value(api, key, "shop.eu") for key in ("text", "count", "open", "wait", "map")] == [
        ("STRING", "12"),
        ("NUMBER", Decimal("1.2345678901234567e19")),
        ("BOOLEAN", True),
        ("DURATION", "PT1H"),
        ("JSON", {"a": [1, Decimal("2.5"), "é"]}),
    ]
    assert value(api, "moment", "shop.eu")[0] == "DATETIME"
    keys = {each["key"]: each for each in api.ok("GET /namespaces/shop.eu/kv")}
    assert (keys["text"]["description"], keys["wait"]["expirationDate"][:3]) == ("Zwölf", "212")


def test_kestras_settings_become_a_config_file(folder):
    (folder / "application.yml").write_text(
        "datasources: {pg: {password: hidden}}\n"
        "kestra.plugins:\n  defaults: [{type: a.B, values: {apiKey: '${KEY}', n: '007', at: 1.50}}]\n"
        "  configurations: [{type: a.B}]\n"
        "---\nkestra: {variables: {globals: {myHost: db, A_B: 1}}}"
    )
    ended = called("import", "--from", "application.yml")
    (folder / "config.yaml").write_text(ended.out)
    config = read_config(folder / "config.yaml")
    assert config.plugin_defaults == [{"type": "a.B", "values": {"apiKey": "${KEY}", "n": "007", "at": 1.5}}]
    assert (config.globals, "hidden" in ended.out) == ({"my-host": "db", "a-b": 1}, False)
    assert "${KEY}" in ended.err
    assert "configurations is not carried" in ended.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--namespace shpo", "no namespace shpo"),
        ("--cut-over", "--namespace"),
        ("--dry-run --cut-over", "only one"),
        ("--from-tenant other", "Kestra: Not Found"),
        ("--from none.zip", "none.zip"),
        ("--from none.zip --shadow", "only in Kestra's API"),
    ],
)
def test_a_mistake_is_named(kestra, words, cause):
    assert cause in called("import", *words.split()).refusal()


def test_each_difference_of_the_dry_run_is_in_the_manual():
    manual = (CHECKOUT / "docs/reference/compatibility.md").read_text()
    assert [each for each in DIFFERENCES if f"\n| {each}" not in manual] == []
