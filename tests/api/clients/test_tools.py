"""The requests that Kestra's other tools make, as their sources have them. The tools themselves do not run.

The GitHub actions only call them: `deploy-action` and `validate-action` the `kestra` command, and
`github-actions` the commands `flows deploy`, `flows validate` and `nsfiles upload` of `kestractl`.
"""

from io import BytesIO
from zipfile import ZipFile

import pytest

from streams.api.auth.access import Access
from tests.support.api import YAML, Caller
from tests.support.engine import source_of
from tests.support.flows import HELLO, SLEEPS, named

TOKEN = "t" * 16
ONE, TWO, BROKEN = (source_of(each) for each in (named("one"), named("two"), named("broken", "tasks: []")))


def as_form(**files):
    return {"files": [("flows", (f"{name}.yml", text, YAML["Content-Type"])) for name, text in files.items()]}


def upload(api, path, content, name="file.txt"):
    api.ok(f"POST /namespaces/test/files?path={path}", files={"fileContent": (name, content)})


def ids_in(api, namespace="test"):
    return [each["id"] for each in api.ok(f"GET /flows/{namespace}")]


def test_kestra_flow_validate(api):
    report = api.ok("POST /flows/validate", **as_form(a=ONE, b="id: [", c=BROKEN, d=TWO))
    assert [(each["index"], each["filename"], "constraints" in each) for each in report] == [
        (0, "a.yml", False),
        (1, "b.yml", True),
        (2, "c.yml", True),
        (3, "d.yml", False),
    ]


def test_kestra_flow_namespace_update(api):
    route = "POST /flows/test?override=false&delete=true"
    api.ok(route, **as_form(a=ONE, b=TWO))
    assert "b.yml:" in api.refused(route, 422, **as_form(a=ONE, b=BROKEN))
    assert "test.one is in two files" in api.refused(route, 422, **as_form(a=ONE, b=ONE))
    assert ids_in(api) == ["one", "two"]
    api.ok(route, **as_form(a=ONE))
    assert ids_in(api) == ["one"]
    api.refused("POST /flows/prod?override=false&delete=false", 422, **as_form(a=ONE))
    api.ok("POST /flows/prod?override=true&delete=false", **as_form(a=ONE))
    assert ids_in(api, "prod") == ["one"]


def test_kestra_flow_updates_and_export(api):
    api.ok("POST /flows/bulk?allowNamespaceChild=true&delete=false&namespace=test", content=ONE, headers=YAML)
    api.deploy(named("other", HELLO, "elsewhere"))
    exported = api.get(
        "/flows/export/by-query?namespace=test", headers={"Accept": "application/octet-stream"}
    )
    assert ZipFile(BytesIO(exported.content)).namelist() == ["test-one.yml"]


def test_kestra_namespace_files_update_and_kv_update(api):
    upload(api, "/sql/old.sql", "old")
    api.ok("DELETE /namespaces/test/files?path=/sql/")
    upload(api, "/sql/new.sql", "new", "new.sql")
    assert api.ok("GET /namespaces/test/files/search?q=sql") == ["/sql/new.sql"]
    assert "all=true" in api.refused("DELETE /namespaces/test/files?path=/", 422)
    api.ok("PUT /namespaces/test/kv/key", json="text", headers={"ttl": "PT1H"})
    assert api.ok("GET /namespaces/test/kv/key")["value"] == "text"


def test_kestractl_asks_for_the_version_with_any_tenants_token(server):
    url = server.add_api(Access(tokens=[f"ci:acme:read:{TOKEN}"]))
    with Caller(url, "acme") as caller:
        caller.refused(f"GET {url}/api/v1/configs", 401)
        configs = caller.ok(f"GET {url}/api/v1/configs", headers={"Authorization": f"Bearer {TOKEN}"})
    assert configs["version"].startswith("1.3.")


def test_kestractl_flows_deploy(api):
    joined = {"content": f"{ONE}\n---\n{TWO}", "headers": {"Content-Type": "application/yaml"}}
    assert [each.get("constraints") for each in api.ok("POST /flows/validate", **joined)] == [None, None]
    assert api.ok("GET /flows/search?page=1&size=1000&filters[namespace][EQUALS]=test")["total"] == 0
    api.refused("GET /flows/test/one?source=false&allowDeleted=false", 404)
    deployed = api.ok("POST /flows/bulk?delete=false", **joined)
    assert [(each["id"], each["revision"], each["draft"]) for each in deployed] == [
        ("one", 1, False),
        ("two", 1, False),
    ]


def test_kestractl_nsfiles_upload_and_delete(api):
    assert api.ok("GET /namespaces/test") == {"id": "test", "deleted": False}
    for folder in ("a", "a/b"):
        api.refused(f"GET /namespaces/test/files/stats?path={folder}", 404)
        api.ok(f"POST /namespaces/test/files/directory?path={folder}")
        assert api.ok(f"GET /namespaces/test/files/stats?path={folder}")["type"] == "Directory"
    upload(api, "a/b/c.py", "pass")
    for path in ("a/b/c.py", "a/b", "a"):
        assert api.ok("GET /namespaces/test/files/directory")
        api.ok(f"DELETE /namespaces/test/files?path={path}")
    assert api.ok("GET /namespaces/test/files/directory") == []


@pytest.mark.parametrize("actions", ["", "actions/"])
def test_kestractl_executions_kill_by_either_path(api, actions):
    api.deploy(SLEEPS)
    running = api.ok("POST /executions/test/flow?wait=false")["id"]
    assert api.delete(f"/executions/{running}/{actions}kill?isOnKillCascade=true").is_success
    assert api.end(running).state == "KILLED"


def test_kestractl_triggers_backfill_sends_a_date(api):
    api.deploy(f"triggers: [{{id: daily, type: Schedule, cron: '0 0 * * *'}}]\n{SLEEPS}")
    daily = {"namespace": "test", "flowId": "flow", "triggerId": "daily", "date": "2030-01-01T00:00:00Z"}
    api.ok("PUT /triggers", json=daily | {"backfill": {"start": "2020-01-01T00:00:00Z"}})
    assert api.ok("PUT /triggers/backfill/pause", json=daily)["backfill"]["paused"]
    assert "backfill" not in api.ok("POST /triggers/backfill/delete", json=daily)


def test_terraform_flow(api):
    """It takes any `constraints` for an error, and a changed `source` for drift."""
    assert "constraints" not in api.ok("POST /flows/validate", content=ONE, headers=YAML)[0]
    assert api.ok("POST /flows", content=ONE, headers=YAML)["source"] == ONE
    assert api.ok("GET /flows/test/one?source=true", headers=YAML)["source"] == ONE
    as_json = {"id": "one", "namespace": "test", "tasks": api.ok("GET /flows/test/one")["tasks"]}
    assert api.ok("PUT /flows/test/one", json=as_json)["revision"] == 2
    api.ok("DELETE /flows/test/one", 204, headers={"Content-Type": "application/json"})
    api.refused("GET /flows/test/one?source=true", 404)


def test_terraform_namespace(api):
    made = {"id": "test", "description": "Ours", "allowedNamespaces": []}
    shown = {"id": "test", "description": "Ours", "deleted": False}
    assert api.ok("POST /namespaces", json=made) == api.ok("GET /namespaces/test") == shown
    api.refused("POST /namespaces", 409, json=made)
    assert "`variables`" in api.refused("PUT /namespaces/test", 422, json=made | {"variables": {"a": 0}})
    off = {"storageIsolation": {"enabled": False, "deniedServices": []}}
    assert api.ok("PUT /namespaces/test", json=made | off | {"description": "New"})["description"] == "New"
    assert "--secrets-dir" in api.refused(
        "PUT /namespaces/test/secrets", 501, json={"key": "A", "value": "b"}
    )
    api.deploy(HELLO)
    api.refused("DELETE /namespaces/test", 409)
    api.ok("DELETE /flows/test/flow", 204)
    api.ok("DELETE /namespaces/test", 204)
    assert api.ok("GET /namespaces/search")["total"] == 0


def test_terraform_file_and_value(api):
    upload(api, "/a/b.py", "pass")
    assert api.get("/namespaces/test/files?path=/a/b.py").text == "pass"
    api.ok("DELETE /namespaces/test/files?path=/a/b.py")
    api.refused("GET /namespaces/test/files?path=/a/b.py", 404)
    api.ok("PUT /namespaces/test/kv/key", content='"5"')
    assert api.ok("GET /namespaces/test/kv/key").items() >= {"type": "STRING", "value": "5"}.items()
