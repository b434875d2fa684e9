"""Made tokens, sessions, the access file and the password."""

import os
from contextlib import closing
from datetime import timedelta

import httpx
import pytest

from streams.api.auth import guesses, reloading, session
from streams.api.auth.access import Access
from streams.api.auth.callers import Callers
from streams.api.errors import ApiError
from streams.api.http import sse
from streams.api.routes import tokens
from streams.runtime.errors import SetupError
from tests.support.access import ADMIN, BASIC, bearing, make_token, write_access
from tests.support.api import Caller
from tests.support.command import called, save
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


def run_with(secret, admin, url, *words):
    return called(*words, "--server", url, "--tenant", admin.tenant, "--token", secret)


def test_an_expired_token_is_marked_and_gives_up_its_name_and_its_place(urls, admin, monkeypatch):
    def listed():
        lines = run_with(secret, admin, urls[0], "token", "list").out.splitlines()[1:]
        return {line.split()[0]: "(expired)" in line for line in lines}

    monkeypatch.setattr(tokens, "TOKENS_MAX", 4)
    secret = make_token(admin, "admin", name="boss")
    for name in "ab":
        make_token(admin, "viewer", name=name, expiresIn="PT0.001S")
    until(lambda: listed() == {"a": True, "b": True, "boss": False})
    make_token(admin, "viewer", name="a")
    assert listed() == {"a": False, "b": True, "boss": False}
    for name in "cd":
        make_token(admin, "viewer", name=name)
    assert listed() == dict.fromkeys(["a", "boss", "c", "d"], False)
    assert "at most 4" in admin.refused("POST /tokens", 409, json={"name": "e", "role": "viewer"})


def test_a_token_makes_none_that_outlasts_it(urls, admin):
    maker = admin.ok("POST /tokens", json={"name": "brief", "role": "admin", "expiresIn": "PT1H"})
    cookie = cookie_for(urls[0], headers={"Authorization": f"Bearer {maker['secret']}"})
    for secret, life in ((maker["secret"], "never"), (cookie, "P1D"), (cookie, "PT1M")):
        create = "token", "create", life, "--role", "admin", "--expires-in", life
        assert (maker["expires"] in run_with(secret, admin, urls[0], *create).err) == (life != "PT1M")


def test_revoking_a_token_ends_all_that_came_from_it_on_every_replica(urls, admin):
    secrets = [make_token(admin, "admin", name="leaked")]
    for name in ("child", "grandchild"):
        cookie = cookie_for(urls[0], headers={"Authorization": f"Bearer {secrets[-1]}"})
        with bearing(urls[0], admin.tenant, cookie) as maker:
            secrets += [cookie, make_token(maker, "admin", name=name)]
    assert {status(url, admin.tenant, each) for url in urls for each in secrets} == {200}
    admin.ok("DELETE /tokens/leaked", 204)
    again = make_token(admin, "admin", name="leaked")
    until(lambda: {status(url, admin.tenant, each) for url in urls for each in secrets} == {401})
    assert "grandchild is orphaned" in run_with(secrets[-1], admin, urls[1], "flow", "list").refusal()
    listed = run_with(again, admin, urls[0], "token", "list").out.splitlines()[1:]
    assert [(line.split()[0], "(orphaned)" in line, line.split()[-1]) for line in listed] == [
        ("child", True, "token:leaked"),
        ("grandchild", True, "token:child"),
        ("leaked", False, "root"),
    ]
    assert status(urls[1], admin.tenant, make_token(admin, "viewer", name="child")) == 200


def test_a_token_counts_only_while_its_maker_has_the_role_and_the_same_secret(server, tmp_path, monkeypatch):
    def serve(secret):
        return server.add_api(Access(tokens=[f"ops:makers:read:{secret}"], file=file))

    monkeypatch.setattr(reloading, "RELOAD_SECONDS", 0.02)
    grant = {"role": "admin", "tenant": "makers", "tokens": ["ops"]}
    file = write_access(tmp_path / "access.yaml", [grant])
    with bearing(url := serve(FIXED), "makers", FIXED) as ops:
        secrets = [make_token(ops, "viewer", namespace) for namespace in ("test", None)]
        assert "maker" not in ops.ok("GET /tokens")[0]
    assert [status(serve(each), "makers", secrets[0]) for each in (FIXED, "g" * 16)] == [200, 401]
    for grants, statuses in (
        ([grant | {"namespace": "test"}], [200, 401]),
        ([], [401, 401]),
        ([grant], [200, 200]),
    ):
        write_access(file, grants)
        until(lambda statuses=statuses: [status(url, "makers", each) for each in secrets] == statuses)


def test_a_deploy_into_another_teams_namespace_names_the_role_that_it_needs(urls, admin, tmp_path):
    save(file := tmp_path / "flow.yaml", PAUSES)
    ended = run_with(make_token(admin, "author", "ads"), admin, urls[0], "flow", "deploy", "--prune", file)
    assert "needs the role author on the namespace" in ended.refusal()


def test_the_first_of_two_approvers_is_not_told_that_it_has_resumed(urls, admin):
    admin.deploy("tasks: [{id: ask, type: Pause, approvals: 2}]")
    paused = admin.reach(admin.start()["id"], "PAUSED")["id"]
    secrets = [make_token(admin, "approver", name=name) for name in ("ann", "bob")]
    told = [run_with(each, admin, urls[0], "execution", "resume", paused).err for each in secrets]
    assert told == ["Approved ask, which needs more approvals\n", "Resumed ask\n"]


def test_a_session_and_a_token_outlive_their_server_but_not_its_password(server, urls, admin):
    changed = server.add_api(Access(basic=f"{BASIC}2"))
    for secret in (cookie_for(urls[0], auth=ADMIN), make_token(admin, "viewer")):
        assert [status(url, admin.tenant, secret) for url in (urls[1], changed)] == [200, 401]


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


def test_the_file_is_read_again_and_a_wrong_one_is_reported(server, tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "RELOAD_SECONDS", 0.02)
    file = write_access(tmp_path / "access.yaml")
    url = server.add_api(Access(basic=BASIC, tokens=[f"wall:acme:read:{FIXED}"], file=file))

    def is_admin():
        return status(url, "acme", FIXED, "/tokens") == 200

    def save(content):
        """Returns the audit entry of its reading."""
        before = admin.ok("GET /audit?action=ReadAccessFile")["results"]
        (new := tmp_path / "new").write_bytes(content)
        new.replace(file)
        until(lambda: admin.ok("GET /audit?action=ReadAccessFile")["results"] != before)
        return admin.ok("GET /audit?action=ReadAccessFile")["results"][0]

    with Caller(url, "acme", auth=ADMIN) as admin:
        assert not is_admin()
        good = save(b"\xef\xbb\xbfgrants:\r\n  - {role: admin, tenant: acme, tokens: [wall]}\r\n")
        assert good["outcome"] == "DONE" and is_admin()
        for content, cause in ((b"", "`grants`"), (b"grants: [{role: boss}]", "boss")):
            wrong = save(content)
            assert wrong["outcome"] == "REFUSED" and cause in wrong["details"]["cause"] and is_admin()
        until(lambda: "access file cannot be used" in str(admin.ok("GET /cluster")["problems"]))
        assert "headrace_access_file_wrong 1" in admin.get(f"{url}/metrics").text
        save(b"grants: []")
        assert not is_admin() and not server.installation.faults
        assert "headrace_access_file_wrong 0" in admin.get(f"{url}/metrics").text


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
        (
            "grants: []\nproviders: [{issuer: 'https://a', audience: a}, {issuer: 'https://b', audience: a}]",
            "prefix",
        ),
        ("# Nothing yet.", "`grants`"),
    ],
)
def test_a_wrong_file_stops_the_start(tmp_path, text, cause):
    (file := tmp_path / "access.yaml").write_text(text)
    with pytest.raises(SetupError, match=rf"access\.yaml.*{cause}"):
        Access(file=file)


@pytest.fixture
def guessed(server, monkeypatch):
    """Gives the status of a password that comes through a proxy, which the server does not know as one."""
    monkeypatch.setattr(guesses, "SECONDS_A_GUESS", 1000)
    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "")
    url = server.add_api(Access(basic=BASIC, tokens=[f"ci:main:read:{FIXED}"]))
    with Caller(url, "main") as caller:

        def send(sender, password):
            headers = {"X-Forwarded-For": sender}
            return caller.get("/flows/test", auth=("root", password), headers=headers).status_code

        yield send
    assert status(url, "main", FIXED) == 200


def test_a_job_that_repeats_a_wrong_password_shuts_nobody_out(guessed):
    assert {guessed("job", "old") for _ in range(3 * guesses.FREE_GUESSES)} == {401}
    assert guessed("ann", "secret") == 200


def test_a_guesser_behind_a_proxy_holds_up_nobody_else(guessed):
    def from_eve(number):
        return f"192.0.2.{number}, 198.51.100.1:{5000 + number}"  # She chooses the first, and has any port.

    assert {guessed(from_eve(each), f"guess{each}") for each in range(guesses.FREE_GUESSES + 1)} == {401}
    assert [guessed(from_eve(99), each) for each in ("next", "secret")] == [429, 429]
    assert guessed("198.51.100.2", "secret") == 200


def test_a_guesser_is_stopped_under_any_name_and_proven_callers_go_on(guessed, monkeypatch):
    monkeypatch.setattr(guesses, "ALLOWANCES_OF_A_PROXY", 2)
    assert guessed("ann", "secret") == guessed("bob", "secret") == 200
    assert {guessed(f"eve{each}", f"guess{each}") for each in range(2 * guesses.FREE_GUESSES + 1)} == {401}
    assert [guessed("eve", "next"), guessed("eve", "secret"), guessed("ann", "secret")] == [429, 429, 200]
    assert {guessed("ann", f"as-ann{each}") for each in range(guesses.FREE_GUESSES + 1)} == {401}
    assert [guessed("ann", "next"), guessed("ann", "secret"), guessed("bob", "secret")] == [429, 429, 200]


def test_a_public_address_has_one_allowance_whomever_it_claims_to_forward():
    assert guesses._allowances("1.2.3.4", "ann") == {"1.2.3.4": 1}


def test_a_login_sweeps_away_old_sessions(server):
    def sessions():
        return set((server.directory / "storage/headrace.access/sessions").iterdir())

    kept = cookie_for(server.add_api(Access(basic=BASIC)), auth=ADMIN)
    old = min(sessions()).with_name("old.json")
    old.write_text("{}")
    os.utime(old, (0, 0))
    cookie_for(url := server.add_api(Access(basic=BASIC)), auth=ADMIN)
    assert (old in sessions(), status(url, "main", kept)) == (False, 200)


def test_a_provider_cannot_name_anothers_users_or_groups(tmp_path, server):
    people = {"issuer": "https://a.invalid", "clientId": "a"}
    file = write_access(
        tmp_path / "a.yaml", [], [people, {"issuer": "https://b.invalid", "audience": "b", "prefix": "ci:"}]
    )
    provider = Callers(Access(file=file), server.installation.services.files).login_provider
    assert provider._person({"sub": "ann", "groups": ["ci:main", "data"]}).groups == ("data",)
    with pytest.raises(ApiError, match="no usable name"):
        provider._person({"sub": "ci:main"})
