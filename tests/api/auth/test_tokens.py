"""Made tokens, sessions, the access file and the password."""

from contextlib import closing
from datetime import timedelta

import httpx
import pytest

from streams.api.auth import guesses, policy, session
from streams.api.auth.access import Access
from streams.api.http import sse
from streams.runtime.errors import SetupError
from tests.support.access import ADMIN, BASIC, bearing, make_token, write_access
from tests.support.api import Caller
from tests.support.command import called
from tests.support.flows import PAUSES
from tests.support.waiting import until

FIXED = "f" * 16
GRANT = "grants: [{role: viewer, tenant: main, users: [ann], %s}]"


@pytest.fixture(scope="module")
def urls(server):
    return [server.add_api(Access(basic=BASIC)) for _ in range(2)]


@pytest.fixture
def admin(urls):
    with Caller(urls[0], auth=ADMIN) as admin:
        yield admin


def status(url, tenant, secret, path="/flows/test"):
    with bearing(url, tenant, secret) as caller:
        return caller.get(path).status_code


def cookie_for(url, **request):
    [secret] = httpx.post(f"{url}/session", trust_env=False, verify=False, **request).cookies.values()
    return secret


def test_a_token_is_made_listed_and_revoked_on_every_replica(server, urls, admin):
    env = {"HEADRACE_SERVER": urls[0], "HEADRACE_BASIC_AUTH": BASIC, "HEADRACE_TENANT": admin.tenant}
    create = "token", "create", "ci", "--role", "viewer", "--namespace", "test"
    secret = called(*create, "--expires-in", "never", env=env).out.strip()
    cookie = cookie_for(urls[1], headers={"Authorization": f"Bearer {secret}"})
    assert [status(urls[1], admin.tenant, each) for each in (secret, cookie)] == [200, 200]
    assert status(urls[1], "other", secret) == 403
    assert called("token", "list", env=env).out.split()[-5:] == ["ci", "viewer", "test", "never", "root"]
    assert "already" in called(*create, env=env).refusal()
    assert "above zero" in called(*create, "--expires-in", "PT0S", env=env).refusal()
    stored = [each for each in (server.directory / "storage").rglob("*") if each.is_file()]
    text = "".join(f"{each}{each.read_text()}" for each in stored)
    assert '"ci"' in text and secret not in text and cookie not in text

    assert called("token", "revoke", "ci", env=env).out == "Revoked ci\n"
    assert status(urls[0], admin.tenant, secret) == 401
    until(lambda: {status(urls[1], admin.tenant, each) for each in (secret, cookie)} == {401})
    assert "no token" in called("token", "revoke", "ci", env=env).refusal()


def test_a_token_and_a_session_expire(urls, admin, monkeypatch):
    monkeypatch.setattr(session, "SESSION_LENGTH", timedelta(seconds=1))
    for secret in (make_token(admin, "viewer", expiresIn="PT1S"), cookie_for(urls[0], auth=ADMIN)):
        until(lambda secret=secret: status(urls[0], admin.tenant, secret) == 401)


def test_a_session_outlives_its_server_but_not_its_password(server, urls):
    cookie = cookie_for(urls[0], auth=ADMIN)
    assert [status(url, "main", cookie) for url in (urls[1], server.add_api(Access(basic=f"{BASIC}2")))] == [
        200,
        401,
    ]


def test_revoking_ends_a_stream(urls, admin, monkeypatch):
    monkeypatch.setattr(sse, "RECHECK_SECONDS", 0)
    admin.deploy(PAUSES)
    paused = admin.reach(admin.start()["id"], "PAUSED")["id"]
    with (
        bearing(urls[0], admin.tenant, make_token(admin, "viewer", name="wall")) as wall,
        closing(wall.events(f"/executions/{paused}/follow")) as events,
    ):
        assert [next(events)[0], next(events)[0]] == ["start", "progress"]
        admin.ok("DELETE /tokens/wall", 204)
        admin.ok(f"POST /executions/{paused}/resume", 204)
        assert list(events) == []


def test_a_namespaces_admin_makes_no_token_that_reaches_further(server, tmp_path):
    grants = [{"role": "author", "tenant": tenant, "tokens": ["deployer"]} for tenant in ("acme", "main")]
    url = server.add_api(Access(basic=BASIC, file=write_access(tmp_path / "access.yaml", grants)))
    with (
        Caller(url, "acme", auth=ADMIN) as admin,
        bearing(url, "acme", make_token(admin, "admin", "a")) as own,
    ):
        for name, namespace in (("x", None), ("x", "b"), ("deployer", "a")):
            own.refused("POST /tokens", 403, json={"name": name, "role": "viewer", "namespace": namespace})
        deployer = make_token(admin, "viewer", "b", "deployer")
        assert [status(url, tenant, deployer) for tenant in ("acme", "main")] == [200, 403]
        make_token(own, "admin", "a.b", "child")
        assert [(it["name"], it["createdBy"]) for it in own.ok("GET /tokens")] == [
            ("admin-a", "root"),
            ("child", "token:admin-a"),
        ]
        own.refused("DELETE /tokens/deployer", 404)


def test_the_file_is_read_again_and_a_wrong_one_changes_nothing(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(policy, "RELOAD_SECONDS", 0)
    file = write_access(tmp_path / "access.yaml")
    url = server.add_api(Access(tokens=[f"wall:acme:read:{FIXED}"], file=file))

    def is_admin():
        return status(url, "acme", FIXED, "/tokens") == 200

    assert not is_admin()
    file.write_bytes(b"\xef\xbb\xbfgrants:\r\n  - {role: admin, tenant: acme, tokens: [wall]}\r\n")
    assert is_admin()
    file.write_text("grants: [{role: boss}]")
    assert is_admin() and "boss" in caplog.text
    write_access(file)
    assert not is_admin()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GRANT % "namespaces: a", "namespaces"),
        (GRANT % "namespace: ", "namespace"),
        (GRANT % "namespace: 'a.*'", "namespace"),
        (GRANT % "namespace: a, namespace: b", "namespace"),
        ("grants: [{role: viewer, tenant: '*', namespace: a, users: [ann]}]", "one tenant"),
        ("grants: [{role: viewer, users: [ann]}]", "tenant"),
        ("grants: [{role: viewer, tenant: main}]", "`users`"),
        ("providers: [{issuer: 'http://example.com', audience: a}]", "https"),
        ("providers: [{issuer: 'https://a', audience: a}, {issuer: 'https://b', audience: a}]", "prefix"),
    ],
)
def test_a_wrong_file_stops_the_start(tmp_path, text, cause):
    (file := tmp_path / "access.yaml").write_text(text)
    with pytest.raises(SetupError, match=rf"access\.yaml.*{cause}"):
        Access(file=file)


def test_after_many_wrong_passwords_no_password_is_tried_for_a_while(server, monkeypatch):
    monkeypatch.setattr(guesses, "SECONDS_A_GUESS", 1000)
    with Caller(server.add_api(Access(basic=BASIC, tokens=[f"ci:main:read:{FIXED}"])), "main") as caller:
        for _ in range(guesses.FREE_GUESSES + 1):
            caller.refused("GET /flows/search", 401, auth=("root", "guess"))
        for password in ("guess", "secret"):
            caller.refused("GET /flows/search", 429, auth=("root", password))
        caller.ok("GET /flows/search", headers={"Authorization": f"Bearer {FIXED}"})
