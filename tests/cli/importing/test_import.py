"""`headrace import`, from a stand-in for Kestra's web server that gives what the real engines recorded."""

import json
import re
from base64 import b64encode
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from textwrap import dedent
from zipfile import ZipFile

import pytest

from streams.api.imports.checks import DIFFERENCES
from streams.cli.importing import sources
from streams.flow.vault import ENCRYPTED
from streams.history import History
from streams.indexer.writer import rebuild
from streams.user_files.config import read_config
from tests.support.api import YAML, Caller
from tests.support.command import called
from tests.support.engine import source_of
from tests.support.http_server import serving
from tests.support.importing import ended, file, flow, holds, imported, lines, log_of, revisions, value
from tests.support.shared import CHECKOUT
from tests.support.waiting import until

# Flows, and the executions and storage that Kestra 1.3.0 and 2.0.0 made of them.
RECORDED = json.loads((Path(__file__).parent / "recorded.json").read_text(), parse_float=Decimal)
HOURLY = (
    "triggers: [{id: t, type: Schedule, cron: '0 0 * * *'}, {id: idle, type: Schedule, cron: '0 0 * * *'}]"
)


both_versions = pytest.mark.parametrize("kestra", ["1.3.0", "2.0.0"], indirect=True)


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
    uris = re.findall(r'kestra://[^"]+', json.dumps([kestra.by_id, kestra.passes], default=str))
    kestra.stored = {uri: uri.encode() for uri in uris}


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
    kestra.trigger("shop.eu", "report", "t", days[1], disabled=True, evaluateRunningDate=days[1])
    assert "Restart on them: report/t" in imported(*cut_over, status=2)
    kestra.trigger("shop.eu", "report", "t", days[1], disabled=True)
    kestra.set("shop.eu", "last", "STRING", "caught up")
    assert "report/idle stays off" in imported(*cut_over)
    ran = api.search("state=SUCCESS", total=2)
    assert sorted(each["trigger"]["variables"]["date"][:10] for each in ran) == [day[:10] for day in days[1:]]
    assert holds(api) == {("shop", "parent")}

    kestra.set("shop.eu", "last", "STRING", "stale")
    api.ok("PUT /holds/shop.eu", json={"reason": "Maintenance"})
    assert "left alone" in imported()
    assert value(api, "last", "shop.eu")[1] == "caught up"

    api.ok("DELETE /holds/shop.eu", 204)
    api.ok("PUT /holds/shop.eu", json={"reason": "Runs in Kestra"})  # This is the way back.
    assert "shop.eu: cut over" in imported(*cut_over)
    assert (value(api, "last", "shop.eu")[1], holds(api)) == ("stale", {("shop", "parent")})


def test_a_cut_over_that_cannot_be_one_says_how_to_go_on(api, kestra):
    kestra.deploy(flow("report", more=HOURLY))
    kestra.trigger("shop", "report", "t", "2126-01-01T00:00:00Z")
    imported()
    kestra.deploy(flow("child", "shop.eu"))
    imported()
    assert "hold on the namespace shop" in imported("--cut-over", "--namespace", "shop.eu", status=1)
    api.ok("DELETE /holds/shop", 204)
    said = imported("--cut-over", "--namespace", "shop", status=1)
    assert "on in Kestra too: report/t. Run `headrace hold add namespace shop" in said


def test_what_was_changed_on_both_sides_or_deleted_here_is_named(api, kestra):
    for name in ("edited", "dropped"):
        kestra.deploy(flow(name))
        kestra.set("shop", name, "STRING", "first")
    kestra.files["shop"] = {"/dropped": b""}
    imported()
    api.ok("PUT /flows/shop/edited", content=flow("edited", task="type: Log, message: ours"), headers=YAML)
    api.ok("PUT /namespaces/shop/kv/edited", content="ours")
    for route in ("flows/shop/dropped", "namespaces/shop/kv/dropped", "namespaces/shop/files?path=/dropped"):
        assert api.delete(f"/{route}").is_success
    del kestra.flows["shop"]["edited"]
    kestra.set("shop", "edited", "STRING", "theirs")
    said = imported(status=1)
    assert "the flow edited: It has been changed here, and deleted in Kestra" in said
    assert "the key edited: it was changed on both sides" in said
    assert "the key" not in imported(status=1)
    said = imported("--cut-over", "--namespace", "shop", "--leave", "shop.edited")
    assert re.findall(r"the (\w+) /?dropped: it was deleted here", said) == ["file", "key", "flow"]
    assert "ours" in api.ok("GET /flows/shop/edited?source=true")["source"]


def test_a_storages_keys_that_json_cannot_hold_are_refused(api, folder):
    (keys := folder / "kestra/main/shop/_kv").mkdir(parents=True)
    stored = {"a": b'"x nan"', "._a": b"\0\5\xff", "b": b"{{/w==}}", "c": b"nan", "d": b"", "e": b"[1,+inf]"}
    for name, content in stored.items():
        (keys / f"{name}.ion").write_bytes(content)
    ZipFile("flows.zip", "w").close()
    said = imported("--from", "flows.zip", "--from-storage", "kestra", status=1)
    assert sorted(re.findall(r"the key (\S+): .*(not text|nan|empty|inf)", said)) == [
        ("b", "not text"),
        ("c", "nan"),
        ("d", "empty"),
        ("e", "inf"),
    ]
    assert [each["key"] for each in api.ok("GET /namespaces/shop/kv")] == ["a"]


def test_another_hold_does_not_stand_in_for_the_imports(api, kestra):
    kestra.deploy(flow("report"))
    kestra.deploy(flow("report", "tried"))
    api.deploy(flow("ours", "tried"))
    api.ok("PUT /holds/shop", json={"reason": "Maintenance"})
    assert "hold add namespace tried --reason 'Runs in Kestra'" in imported(status=1)
    assert holds(api) == {("shop", None), ("shop", "report")}
    assert "tried: it has flows here already" in imported("--cut-over", "--namespace", "tried", status=1)


def test_a_flow_that_kestra_deletes_and_deploys_again_comes_back(api, kestra):
    kestra.deploy(flow("other"))
    kestra.deploy(flow("report"))
    imported()
    [first] = kestra.flows["shop"].pop("report")
    imported()
    kestra.flows["shop"]["report"] = [first, first | {"revision": 3}]
    imported()
    assert api.ok("GET /flows/shop/report")["revision"] == 3


def test_the_dry_run_names_each_trigger_whose_position_does_not_come(api, kestra, folder):
    bucket = "type: io.kestra.plugin.aws.s3.Trigger, bucket: b, action"
    topic = "type: io.kestra.plugin.kafka.RealtimeTrigger, topic: t, groupId: g, properties: {a: b}"
    triggers = f"""
    triggers:
      - {{id: daily, type: Schedule, cron: "0 0 * * *"}}
      - {{id: known, {bucket}: NONE}}
      - {{id: named, {bucket}: NONE, stateKey: own}}
      - {{id: unknown, {bucket}: NONE}}
      - {{id: deletes, {bucket}: DELETE}}
      - {{id: group, {topic}}}
      - {{id: since, {topic}, since: "2026-01-01T00:00:00Z"}}
      - {{id: any, type: Flow}}
      - {{id: both, type: Flow, preconditions: {{id: p, flows: [{{namespace: shop, flowId: a}}]}}}}
      - {{id: mail, type: io.kestra.plugin.email.MailReceivedTrigger}}
    """
    kestra.deploy(source := flow("f", more=dedent(triggers)))
    for key in ("shop_f_known", "own"):
        kestra.set("shop", key, "STRING", "[]", description="trigger state")
    lost = {"unknown", "since", "both", "mail"}
    assert set(re.findall(r"shop\.f/(\w+)", imported("--dry-run", status=1))) == lost
    with ZipFile("flows.zip", "w") as archive:
        archive.writestr("f.yml", source)
    report = imported("--from", "flows.zip", "--dry-run", status=1)
    assert set(re.findall(r"shop\.f/(\w+)", report)) == lost | {"daily", "known", "named"}


@both_versions
def test_logs_come_whole_however_they_fit_on_kestras_pages(api, kestra, monkeypatch):
    monkeypatch.setattr(sources, "LINES_AT_ONCE", 10)
    kestra.deploy(flow("report"))
    sizes = {f"{api.tenant}x{number}": size for number, size in enumerate([0, 1, 2, 25, 10, 0, 1, 3, 1, 1])}
    for name, size in sizes.items():
        kestra.record(ended(name, taskRunList=[]), lines(size))
    imported("--with-history")
    api.search(total=len(sizes))
    until(lambda: all(log_of(api, name) == list(map(str, range(size))) for name, size in sizes.items()))


@pytest.mark.parametrize("kestra", ["2.0.0"], indirect=True)
def test_kestra_2_is_asked_for_no_outputs_that_cannot_be_there_and_for_all_that_can(api, kestra):
    kestra.deploy(flow("report"))
    kestra.deploy(flow("report", more="outputs: [{id: o, type: STRING, value: x}]"))
    run = {"taskId": "a", "state": ended("")["state"]}
    runs = [run | {"id": "r0", "outputs": {"n": 1}}, *(run | {"id": f"r{n}"} for n in (1, 2, 3))]
    requests = {  # how many each may cost, and what it has
        "short": (2, {"taskRunList": runs[:1]}),
        "long": (3, {"taskRunList": runs}),
        "upgraded": (6, {"taskRunList": runs}),
        "gives": (3, {"taskRunList": runs[:1], "flowRevision": 2, "outputs": {"o": "x"}}),
        "failed": (3, {"taskRunList": runs[:1], "flowRevision": 2}),
        "orphan": (3, {"taskRunList": runs[:1], "flowId": "gone", "outputs": {"o": "x"}}),
    }
    for name, (_, parts) in requests.items():
        kestra.record(ended(api.tenant + name, **parts))
    kestra.before_upgrade.add(f"{api.tenant}upgraded")
    imported("--with-history")
    for ours in api.search(total=len(requests)):
        count, theirs = requests[ours["id"].removeprefix(api.tenant)]
        assert (ours.get("outputs"), runs_of(ours)) == (theirs.get("outputs"), runs_of(theirs))
        assert sum(ours["id"] in path for path in kestra.asked) == count


def test_history_keeps_to_its_tenant_and_namespace(server, api, kestra):
    kestra.deploy(flow("report"))
    kestra.record(ended(api.tenant, inputs={"purged": f"kestra:///shop/report/executions/{api.tenant}/a/b"}))
    imported("--with-history")
    api.search(total=1)
    with Caller(server.url) as other:
        assert "in use in another tenant" in imported("--with-history", "--tenant", other.tenant, status=1)
    route, own = "POST /imports/shop/executions/files", "kestra:///shop/f/executions/e/inputs/a"
    for path in ("shop/_files/f/executions/e/a", "shop/eu/f/executions/e/inputs/a", "shop/_kv/a.json"):
        api.refused(route, 422, params={"path": f"kestra:///{path}"}, files={"fileContent": b""})
    for content in (b"first", b"second"):
        api.ok(route, params={"path": own}, files={"fileContent": content})
    assert server.installation.services.files.read(api.tenant, own) == b"first"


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
    for name, each in kestra.passes.items():
        kestra.logs[name] = [lines(1)[0] | {"executionId": name, "taskRunId": each["taskRunList"][0]["id"]}]
    imported("--with-history")
    api.search(total=len(kestra.by_id))
    assert "execution" not in imported("--with-history")
    for name, theirs in kestra.by_id.items():
        ours = json.loads(api.get(f"/executions/{name}").text, parse_float=Decimal)
        for part in ("flowRevision", "inputs", "outputs"):
            assert ours.get(part) == theirs.get(part)
        passes = [each for each in kestra.passes.values() if each["parentId"] == name]
        assert runs_of(ours) == [run for each in (theirs, *passes) for run in runs_of(each)]
        count = len(kestra.logs[name]) + len(passes)
        until(lambda name=name, count=count: len(log_of(api, name)) == count)
        for uri in re.findall(r'kestra://[^"]+', json.dumps(ours, default=str)):
            assert api.get(f"/executions/{name}/file", params={"path": uri}).text == uri
    failed = api.search("state=FAILED")[0]["id"]
    for action in ("restart", "replay"):
        assert "ran on Kestra" in api.refused(f"POST /executions/{failed}/{action}", 409)
    counts = [
        called("execution", "bulk", it, "--state", "FAILED", "--dry-run") for it in ("replay", "delete")
    ]
    assert ["It would" in each.out for each in counts] == [False, True]
    api.ok(f"DELETE /executions/{failed}", 204)
    api.search(total=len(kestra.by_id) - 1)
    assert "execution" not in imported("--with-history")
    files, left = server.installation.services.files, {uri for uri in kestra.stored if failed not in uri}
    until(lambda: set(files.list(api.tenant, "kestra:///shop/order")) == left != kestra.stored.keys())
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
    (folder / "kestra/main/shop/eu/_kv/state.ion").write_bytes(b"{{%s}}" % b64encode('["é"]'.encode()))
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
    assert value(api, "state", "shop.eu") == ("STRING", '["é"]')
    assert value(api, "moment", "shop.eu")[0] == "DATETIME"
    keys = {each["key"]: each for each in api.ok("GET /namespaces/shop.eu/kv")}
    assert (keys["text"]["description"], keys["wait"]["expirationDate"][:3]) == ("Zwölf", "212")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "it is empty"), (flow("a b"), "a b"), (flow("a", task="type: Fail"), "has the flow shop.a too")],
)
def test_a_bad_file_in_an_export_is_named(folder, text, cause):
    with ZipFile("flows.zip", "w") as archive:
        archive.writestr("good.yml", flow("a"))
        archive.writestr("bad.yml", text)
    assert re.search(f"bad.yml.*{cause}", called("import", "--from", "flows.zip").refusal())


def test_kestras_settings_become_a_config_file(folder):
    (folder / "application.yml").write_text(
        "datasources: {pg: {password: hidden}}\n"
        "kestra.plugins:\n  defaults: [{type: a.B, values: {apiKey: '${KEY}', n: '007', at: 1.50}}]\n"
        "  configurations: [{type: a.B, values: {a-b: 1}}, {type: io.kestra.plugin.core.flow.Subflow}]\n"
        "---\nkestra: {variables: {globals: {myHost: db, A_B: 1}}}"
    )
    done = called("import", "--from", "application.yml")
    (folder / "config.yaml").write_text(done.out)
    config = read_config(folder / "config.yaml")
    assert config.plugin_defaults == [{"type": "a.B", "values": {"apiKey": "${KEY}", "n": "007", "at": 1.5}}]
    assert (config.globals, "hidden" in done.out) == ({"my-host": "db", "a-b": 1}, False)
    assert "${KEY}" in done.err
    assert [(each.type, each.values) for each in config.plugin_configurations] == [("a.B", {"a-b": 1})]
    assert "flow.Subflow is not carried" in done.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--namespace shpo", "no namespace shpo"),
        ("--cut-over", "--namespace"),
        ("--dry-run --cut-over", "only one"),
        ("--from-tenant other", "Kestra: Not Found"),
        ("--from ftp://127.0.0.1", "must be an http://"),
        ("--from-token \x01", "--from-token has a character"),
        ("--from none.zip", "none.zip"),
        ("--from none.zip --shadow", "only in Kestra's API"),
    ],
)
def test_a_mistake_is_named(kestra, words, cause):
    assert cause in called("import", *words.split()).refusal()


@pytest.mark.parametrize("is_proxied", [False, True])
def test_kestra_gets_the_login_and_its_refusal_says_how_to_give_one(monkeypatch, is_proxied):
    seen = []

    class Refuses(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.headers["Authorization"], self.headers["Proxy-Authorization"]))
            self.send_error(401)

    def basic(pair):
        return f"Basic {b64encode(pair.encode()).decode()}"

    with serving(Refuses) as server:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", server.url.replace("//", "//p:q@") * is_proxied)
        for words in (("--from-basic-auth", "ü:b"), ("--from-token", "t"), ()):
            said = called("import", "--from", server.url.replace("//", "//u:hidden@"), *words).refusal()
            assert "Use --from-basic-auth" in said and "hidden" not in said
    of_proxy = basic("p:q") if is_proxied else None
    assert seen == [(each, of_proxy) for each in (basic("ü:b"), "Bearer t", basic("u:hidden"))]


def test_each_difference_of_the_dry_run_is_in_the_manual():
    manual = (CHECKOUT / "docs/reference/compatibility.md").read_text()
    assert [each for each in DIFFERENCES if f"\n| {each}" not in manual] == []
