"""A flow reaches as far as whoever deployed it."""

import pytest

from streams.api.auth.access import Access
from tests.support.access import ADMIN, BASIC, bearing, make_token
from tests.support.api import YAML, Caller
from tests.support.engine import source_of
from tests.support.flows import named

READS = """
inputs: [{id: file, type: FILE, required: false}]
tasks: [{id: a, type: Return, format: "{{ kv('key', 'other') }}"}]
triggers: [{id: yearly, type: Schedule, cron: "0 0 1 7 *"}]
"""


def test_a_flow_keeps_its_deployers_reach_until_another_deploys_it(server):
    url, flow = server.add_api(Access(basic=BASIC)), named("flow", READS, "team")
    with (
        Caller(url, "reach", auth=ADMIN) as admin,
        bearing(url, "reach", make_token(admin, "author", "team")) as author,
    ):

        def deploy(caller, source):
            return caller.post("/flows/bulk", content=source_of(source), headers=YAML)

        def ends(state):
            admin.reach(author.start("flow", namespace="team")["id"], state)

        admin.ok("PUT /namespaces/other/kv/key", content="1")
        assert deploy(author, flow).status_code == 200
        ends("FAILED")
        for verb in ("disable", "enable"):
            admin.ok(f"POST /flows/{verb}/by-ids", json=[{"namespace": "team", "id": "flow"}])
        ends("FAILED")
        assert deploy(admin, flow).status_code == 200
        ends("SUCCESS")

        refused = deploy(author, named("shell", "tasks: [{id: a, type: Shell, commands: [pwd]}]", "team"))
        assert (refused.status_code, "Process runner" in refused.text) == (422, True)
        for uri in ("kestra:///other/_files/a", "nsfile://other/a"):
            assert author.post("/executions/team/flow", files={"file": (None, uri)}).status_code == 403
            backfill = {"start": "2020-01-01T00:00:00Z", "inputs": {"file": uri}}
            which = {"namespace": "team", "flowId": "flow", "triggerId": "yearly"}
            assert uri in author.refused("PUT /triggers", 403, json=which | {"backfill": backfill})


@pytest.mark.parametrize("change", ["upload", "move"])
def test_a_teams_author_cannot_put_a_file_in_a_flow_that_reaches_further(server, change):
    url = server.add_api(Access(basic=BASIC))
    flow = source_of(named("flow", """tasks: [{id: a, type: Return, format: "{{ read('a') }}"}]""", change))
    files = f"/namespaces/{change}/files"
    with (
        Caller(url, "reach", auth=ADMIN) as admin,
        bearing(url, "reach", make_token(admin, "author", change)) as author,
    ):

        def ends(state):
            admin.reach(author.start("flow", namespace=change)["id"], state)

        admin.ok("POST /flows/bulk", content=flow, headers=YAML)
        admin.ok(f"POST {files}?path=a", files={"fileContent": ("a", "the admin's")})
        author.ok(f"POST {files}?path=another", files={"fileContent": ("a", "the author's")})
        ends("SUCCESS")
        if change == "upload":
            author.ok(f"POST {files}?path=a", files={"fileContent": ("a", "the author's")})
        else:
            for source, target in ("ab", "ba"):
                author.ok(f"PUT {files}?from={source}&to={target}")
        ends("FAILED")
        for source, target in ("ac", "ca"):
            admin.ok(f"PUT {files}?from={source}&to={target}")
        ends("FAILED")
        for deployer, state in ((author, "SUCCESS"), (admin, "FAILED")):
            deployer.ok("POST /flows/bulk", content=flow, headers=YAML)
            ends(state)
        admin.ok(f"POST {files}?path=a", files={"fileContent": ("a", "the admin's")})
        ends("SUCCESS")
