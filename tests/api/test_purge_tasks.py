"""Tasks that purge namespace files, executions' files and revisions, seen through the API."""

import os

import pytest

from streams.storage import execution_uri, namespace_file_uri
from tests.support.api import Caller

CORE = "io.kestra.plugin.core."
LATER = "2100-01-01T00:00:00Z"


@pytest.fixture
def files(server):
    return server.installation.services.files


def purge(api, type_, **properties):
    run = api.run({"namespace": "ops", "tasks": [{"id": "a", "type": CORE + type_, **properties}]}).run("a")
    return run.get("error") or list(run["outputs"].values())


def store(files, tenant, *uris):
    for uri in uris:
        with files.create(tenant, uri) as file:
            file.write(b"x")


def test_namespace_files_go_only_if_no_version_is_to_be_kept(api, files):
    names = [("a", "x/q.sql"), ("a.b", "q.sql"), ("a", "q.py"), ("ab", "q.sql")]
    uris = [namespace_file_uri(*each) for each in names]
    store(files, api.tenant, *uris)
    store(files, "bystander", *uris)
    api.deploy(*(f"{{namespace: {each}, tasks: [{{id: a, type: Fail}}]}}" for each in ("a.b", "ab")))
    scope = {"namespaces": ["a"], "filePattern": "**/*.sql"}
    for kept in ({}, {"keepAmount": 1}, {"before": LATER}):
        assert purge(api, "namespace.PurgeFiles", **scope, behavior={"type": "version", **kept}) == [0]
    assert purge(api, "namespace.PurgeFiles", **scope, behavior={"type": "version", "keepAmount": 0}) == [2]
    assert files.list(api.tenant, "kestra:///") == uris[2:]
    assert len(files.list("bystander", "kestra:///")) == 4


def test_keys_go_if_no_version_is_to_be_kept(api):
    api.run("tasks: [{id: a, type: Set, key: k, value: v}]")
    assert purge(api, "kv.PurgeKV", behavior={"type": "version", "keepAmount": 1}) == [0]
    assert purge(api, "kv.PurgeKV", behavior={"type": "version", "keepAmount": 0}) == [1]


def test_storage_is_purged_by_date_and_scope(api, files):
    owners = [("a", "My_Flow", "e1"), ("a.b", "f", "e2"), ("a", "b", "e3"), ("ab", "f", "e4")]
    uris = [f"{execution_uri(*each)}/tasks/t/r/file.txt" for each in owners]
    old = f"{execution_uri(*owners[0])}/inputs/i/old.txt"
    store(files, api.tenant, old, *uris)
    store(files, "onlooker", *uris)
    os.utime(files.address(api.tenant, old), (1e9, 1e9))

    def counts(**properties):
        return purge(api, "storage.PurgeStorage", **{"endDate": LATER, "dryRun": False, **properties})

    assert purge(api, "storage.PurgeStorage", endDate=LATER) == [4, 4, 0]
    assert counts(startDate="2002-01-01T00:00:00Z", endDate="2003-01-01T00:00:00Z") == [4, 0, 0]
    assert counts(endDate="2002-01-01T00:00:00Z") == [4, 1, 1]
    assert counts(namespace="a.b") == [1, 1, 1]
    assert counts(namespace="a", flowId="My_Flow") == [1, 1, 1]
    assert "needs a `namespace`" in counts(flowId="f")
    assert "`namespace` is empty" in counts(namespace="{{ '' }}")
    assert files.list(api.tenant, "kestra:///") == uris[2:]
    assert len(files.list("onlooker", "kestra:///")) == 4


def test_a_purge_of_storage_spares_what_is_in_use_or_no_executions_file(api, files):
    api.deploy("tasks: [{id: file, type: Write, content: x}, {id: wait, type: Pause}]")
    in_use = api.reach(api.start()["id"], "PAUSED").run("file")["outputs"]["uri"]
    spared = [
        namespace_file_uri("a", "f/executions/e/x.txt"),
        namespace_file_uri("a.b.executions.c", "x.txt"),
        f"{execution_uri('a', 'f', 'e')}/values/{'0' * 64}.json",
        "kestra:///a/f/t/cache/cache.zip",
    ]
    store(files, api.tenant, *spared)
    assert purge(api, "storage.PurgeStorage", endDate=LATER, dryRun=False)[1:] == [0, 0]
    assert set(files.list(api.tenant, "kestra:///")) == {in_use, *spared}


def test_old_revisions_are_withdrawn_and_their_executions_go_on(api, server):
    def deploy(caller, number, namespace="test"):
        caller.deploy(f"{{namespace: {namespace}, description: v{number}, tasks: [{{id: a, type: Pause}}]}}")

    def listed(caller=api, namespace="test"):
        return [each["revision"] for each in caller.ok(f"GET /flows/{namespace}/flow/revisions")]

    with Caller(server.url) as stranger:
        for number in range(4):
            deploy(api, number)
            deploy(api, number, "tests")
            deploy(stranger, number)
        paused = api.reach(api.start(revision=1)["id"], "PAUSED")["id"]
        assert purge(api, "flow.PurgeFlows", behavior={"before": "2000-01-01T00:00:00Z"}) == [0]
        assert purge(api, "flow.PurgeFlows", namespace="test", behavior={"keepAmount": 2}) == [2]
        assert listed() == [3, 4]
        assert [purge(api, "flow.PurgeFlows", namespace="test", flowId="flow") for _ in "12"] == [[1], [0]]
        assert (listed(), listed(namespace="tests"), listed(stranger)) == ([4], [1, 2, 3, 4], [1, 2, 3, 4])
    for route in ("GET /flows/test/flow", "POST /executions/test/flow"):
        assert "has been purged" in api.refused(f"{route}?revision=1", 404)
    api.ok(f"POST /executions/{paused}/resume", 204)
    assert api.end(paused).state == "SUCCESS"
