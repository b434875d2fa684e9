"""What the server does for the page, without a browser."""

import httpx
import pytest

from streams.api.auth.access import Access
from tests.support.flows import HELLO

TOKEN = "t" * 16
BEARER = f"Bearer {TOKEN}"
ACCESS = Access(tokens=[f"wall:acme:read:{TOKEN}"])
FROM_ELSEWHERE = {"Sec-Fetch-Site": "cross-site"}


@pytest.fixture(scope="module")
def guarded(server):
    return server.add_api(ACCESS)


@pytest.fixture
def client(guarded):
    with httpx.Client(base_url=guarded, trust_env=False, verify=False) as client:
        yield client


def test_a_link_from_another_site_opens_the_page_but_not_the_api(client):
    page = client.get("/ui/executions/a.b/c/d", headers=FROM_ELSEWHERE)
    assert (page.status_code, page.headers["content-type"]) == (200, "text/html; charset=utf-8")
    policy = page.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert client.get("/session", headers=FROM_ELSEWHERE | {"Authorization": BEARER}).status_code == 403


def test_only_the_built_files_are_served(client):
    script = client.get("/assets/page.js")
    assert client.get("/assets/page.js", headers={"If-None-Match": script.headers["etag"]}).status_code == 304
    for path in ("absent.js", "", "%2e%2e/package.json", "%00", "x" * 300):
        assert client.get(f"/assets/{path}").status_code == 404, path
    assert client.post("/").status_code == 405


def test_a_session_has_the_rights_of_its_credentials(client):
    assert client.post("/session", headers={"X-Requested-With": "x"}).headers["www-authenticate"] == "Bearer"
    cookie = client.post("/session", headers={"Authorization": BEARER}).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert client.get("/session").json() == {
        "actor": "wall",
        "groups": [],
        "grants": [{"role": "viewer", "tenant": "acme"}],
    }
    assert "set-cookie" not in client.post("/session").headers  # it cannot prolong itself
    assert client.get("/api/v1/acme/flows/search").status_code == 200
    assert client.get("/api/v1/main/flows/search").status_code == 403
    assert client.delete("/api/v1/acme/flows/a/b").status_code == 403
    assert client.get("/session", headers={"Authorization": "Bearer wrong"}).status_code == 401
    client.delete("/session")
    assert client.get("/session").status_code == 401


def test_two_servers_on_one_host_keep_their_sessions_apart(server, guarded, client):
    other = server.add_api(Access(basic="ada:secret"))
    client.post("/session", headers={"Authorization": BEARER})
    client.post(f"{other}/session", auth=("ada", "secret"))
    assert [client.get(f"{url}/session").json()["actor"] for url in (guarded, other)] == ["wall", "ada"]
    client.delete(f"{other}/session")
    assert [client.get(f"{url}/session").status_code for url in (guarded, other)] == [200, 401]


def task(name, **more):
    return {"id": name, "type": "Fail", **more}


@pytest.mark.parametrize(
    ("first", "edges"),
    [
        (task("a", disabled=True), set()),
        (task("a", type="Parallel", tasks=[task("b"), task("c")]), {"a b", "a c", "b z", "c z"}),
        (task("a", type="If", condition="x", then=[task("b")]), {"a b then", "b z", "a z"}),
        (
            task("a", type="Switch", value="x", cases={"1": [task("b")]}, defaults=[task("c")]),
            {"a b 1", "a c defaults", "b z", "c z"},
        ),
        (
            task("a", type="Dag", tasks=[{"task": task("b"), "dependsOn": ["c"]}, {"task": task("c")}]),
            {"a c", "c b", "b z"},
        ),
        (
            task("a", type="Sequential", tasks=[task("b")], errors=[task("c")], **{"finally": [task("d")]}),
            {"a b", "b c errors", "b d finally", "c d finally", "d z"},
        ),
    ],
    ids=["disabled", "parallel", "if", "switch", "dag", "handlers"],
)
def test_an_outline_joins_each_task_to_those_that_may_follow(api, first, edges):
    api.deploy({"tasks": [first, task("z")]})
    api.deploy(HELLO)
    outline = api.ok("GET /flows/test/flow/outline?revision=1")
    assert {" ".join(each.values()) for each in outline["edges"]} == edges
    assert {each.get("parent") for each in outline["nodes"] if each["id"] not in "az"} <= {"a"}
