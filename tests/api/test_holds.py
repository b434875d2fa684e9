"""Holds, and the switches of triggers that fire outside the flow agent."""

import pytest

from streams.api.auth.access import Access
from tests.support.api import Caller
from tests.support.flows import HELLO
from tests.support.waiting import until

REASON = {"reason": "Database upgrade"}
SECRET = "s" * 16


@pytest.mark.parametrize("path", ["/holds", "/holds/test", "/holds/test/flow"])
def test_a_start_waits_until_its_hold_is_released(api, server, path):
    api.deploy(HELLO)
    hold = api.ok(f"PUT {path}", json=REASON)
    held = api.reach(api.start()["id"], "QUEUED")["id"]
    until(lambda: [each["queued"] for each in api.ok("GET /holds")] == [1])
    assert api.ok("GET /holds?counts=false") == [hold]
    [wait] = api.ok(f"GET /executions/{held}/why")["waits"]
    assert wait["message"].endswith(
        f"tenant {api.tenant}, which was made at {hold['date']}: Database upgrade"
    )
    with Caller(server.url) as stranger:
        assert stranger.ok("GET /holds") == []
    assert "Database upgrade" in api.refused(f"PUT {path}", 409, json={"reason": "Another"})
    assert "Another hold" in api.refused(f"DELETE {path}?ifId=other", 409)
    assert "ends in a slash" in api.refused(f"DELETE {path}/", 422)
    api.ok(f"DELETE {path}?ifId={hold['id']}&perSecond=5", 204)
    assert api.end(held)["state"]["current"] == "SUCCESS"
    assert api.ok("GET /holds") == []
    api.refused(f"DELETE {path}", 404)


def test_only_a_caller_of_every_tenant_holds_everything(api, server):
    url = server.add_api(Access(tokens=[f"team:{api.tenant}:write:{SECRET}"]))
    with Caller(url, api.tenant, headers={"Authorization": f"Bearer {SECRET}"}) as team:
        team.refused("PUT /holds?everything=true", 403, json=REASON)
        hold = api.ok("PUT /holds?everything=true", json=REASON)
        assert api.ok("GET /holds")[0]["queued"] == 0
        assert team.ok("GET /holds")[0].keys() == hold.keys()
        team.refused("DELETE /holds?everything=true", 403)
    api.ok("DELETE /holds?everything=true", 204)


def test_a_webhook_and_a_flow_trigger_are_switched_off_one_by_one(api):
    hooks = "{id: one, type: Webhook, key: a}, {id: two, type: Webhook, key: b}"
    api.deploy(f"triggers: [{hooks}, {{id: three, type: Flow}}]\n{HELLO}")

    def switch(trigger, disabled):
        body = {"namespace": "test", "flowId": "flow", "triggerId": trigger, "disabled": disabled}
        assert api.ok("PUT /triggers", json=body)["disabled"] is disabled
        return [
            each["triggerId"] for each in api.ok("GET /triggers/test/flow")["results"] if each["disabled"]
        ]

    assert switch("one", True) == ["one"]
    assert switch("three", True) == ["one", "three"]
    api.refused("POST /executions/webhook/test/flow/a", 409)
    api.ok("POST /executions/webhook/test/flow/b")
    assert switch("one", False) == ["three"]
    api.ok("POST /executions/webhook/test/flow/a")
