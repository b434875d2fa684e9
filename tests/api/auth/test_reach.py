"""A flow reaches as far as whoever deployed it."""

from streams.api.auth.access import Access
from tests.support.access import ADMIN, BASIC, bearing, make_token
from tests.support.api import YAML, Caller
from tests.support.engine import source_of
from tests.support.flows import named

READS = """
inputs: [{id: file, type: FILE, required: false}]
tasks: [{id: a, type: Return, format: "{{ kv('key', 'other') }}"}]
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
