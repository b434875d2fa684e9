"""What is around every view: links, logging in, the connection and the theme. And the cluster."""

import re

import pytest
from playwright.sync_api import expect

from streams.api.app import Api
from streams.api.auth.access import Access
from streams.api.server import serve_http
from streams.runtime.kafka.broker import free_port
from tests.support.api import Caller, in_thread, is_ready
from tests.support.dead_letters import bury
from tests.support.flows import HELLO, PAUSES
from tests.support.waiting import until
from tests.ui.browser import card, confirm, expect_state, follow, press, tab

READER, WRITER = "r" * 16, "w" * 16


@pytest.fixture(scope="module")
def guarded(server):
    return server.add_api(
        Access(basic="zoë:pass:wörd", tokens=[f"wall:acme:read:{READER}", f"bob:acme:write:{WRITER}"])
    )


def log_in(page, user, secret):
    page.get_by_label("User").fill(user)
    page.get_by_label("Password or token").fill(secret)
    press(page, "Log in")


def test_kestras_links_open_the_right_view(page, server):
    with Caller(server.url, "main") as api:
        ended = api.run(HELLO)
    for link, title, current in [
        (ended["url"], ended["id"], ["Executions", "Timeline"]),
        (f"/ui/executions/test/flow/{ended['id']}/logs", ended["id"], ["Executions", "Log"]),
        ("/ui/flows/edit/test/flow/overview", "flow", ["Flows", "Executions"]),
        ("/ui/main/dashboards/default", "Overview", ["Overview"]),
        ("/", "Overview", ["Overview"]),
        ("/ui/logs", "Logs", ["Logs"]),
        (f"/ui/executions/logs/flow/{ended['id']}", ended["id"], ["Executions", "Timeline"]),
    ]:
        page.goto(link)
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator("[aria-current=page]")).to_have_text(current)
    page.goto("/ui/executions/test/flow/absent")
    expect(page.get_by_role("alert")).to_have_text("There is no execution absent")


def test_logging_in_leads_to_the_view_that_was_asked_for(browser, guarded, api):
    api.deploy(PAUSES)
    paused = api.start()
    with tab(browser, guarded) as page:
        page.goto(f"/ui/{api.tenant}/executions/test/flow/{paused['id']}")
        log_in(page, "zoë", "wrong")
        expect(page.get_by_role("alert")).to_contain_text("does not know these credentials")
        log_in(page, "zoë", "pass:wörd")
        expect_state(page, "PAUSED")
        page.reload()
        confirm(page, "Resume")
        expect_state(page, "SUCCESS")
        assert page.evaluate("document.cookie + JSON.stringify([localStorage, sessionStorage])") == "[{},{}]"
        press(page, "Log out zoë")
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_a_read_token_is_shown_its_tenant_and_no_actions(browser, server, guarded):
    with Caller(server.url, "acme") as api:
        ended = api.run(HELLO)
    with tab(browser, guarded) as page:
        page.goto("/ui/main/flows")
        log_in(page, "", READER)
        follow(page, "Go to acme")
        follow(page, ended["id"])
        expect_state(page, "SUCCESS")
        expect(page.locator("main button")).to_have_count(0)


def test_a_draft_is_its_authors_and_logging_out_asks_and_says_if_it_fails(browser, guarded):
    with tab(browser, guarded) as page:
        page.goto("/ui/acme/flows/new")
        editor = page.get_by_role("textbox", name="Source")
        log_in(page, "zoë", "pass:wörd")
        editor.press_sequentially("#private")
        for user, secret, has_draft in [("", WRITER, False), ("zoë", "pass:wörd", True)]:
            page.context.clear_cookies()
            log_in(page, user, secret)
            assert ("#private" in editor.inner_text()) == has_draft

        press(page, "Log out zoë")
        dialog = page.get_by_role("dialog", name="Log out, and lose 1 unsaved draft?")
        page.context.set_offline(True)
        press(dialog, "Log out zoë")
        expect(dialog.get_by_role("alert")).to_contain_text("The server cannot be reached")
        page.context.set_offline(False)
        press(dialog, "Log out zoë")
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()

        page.context.set_offline(True)
        log_in(page, "zoë", "pass:wörd")
        expect(page.get_by_text("Trying again")).to_be_visible()
        page.context.set_offline(False)
        expect(page.get_by_text("Trying again")).to_have_count(0)


def test_a_lost_connection_is_shown_and_mends_itself(browser, server, api):
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    def serve(stop):
        served = Api(server.installation, server.history, Access())
        serve_http("127.0.0.1", port, stop, ready=lambda: True, loops=(), api=served)

    api.deploy(PAUSES)
    paused = api.reach(api.start()["id"], "PAUSED")
    with tab(browser, url) as page:
        with in_thread(serve):
            until(lambda: is_ready(url))
            page.goto(f"/ui/{api.tenant}/executions/test/flow/{paused['id']}")
            expect_state(page, "PAUSED")
        expect(page.get_by_text("The connection is lost")).to_be_visible()
        expect_state(page, "PAUSED")
        follow(page, "Graph")
        api.ok(f"POST /executions/{paused['id']}/resume", 204)
        with in_thread(serve):
            expect_state(page, "SUCCESS")
            expect(page.get_by_role("log")).to_contain_text("after")
            expect(page.locator(".node")).to_have_count(2)
            expect(page.get_by_role("alert")).to_have_count(0)


def test_with_history_down_a_live_execution_is_still_shown(browser, server, api):
    api.deploy(PAUSES)
    paused = api.start()
    with tab(browser, server.add_api_without_history()) as page:
        page.goto(f"/ui/{api.tenant}/executions/test/flow/{paused['id']}")
        expect_state(page, "PAUSED")
        expect(card(page, "Log").get_by_role("alert")).to_be_visible()
        expect(page.get_by_text("The connection is lost")).to_have_count(0)


def test_the_theme_is_the_systems_until_the_other_is_chosen(page, visit):
    page.emulate_media(color_scheme="dark")
    visit("flows")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    press(page, "Use light theme")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_the_cluster_shows_its_replicas_and_retries_a_dead_letter(page, server, api, visit):
    number = bury(server, b"<b>junk</b>", "reply")
    visit("cluster")
    expect(card(page, "Replicas")).to_contain_text("READY")
    expect(card(page, "Lag")).to_contain_text("execution-command")
    expect(card(page, "Workers")).to_contain_text("0 of")
    page.get_by_text("a test", exact=True).click()
    expect(page.get_by_text("<b>junk</b>")).to_be_visible()
    press(page, "Retry")
    press(page.get_by_role("dialog"), "Retry")
    expect(page.get_by_role("button", name="Retry again")).to_be_visible()
    assert len(api.ok(f"GET /cluster/dead-letters/{number}")["retried"]) == 1


def test_the_cluster_does_not_pass_off_old_figures_as_well(page, api, visit):
    figures = api.ok("GET /cluster") | {"problems": [], "workerGroups": [], "workerGroupsKnown": False}
    page.route("**/api/v1/*/cluster", lambda route: route.fulfill(json=figures))
    visit("cluster")
    expect(page.get_by_text("All is well.")).to_be_visible()
    expect(card(page, "Workers")).to_contain_text("is not known")
    page.route(re.compile("/(session|api/)"), lambda _: None)  # a server that hangs
    expect(page.get_by_text("How it stands now is not known")).to_be_visible()
    expect(page.get_by_text("All is well.")).to_have_count(0)
    expect(card(page, "Replicas").locator(".badge")).to_have_text(["UNKNOWN"])
    page.unroute_all(behavior="ignoreErrors")


def test_the_clusters_figures_age_while_only_their_answer_is_slow(page, api, visit):
    figures, asked = api.ok("GET /cluster") | {"problems": [], "ageSeconds": 3}, []
    page.route("**/api/v1/*/cluster", lambda route: asked.append(route))
    visit("cluster")
    until(lambda: asked, lambda: page.wait_for_timeout(50))
    page.wait_for_timeout(2000)
    asked[0].fulfill(json=figures)
    expect(page.get_by_text("All is well.")).to_be_visible()
    expect(card(page, "Replicas").locator(".badge")).to_have_text(["UNKNOWN"], timeout=8000)
    page.wait_for_timeout(2000)
    assert len(asked) == 2
    page.unroute_all(behavior="ignoreErrors")
