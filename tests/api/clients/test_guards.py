"""What the routes for Kestra's clients refuse, hide and leave as it was."""

import csv
from dataclasses import replace
from io import BytesIO, StringIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from streams.api.auth.access import Access
from streams.api.flows.sources import with_value
from streams.api.limits import BODY_BYTES_MAX
from streams.api.routes import outputs
from streams.flow.vault import SEALED
from tests.support.api import Caller, MemoryServer
from tests.support.engine import source_of
from tests.support.flows import HELLO, PAUSES, named

READER = "r" * 16
KEEPS_SECRETS = """
inputs: [{id: password, type: SECRET}]
triggers: [{id: hook, type: Webhook, key: the-hooks-key}]
tasks:
  - {id: hidden, type: Return, format: "{{ secret('KEY') }}"}
  - {id: large, type: Return, format: "{% for n in range(1, 20000) %}0123456789{% endfor %}"}
outputs: [{id: copy, type: STRING, value: "{{ outputs.hidden.value }}"}]
"""


@pytest.fixture
def ended(server, api):
    server.set_secret(api.tenant, "KEY", "swordfish")
    return api.run(KEEPS_SECRETS, inputs={"password": "hunter2"})


def evaluated(api, execution, template):
    return api.ok(f"POST /executions/{execution['id']}/actions/eval", content=template)


def zipped(files):
    with ZipFile(content := BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return {"files": {"fileUpload": ("flows.zip", content.getvalue())}}


def test_eval_sees_no_secret(server, api, ended):
    assert evaluated(api, ended, "{{ inputs.password | upper }}") == {"result": "******"}
    assert evaluated(api, ended, "{{ outputs.hidden.value | base64encode | base64decode }}") == {
        "result": "******"
    }
    assert "secret" in evaluated(api, ended, "{{ secret('KEY') }}")["error"]
    everything = evaluated(api, ended, "{{ [inputs, outputs, execution] | toJson }}")["result"]
    assert all(each not in everything for each in ("swordfish", "hunter2", SEALED))
    vault = server.installation.vault(api.tenant)
    vault.secrets.add("swordfish")
    copied = vault.seal("swordfish")
    assert evaluated(api, ended, copied) == {"result": copied}


def test_eval_reads_stored_values_and_runs_that_have_not_ended(api, ended):
    assert evaluated(api, ended, "{{ outputs.large.value | length }}") == {"result": "200000"}
    api.deploy(PAUSES)
    paused = api.reach(api.start()["id"], "PAUSED")
    assert evaluated(api, paused, "{{ tasks.gate.state }}") == {"result": "PAUSED"}
    assert "Unable to find `nothing`" in evaluated(api, paused, "{{ nothing }}")["error"]
    api.refused(f"POST /executions/{paused['id']}/eval/none", 404, content="x")


def test_eval_does_no_work_without_a_bound_and_reaches_nothing(server, api):
    execution = api.run(HELLO)
    for template in (
        "{% for a in range(1, 9999) %}{% for b in range(1, 9999) %}{% endfor %}{% endfor %}",
        f"{{{{ '{'a' * 50}!' | replace({{'(a+)+$': ''}}, regexp=true) }}}}",
        "{{ 1 | jq('repeat(.)') }}",
        f"{{{{ http('{server.url}/health/live') }}}}",
        "{{ read('a.txt') }}",
    ):
        assert "Only a task can render this" in evaluated(api, execution, template)["error"]


def test_eval_reads_only_so_many_task_runs(api, monkeypatch):
    monkeypatch.setattr(outputs, "READS_MAX", 50)
    execution, template = api.run(HELLO), "{% for n in range(1, N) %}{{ errorLogs() | length }}{% endfor %}"
    assert evaluated(api, execution, template.replace("N", "3")) == {"result": "000"}
    assert "so many task runs" in evaluated(api, execution, template.replace("N", "99"))["error"]


def test_a_reader_gets_no_secret_and_no_webhooks_key(server, api, ended):
    url = server.add_api(Access(tokens=[f"board:{api.tenant}:read:{READER}"]))
    flow, hidden = [{"namespace": "test", "id": "flow"}], ended.run("hidden")["id"]
    with Caller(url, api.tenant, headers={"Authorization": f"Bearer {READER}"}) as reader:
        reader.refused(f"POST /executions/{ended['id']}/eval", 403, content="{{ envs }}")
        assert reader.ok(f"GET /outputs/executions/{ended['id']}") == {"copy": "******"}
        assert "swordfish" not in str(reader.ok(f"GET /outputs/tasks/{ended['id']}/{hidden}"))
        assert reader.ok("GET /flows/source?q=the-hooks")["total"] == 0
        for export in (reader.get("/flows/export/by-query"), reader.post("/flows/export/by-ids", json=flow)):
            assert "hidden-from-readers" in ZipFile(BytesIO(export.content)).read("test-flow.yml").decode()
    assert api.ok("GET /flows/source?q=the-hooks")["total"] == 1
    assert api.ok(f"GET /outputs/{ended['id']}/{hidden}") == {"value": "swordfish"}


def test_another_tenant_changes_nothing_and_sees_nothing(server, api):
    execution_id = api.run(HELLO)["id"]
    api.ok("POST /namespaces", json={"id": "ours"})
    api.search(total=1)
    with Caller(server.url) as other:
        other.ok(f"DELETE /logs/{execution_id}")
        other.ok("DELETE /logs/test/flow")
        assert other.ok("DELETE /flows/delete/by-query?all=true") == {"count": 0}
        assert other.ok("POST /executions/latest", json=[{"namespace": "test", "id": "flow"}]) == []
        assert other.ok("GET /namespaces/search")["total"] == 0
    assert api.ok(f"GET /logs/{execution_id}") and api.ok("GET /flows/test/flow")


def test_a_tenant_may_have_the_name_of_a_route_that_is_not_served(server):
    with Caller(server.url, "users") as caller:
        assert caller.ok("GET /flows/search")["total"] == 0
        caller.refused("GET /dashboards", 501)


@pytest.mark.parametrize(
    "route",
    ["DELETE /flows/delete", "POST /flows/disable", "POST /triggers/set-disabled", "POST /triggers/unlock"],
)
def test_an_action_by_query_needs_a_filter(api, route):
    for query in ("", "?namespace="):
        assert "all=true" in api.refused(f"{route}/by-query{query}", 422)


def test_no_flow_is_changed_if_one_is_unknown_and_none_twice(api):
    api.deploy(HELLO)
    ids = [{"namespace": "test", "id": each} for each in ("flow", "none")]
    assert "test.none" in api.refused("POST /flows/disable/by-ids", 400, json=ids)
    [skipped] = api.ok("POST /flows/enable/by-ids", json=ids[:1])["skipped"]
    assert (skipped["message"], api.ok("GET /flows/test/flow")["revision"]) == (
        "The flow is already enabled",
        1,
    )


@pytest.mark.parametrize(
    ("source", "changed"),
    [
        ("# Zoë 😀\nid: a\n", "# Zoë 😀\ndisabled: true\nid: a\n"),
        (
            "id: é😀\ndisabled: no  # why\nb: {disabled: no}",
            "id: é😀\ndisabled: true  # why\nb: {disabled: no}",
        ),
        ("  id: a\r\n  b: [c]\r\n", "  disabled: true\r\n  id: a\r\n  b: [c]\r\n"),
        ('{"id": "a", "disabled": false}', '{"id": "a", disabled: true}'),
        ('{"id": "a"}', '{disabled: true, "id": "a"}'),
        ("a: &no false\ndisabled: *no\n", "a: &no false\ndisabled: true\n"),
        ("disabled:\nid: disabled\n", "disabled: true\nid: disabled\n"),
        ("id: a\n---\n---\nid: b\n", "disabled: true\nid: a\n---\n---\ndisabled: true\nid: b\n"),
        ("id: [", "id: ["),
    ],
)
def test_one_value_of_a_source_is_changed_and_the_rest_kept(source, changed):
    assert with_value(source, "disabled", "true") == changed


def test_an_import_takes_a_zip_as_people_make_it(api):
    saved = "\ufeff" + source_of(HELLO).replace("\n", "\r\n")
    files = {"a/flow.YAML": saved, "__MACOSX/a/._flow.YAML": "\0", "README.md": "#", "bad.yml": "id: bad"}
    assert "bad.yml:" in api.refused("POST /flows/import?failOnError=true", 422, **zipped(files))
    assert api.ok("GET /flows/test") == []
    assert api.ok("POST /flows/import", **zipped(files)) == ["bad.yml"]
    assert api.start(wait=True).state == "SUCCESS"


def test_an_import_that_is_empty_too_large_or_damaged_is_refused(api):
    api.refused("POST /flows/import", 422, **zipped({"README.md": "#"}))
    api.refused("POST /flows/test?delete=true", 422, **zipped({}))
    api.refused("POST /flows/import", 413, **zipped({"a.yml": " " * (BODY_BYTES_MAX + 1)}))
    api.refused("POST /flows/import", 422, files={"fileUpload": ("flows.zip", b"PK")})


def test_an_export_loses_no_flow_whose_file_would_have_anothers_name(api):
    api.deploy(named("c", HELLO, "a-b"), named("b-c", HELLO, "a"))
    assert ZipFile(BytesIO(api.get("/flows/export/by-query").content)).namelist() == [
        "a-b-c.yml",
        "a-b-c~2.yml",
    ]


def test_text_in_a_table_is_no_formula(api):
    api.deploy(f"description: '=1+1, \"so\"'\n{HELLO}")
    [row] = csv.DictReader(StringIO(api.get("/flows/export/by-query/csv").text))
    assert row["description"] == '\'=1+1, "so"'


def test_a_move_replaces_nothing(api):
    for path in ("a/one", "b/two", "file"):
        api.ok(f"POST /namespaces/test/files?path={path}", files={"fileContent": ("f", path)})
    for source, target, status in (
        ("a/one", "b/two", 409),
        ("a", "b", 409),
        ("a/one", "file/one", 409),
        ("a", "a/inner", 422),
        ("/", "c", 422),
        ("none", "c", 404),
    ):
        api.refused(f"PUT /namespaces/test/files?from={source}&to={target}", status)
    api.refused("POST /namespaces/test/files/directory?path=file/inner", 409)
    api.ok("PUT /namespaces/test/files?from=a/one&to=b/100%25 é")
    assert api.ok("GET /namespaces/test/files/search?q=*") == ["/b/100% é", "/b/two", "/file"]


def test_switching_a_flow_never_changes_its_dialect(tmp_path):
    with MemoryServer(tmp_path) as server, Caller(server.url) as api:
        api.deploy(HELLO)
        installation = server.installation
        installation.catalog.configure(0, replace(installation.settings, dialects={"test": "2.0"}))
        assert api.ok("POST /flows/disable/by-query?namespace=test")["count"] == 1
        assert api.ok("GET /flows/test/flow")["dialect"] == "1.3"
