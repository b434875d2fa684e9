"""The audit trail: what is in it, what is not, and who may read it."""

from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import ANY

import httpx
import pytest

from streams.api.auth import auditing
from streams.api.auth.access import Access
from streams.api.auth.issued import Issued
from streams.api.routes import audit
from streams.engine.records.audit import AuditEntry
from streams.engine.times import iso_date
from streams.runtime.errors import Unavailable
from tests.support.access import ADMIN, BASIC, bearing, make_token
from tests.support.api import Caller, MemoryServer
from tests.support.command import called
from tests.support.engine import source_of
from tests.support.flows import HELLO, named
from tests.support.waiting import until

FLOW = "inputs: [{id: pin, type: STRING}]\ntasks: [{id: ask, type: Pause}, {id: again, type: Pause}]"


@pytest.fixture(scope="module")
def url(server):
    return server.add_api(Access(basic=BASIC))


@pytest.fixture
def admin(url, monkeypatch):
    monkeypatch.setattr(auditing, "REFUSALS_PER_SECOND", 1000)  # The tests together may be quicker.
    with Caller(url, auth=ADMIN) as admin:
        yield admin


def trail(caller, query=""):
    found = caller.ok(f"GET /audit?{query}")["results"]
    return [(each["actor"], each["action"], each["outcome"]) for each in reversed(found) if each["tenant"]]


def test_it_says_who_did_what_and_holds_no_value(url, admin):
    admin.deploy(named("flow", FLOW, "team"))
    secret = make_token(admin, "approver", "team", "ann")
    started = admin.reach(admin.start("flow", {"pin": "value-of-an-input"}, "team")["id"], "PAUSED")["id"]
    with bearing(url, admin.tenant, secret) as ann, bearing(url, admin.tenant, "a-wrong-token") as stranger:
        ann.ok(f"POST /executions/{started}/resume", 204)
        ann.refused(f"DELETE /executions/{started}/kill", 403)
        stranger.refused("GET /flows/search", 401)
    admin.ok("PUT /namespaces/team/kv/pin", content='"value-of-a-key"')
    admin.ok("PUT /holds/team", json={"reason": "upgrade"})
    admin.ok(f"DELETE /executions/{started}/kill", 202)
    admin.refused(f"POST /executions/{started}/pause", 422)
    me, her = ADMIN[0], admin.ok("GET /audit?action=resume")["results"][0]["actor"]
    assert "ann" in her
    assert trail(admin) == [
        (me, "Deploy", "DONE"),
        (me, "POST /tokens", "ACCEPTED"),
        (me, "Start", "DONE"),
        (her, "Resume", "DONE"),
        (her, "DELETE /executions/{execution_id}/kill", "REFUSED"),
        (None, "GET /flows/search", "REFUSED"),
        (me, "PUT /namespaces/{namespace}/kv/{key}", "ACCEPTED"),
        (me, "AddHold", "DONE"),
        (me, "Kill", "DONE"),
        (me, "Pause", "REFUSED"),
    ]
    [kill] = admin.ok(f"GET /audit?executionId={started}&outcome=DONE&action=kill")["results"]
    assert (kill["namespace"], kill["flowId"]) == ("team", "flow")
    whole = str(admin.ok("GET /audit"))
    assert not [each for each in ("value-of", secret, "a-wrong-token") if each in whole]
    printed = called(
        "audit",
        "--server",
        url,
        "--tenant",
        admin.tenant,
        "--basic-auth",
        ":".join(ADMIN),
        "--action",
        "hold",
    ).out
    assert "reason=upgrade" in printed


def test_an_admin_sees_only_their_own_and_pages_miss_nothing(url, admin, monkeypatch):
    monkeypatch.setattr(audit, "FIRST_WINDOW", 1)
    monkeypatch.setattr(audit, "WINDOW_MAX", 4)
    with bearing(url, admin.tenant, make_token(admin, "admin", "team")) as local:
        for number in range(20):
            admin.ok(f"PUT /namespaces/{'team.a' if number % 2 else 'teams'}/kv/k{number}", content="1")
        keys, page = [], {"next": 2**50}
        while page["next"] is not None:
            page = local.ok(f"GET /audit?size=2&before={page['next']}")
            keys += [each["details"]["key"] for each in page["results"] if "/kv/" in each["action"]]
    assert keys == [f"k{number}" for number in range(19, 0, -2)]


def test_logins_logouts_and_wrong_passwords_are_in_it(url, admin):
    with httpx.Client(base_url=url, trust_env=False, verify=False) as browser:
        browser.post("/session", auth=("root", "mistyped"))
        browser.post("/session", auth=ADMIN)
        cookies = dict(browser.cookies)
        for _ in range(2):
            browser.cookies = cookies
            assert browser.delete("/session").status_code == 204
    found = admin.ok("GET /audit?size=3")["results"][::-1]
    assert [(each["actor"], each["action"], each["outcome"]) for each in found] == [
        (None, "POST /session", "REFUSED"),
        ("root", "LogIn", "DONE"),
        ("root", "LogOut", "DONE"),
    ]


def test_a_webhooks_start_a_refused_approval_and_a_replay_are_each_in_it_once(admin):
    admin.deploy(
        """
        triggers: [{id: hook, type: Webhook, key: its-key}]
        tasks: [{id: ask, type: Pause, assignment: {users: [ann]}}]
        """
    )
    paused = admin.reach(admin.ok("POST /executions/webhook/test/flow/its-key")["id"], "PAUSED")["id"]
    admin.refused(f"POST /executions/{paused}/resume", 403)
    admin.ok(f"POST /executions/{paused}/replay")
    assert trail(admin)[1:] == [
        (None, "Start", "DONE"),
        ("root", "Resume", "REFUSED"),
        ("root", "Replay", "ACCEPTED"),
    ]
    [start] = admin.ok("GET /audit?action=start")["results"]
    assert (start["executionId"], start["details"]) == (paused, {"revision": "1", "webhook": "hook"})


def test_wrong_keys_get_one_entry_a_minute_for_each_flow_and_no_key_is_shown(admin, monkeypatch):
    def refusals():
        found = admin.ok("GET /audit?outcome=REFUSED&action=webhook")["results"]
        return [(each["flowId"], each["details"]) for each in reversed(found)]

    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(auditing, "time", clock)
    hooked = f"triggers: [{{id: hook, type: Webhook, key: its-key}}]\n{HELLO}"
    admin.deploy(named("a", hooked), named("b", hooked), named("plain"))
    for flow_id in ("a", "a", "a", "b", "plain", "absent"):
        admin.refused(f"POST /executions/webhook/test/{flow_id}/its-kez?from=a-value&key=its-key", 404)
    clock.monotonic = lambda: auditing.WRONG_KEY_SECONDS
    admin.refused("POST /executions/webhook/test/a/its-kez", 404)
    details = {"address": "127.0.0.1", "status": "404"}
    assert refusals() == [("a", details), ("b", details), ("a", details | {"leftOut": "2"})]


@pytest.mark.parametrize("cause", ["revoked", "expired"])
def test_a_token_that_once_was_good_is_named(url, admin, cause):
    secret = make_token(admin, "viewer", name="ci", expiresIn="P1D" if cause == "revoked" else "PT0.001S")
    if cause == "revoked":
        admin.ok("DELETE /tokens/ci", 204)
        make_token(admin, "viewer", name="ci")
    with bearing(url, admin.tenant, secret) as job:
        until(lambda: f"The token ci is {cause}" in job.get(f"/flows/search?token={secret}").text)
    [entry] = admin.ok("GET /audit?size=1")["results"]
    assert entry["actor"] == "token:ci"
    assert entry["details"] == {"status": "401", "token": cause, "address": "127.0.0.1"}


@pytest.mark.parametrize(("user", "named"), [("root", {"triedAs": "root"}), ("a-misplaced-secret", {})])
def test_a_wrong_password_is_traced_to_its_sender(admin, user, named):
    admin.refused("GET /flows/search", 401, auth=(user, "stale"), headers={"X-Forwarded-For": "192.0.2.7"})
    [entry] = admin.ok("GET /audit?size=1")["results"]
    assert (entry["actor"], entry["details"]) == (None, {"status": "401", "address": "192.0.2.7", **named})


def test_what_fails_after_its_entry_gets_another(admin, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    make_token(admin, "viewer", name="ci")
    admin.refused("POST /tokens", 409, json={"name": "ci", "role": "viewer"})
    monkeypatch.setattr(Issued, "change_tokens", fail)
    admin.refused("DELETE /tokens/ci", 503)
    found = admin.ok("GET /audit?action=tokens&size=5")["results"][::-1]
    assert {each["details"]["name"] for each in found} == {"ci"}
    assert [(each["outcome"], each["details"].get("status")) for each in found] == [
        ("ACCEPTED", None),
        ("ACCEPTED", None),
        ("REFUSED", "409"),
        ("ACCEPTED", None),
        ("ACCEPTED", "503"),
    ]


def test_restored_entries_are_found_by_their_own_dates(tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "FIRST_WINDOW", 4)
    monkeypatch.setattr(audit, "WINDOW_MAX", 16)
    old = [AuditEntry(at=n, tenant="main", actor=str(n), action="Kill", outcome="DONE") for n in range(99)]
    with MemoryServer(tmp_path) as server, Caller(server.add_api(Access()), "main") as admin:
        server.installation.log.write([server.installation.codec.encode(each, []) for each in old])
        for last in (7, 8, 50):
            found = trail(admin, f"startDate={iso_date(last - 2)}&endDate={iso_date(last)}")
            assert [int(each[0]) for each in found] == [last - 2, last - 1, last]


def test_a_change_that_cannot_be_recorded_is_not_made(admin, monkeypatch):
    async def refuse(*_):
        raise Unavailable("Kafka is down")

    monkeypatch.setattr(auditing.Auditor, "write", refuse)
    admin.refused("PUT /namespaces/team/kv/key", 503, content="1")
    admin.refused("GET /namespaces/team/kv/key", 404)


def test_a_teams_admin_sees_tokens_deletions_and_what_outsiders_were_refused(url, admin):
    admin.deploy(named("flow", HELLO, "pay"))
    ended = admin.reach(admin.start(namespace="pay")["id"], "SUCCESS")["id"]
    secrets = [
        make_token(admin, *each) for each in (("admin", "pay"), ("operator", "ads"), ("viewer", "pay"))
    ]
    with ExitStack() as stack:
        local, outsider, viewer = (stack.enter_context(bearing(url, admin.tenant, each)) for each in secrets)
        outsider.refused(f"DELETE /executions/{ended}/kill", 404)
        outsider.refused("DELETE /executions/kill/by-ids", 400, json=[ended])
        viewer.refused(f"DELETE /executions/{ended}/kill", 403)
        assert "operator on the namespace pay" in viewer.refused("POST /executions/pay/flow", 403)
        local.ok("PUT /namespaces/pay/kv/pin", content="1")
        local.ok("DELETE /namespaces/pay/kv", json={"keys": ["pin"]})
        local.ok(f"DELETE /executions/{ended}", 204)
        local.ok("POST /tokens", json={"name": "ci", "role": "author", "namespace": "pay", "expiresIn": None})
        local.ok("DELETE /tokens/ci", 204)
        found = local.ok("GET /audit?size=9")["results"][::-1]
    assert [each["details"].get("status") for each in found[:4]] == ["404", "400", "403", "403"]
    assert [(each["action"].split()[0], each["details"]) for each in found[5:]] == [
        ("DELETE", {"keys": "pin", "count": "1"}),
        ("Delete", {}),
        ("POST", {"name": "ci", "role": "author", "expires": ANY}),
        ("DELETE", {"name": "ci", "role": "author"}),
    ]


def test_a_teams_admin_sees_what_the_tenants_did_to_its_namespace_and_its_logs(url, admin):
    ended = admin.run(named("flow", HELLO, "pay"))["id"]
    admin.ok("POST /namespaces", json={"id": "pay.new"})
    admin.ok(f"DELETE /logs/{ended}")
    with bearing(url, admin.tenant, make_token(admin, "admin", "pay")) as local:
        assert {"POST /namespaces", "DELETE /logs/{execution_id}"} <= {each[1] for each in trail(local)}


def test_validation_calls_no_flow_absent_that_the_caller_cannot_see(url, admin):
    admin.deploy(named("flow", HELLO, "pay"))
    calls = ", ".join(f"{{id: {it}, type: Subflow, namespace: {it}, flowId: flow}}" for it in ("pay", "ads"))
    with bearing(url, admin.tenant, make_token(admin, "viewer", "ads")) as viewer:
        [found] = viewer.ok(
            "POST /flows/validate", content=source_of(named("new", f"tasks: [{calls}]", "ads"))
        )
    assert found["warnings"] == ["The task `ads` calls ads.flow, which is not deployed"]


def test_validation_shows_what_a_fence_would_refuse(url, admin):
    calls = source_of(
        named("flow", "tasks: [{id: call, type: Subflow, namespace: pay, flowId: flow}]", "ads")
    )
    with bearing(url, admin.tenant, make_token(admin, "author", "ads")) as author:
        assert "ads.flow" in author.ok("POST /flows/validate", content=calls)[0]["constraints"]
    assert not admin.ok("POST /flows/validate", content=calls)[0].get("constraints")
