"""Signing in at a real provider, and its JWTs as bearer tokens."""

import base64
import json
import time
from types import SimpleNamespace
from uuid import uuid4

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey, RSAKey

from streams.api.auth import providers
from streams.api.auth.access import Access
from streams.cli.remote import access as commands
from streams.cli.remote import logins
from streams.runtime.kafka.broker import free_port
from tests.support.access import ADMIN, BASIC, bearing, make_token, write_access
from tests.support.api import Caller
from tests.support.command import called
from tests.support.flows import named
from tests.support.provider import (
    AUDIENCE,
    CLIENT_SECRET,
    browser,
    client_token,
    fill_in,
    for_people,
    provider,
)
from tests.support.waiting import until

KEY, OTHER_KEY = (RSAKey.generate_key(2048, {"kid": kid}) for kid in ("first", "second"))
GRANTS = [
    {"role": "operator", "tenant": "main", "namespace": "pay", "users": ["ann@example.com", "ci"]},
    {
        "role": "approver",
        "tenant": "main",
        "namespace": "pay",
        "groups": ["finance"],
        "users": ["eve@example.com"],
    },
]
APPROVED = """
tasks:
  - {id: ask, type: Pause, assignment: {users: [root], groups: [finance]}, approvals: 2,
     excludeStarter: true}
"""


@pytest.fixture(scope="module")
def site(server):
    """Two replicas, and a provider at which people sign in."""
    port, file = free_port(), server.directory / "access.yaml"
    write_access(file, GRANTS, [for_people({"issuer": f"http://localhost:{port}"})])
    urls = [server.add_api(Access(basic=BASIC, file=file, client_secret=CLIENT_SECRET)) for _ in range(2)]
    with provider(port, KEY, urls) as row:
        bearers = write_access(server.directory / "bearers.yaml", GRANTS, [row | {"audience": AUDIENCE}])
        yield SimpleNamespace(
            url=urls[0], other=urls[1], row=row, for_ci=server.add_api(Access(file=bearers))
        )


def sign_in(client, url, name, then="/ui/flows"):
    return fill_in(client, client.get(f"{url}/session/login", params={"next": then}), name)


def session_of(url, name):
    with browser() as client:
        sign_in(client, url, name)
        [secret] = (each.value for each in client.cookies.jar if each.name.startswith("headrace_session"))
        return secret


def signed(site, key=KEY, header=None, **claims):
    usual = {"iss": site.row["issuer"], "aud": AUDIENCE, "sub": "ci", "exp": int(time.time()) + 60}
    claims = {name: value for name, value in (usual | claims).items() if value is not None}
    return jwt.encode(header or {"alg": "RS256", "kid": "first"}, claims, key)


def test_a_person_signs_in_and_out_on_every_replica(site):
    with browser() as client:
        assert sign_in(client, site.url, "ann").url == f"{site.url}/ui/flows"
        session = client.get(f"{site.url}/session").json()
        assert (session["actor"], session["groups"]) == ("ann@example.com", ["finance"])
        copied = client.cookies[f"headrace_session_{site.url.rpartition(':')[2]}"]
        with bearing(site.other, "main", copied) as thief:
            thief.ok("GET /flows/pay")
            thief.refused("GET /flows/other", 403)
            client.delete(f"{site.url}/session")
            until(lambda: thief.get("/flows/pay").status_code == 401)


def test_a_sign_in_ends_only_on_the_page_and_in_the_browser_where_it_began(site):
    with browser() as client, browser() as other:
        assert sign_in(client, site.url, "ann", "//localhost:1/").url == f"{site.url}/ui/"
        [callback] = (
            it.url for it in client.get(f"{site.url}/session/login").history if "code" in it.url.params
        )
        other.get(callback)
        assert "did%20not%20begin" in other.cookies["headrace_problem"]
        sign_in(other, site.url, "unverified")
        assert "not%20verified" in other.cookies["headrace_problem"]
        assert other.get(f"{site.url}/session").status_code == 401


def test_a_terminal_signs_in_with_the_device_flow(site, tmp_path, monkeypatch):
    shown, pauses, env = [], [], {"HEADRACE_SERVER": site.url}

    def confirm_meanwhile(seconds):
        pauses.append(seconds)
        if len(pauses) == 2:
            with browser() as client:
                fill_in(client, client.get(shown[0].split()[1]), "ann")

    monkeypatch.setattr(logins, "folder", lambda: tmp_path / "sessions")
    monkeypatch.setattr(commands, "harmless", lambda text: shown.append(text) or text)
    monkeypatch.setattr(commands, "time", SimpleNamespace(monotonic=time.monotonic, sleep=confirm_meanwhile))
    assert "headrace login" in called("flow", "list", env=env).refusal()
    assert called("login", env=env).out == "Logged in as ann@example.com\n"
    assert called("flow", "list", env=env).status == 0
    [file] = (tmp_path / "sessions").iterdir()
    assert file.stat().st_mode & 0o077 == 0
    secret = file.read_text()
    assert called("logout", env=env).out == "Logged out\n"
    assert not file.exists() and called("flow", "list", "--token", secret, env=env).status == 2


def test_an_admin_ends_a_persons_sessions(site):
    with bearing(site.url, "main", session_of(site.url, "cy")) as cy:
        cy.refused("GET /flows/search", 403)
        assert (
            ": 1"
            in called(
                "logout", "--sessions-of", "cy@example.com", "--server", site.url, "--basic-auth", BASIC
            ).out
        )
        cy.refused("GET /flows/search", 401)


def test_a_persons_tokens_end_with_their_grant_their_provider_or_their_sessions(site, server, tmp_path):
    def serve(grants, providers):
        return server.add_api(
            Access(basic=BASIC, file=write_access(tmp_path / uuid4().hex, grants, providers))
        )

    def status(url):
        with bearing(url, "main", secret) as job:
            return job.get("/flows/pay").status_code

    grants, providers = [{"role": "admin", "tenant": "main", "groups": ["finance"]}], [for_people(site.row)]
    with bearing(url := serve(grants, providers), "main", session_of(site.url, "bob")) as bob:
        secret = make_token(bob, "viewer", name="bobs")
    assert [status(each) for each in (url, serve([], providers), serve(grants, []))] == [200, 401, 401]
    leave = "logout", "--sessions-of", "bob@example.com", "--server", url, "--basic-auth", BASIC
    assert called(*leave).out.endswith("Revoked main/bobs\n") and status(url) == 401


def test_approvers_are_known_by_their_names_and_groups(site):
    ann, bob, eve = (bearing(site.url, "main", session_of(site.url, name)) for name in ("ann", "bob", "eve"))
    with ann, bob, eve, Caller(site.url, "main", auth=ADMIN) as admin:
        admin.deploy(named("flow", APPROVED, "pay"))
        bob.refused("POST /executions/pay/flow", 403)
        for resume in ("{}/resume", "{}/actions/resume", "resume/by-ids"):
            paused = ann.reach(ann.start(namespace="pay")["id"], "PAUSED")["id"]
            assert "started" in ann.refused(f"POST /executions/{paused}/resume", 403)
            assert "the group finance" in eve.refused(f"POST /executions/{paused}/resume", 403)
            bob.post(f"/executions/{resume.format(paused)}", json=[paused] if "ids" in resume else None)
            [wait] = eve.ok(f"GET /executions/{paused}/why")["waits"]
            assert wait["message"] == (
                "The task `ask` is paused until 2 people resume it. Only these may: `root`, the group "
                "`finance`. `ann@example.com` started it, and may not. Approved so far by `bob@example.com`."
            )
            admin.ok(f"POST /executions/{paused}/resume", 204)
            assert ann.end(paused).run("ask")["outputs"]["resumed"]["approvers"] == [
                "bob@example.com",
                "root",
            ]


def test_a_providers_token_is_a_bearer_token_only_where_it_has_an_audience(site):
    token = client_token(site.row)
    with bearing(site.for_ci, "main", token) as ci, bearing(site.url, "main", token) as elsewhere:
        ci.ok("GET /flows/pay")
        assert "set-cookie" not in ci.post(f"{site.for_ci}/session").headers
        assert "audience" in elsewhere.refused("GET /flows/pay", 401)


def test_one_issuer_serves_people_and_machines(site, server, tmp_path):
    people = for_people(site.row) | {"audience": AUDIENCE}
    strict, url = (
        server.add_api(Access(file=write_access(tmp_path / f"{len(row)}.yaml", GRANTS, [row])))
        for row in (people, people | {"machineClaim": "sub"})
    )

    def known_as(token):
        with bearing(url, "main", token) as caller:
            found = caller.get(f"{url}/session").json()
        return found.get("actor"), found.get("groups")

    assert known_as(client_token(site.row)) == ("ci", [])
    assert known_as(signed(site, email="bob@example.com", groups=["a"])) == ("bob@example.com", ["a"])
    assert known_as(signed(site, sub="bob", groups=["a"])) == ("bob", [])
    assert known_as(signed(site, email="bob@example.com", email_verified=False)) == (None, None)
    refusal = called("flow", "list", "--server", strict, "--token", client_token(site.row)).refusal()
    assert "no usable name in the claim `email`. Use --basic-auth" in refusal


def test_a_bad_token_gets_a_401_and_no_traceback(site, caplog):
    def encoded(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    head, claims, signature = signed(site).split(".")
    public = OctKey.import_key(KEY.as_dict()["n"])
    bad = {
        "expired": signed(site, exp=int(time.time()) - 100),
        "endless": signed(site, exp=None),
        "early": signed(site, nbf=int(time.time()) + 100),
        "for another audience": client_token(site.row, "https://other.example.com"),
        "for no audience": signed(site, aud=None),
        "of another issuer": signed(site, iss="http://localhost:1"),
        "of nobody": signed(site, sub=None),
        "named as a made token": signed(site, sub="token:ci"),
        "of another key": signed(site, OTHER_KEY),
        "of an unknown key": signed(site, OTHER_KEY, {"alg": "RS256", "kid": "second"}),
        "signed with the public key": signed(site, public, {"alg": "HS256", "kid": "first"}),
        "unsigned": f"{encoded({'alg': 'none'})}.{claims}.",
        "changed": f"{head}.{signed(site, sub='ann@example.com').split('.')[1]}.{signature}",
        "a made-up session": "hrs_" + "x" * 43,
        "a made-up token": "hrt_main_" + "x" * 43,
    }
    headers = [[], 1, {}, {"alg": []}, {"alg": "ES256", "kid": "first"}, {"alg": "RS256", "kid": {}}]
    headers += [{"alg": "RS256", "crit": 1}, {"alg": "RS256", "crit": ["b64"], "b64": False}]
    bad |= {f"with the header {each}": f"{encoded(each)}.{claims}.{signature}" for each in headers}
    bad |= {each: each for each in ("a.b.c", "..", f"{head}.{encoded([])}.{signature}", "." * 5000)}
    with bearing(site.for_ci, "main", signed(site)) as ci:
        ci.ok("GET /flows/pay")
        statuses = {
            case: ci.get("/flows/pay", headers={"Authorization": f"Bearer {it}"}).status_code
            for case, it in bad.items()
        }
    assert statuses == dict.fromkeys(bad, 401)
    assert not any(each.exc_info for each in caplog.records)


def test_new_keys_are_fetched_and_the_last_ones_serve_during_an_outage(server, tmp_path, monkeypatch):
    monkeypatch.setattr(providers, "RETRY_SECONDS", 0)
    port = free_port()
    rows = [{"issuer": f"http://localhost:{port}", "audience": AUDIENCE}]
    url = server.add_api(Access(file=write_access(tmp_path / "access.yaml", GRANTS, rows)))

    def status(token):
        with bearing(url, "main", token) as ci:
            return ci.get("/flows/pay").status_code

    assert status(signed(SimpleNamespace(row=rows[0]))) == 503
    with provider(port, KEY) as row:
        assert status(old := client_token(row)) == 200
    with provider(port, OTHER_KEY) as row:
        assert [status(new := client_token(row)), status(old)] == [200, 401]
    monkeypatch.setattr(providers, "KEYS_SECONDS", 0)
    assert [status(old), status(new)] == [401, 200]
