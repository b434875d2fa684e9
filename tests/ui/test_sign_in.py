"""Single sign-on at a real provider, and what a role is offered."""

from joserfc.jwk import RSAKey
from playwright.sync_api import expect

from streams.api.auth.access import Access
from streams.runtime.kafka.broker import free_port
from tests.support.access import write_access
from tests.support.flows import named
from tests.support.provider import CLIENT_SECRET, for_people, provider
from tests.ui.browser import confirm, follow, press, tab

APPROVED = "tasks: [{id: ask, type: Pause, assignment: {groups: [finance]}, approvals: 2}]"


def test_an_approver_signs_in_and_is_offered_only_to_resume(browser, server, api, tmp_path):
    api.deploy(named("flow", APPROVED, "pay"))
    paused, port = api.start(namespace="pay"), free_port()
    issuer = f"http://localhost:{port}"
    grants = [{"role": "approver", "tenant": api.tenant, "namespace": "pay", "groups": ["finance"]}]
    file = write_access(tmp_path / "access.yaml", grants, [for_people({"issuer": issuer})])
    url = server.add_api(Access(file=file, client_secret=CLIENT_SECRET))
    with provider(port, RSAKey.generate_key(2048), [url]), tab(browser, url, others=[issuer]) as page:
        page.goto(f"/ui/{api.tenant}/executions/pay/flow/{paused['id']}")
        press(page, "Use single sign-on")
        follow(page, "[ Cancel ]")
        expect(page.get_by_role("alert")).to_contain_text("The provider declined")

        page.goto(f"/ui/{api.tenant}/executions/pay/flow/{paused['id']}")
        press(page, "Use single sign-on")
        page.locator("[name=login]").fill("ann")
        page.locator("[name=password]").fill("any")
        press(page, "Sign-in")
        press(page, "Continue")
        expect(page.locator(".heading button")).to_have_text(["Resume"])
        expect(page.get_by_role("link", name="Pools")).to_have_count(0)
        expect(page.get_by_role("link", name="Audit")).to_have_count(0)
        confirm(page, "Resume")
        expect(page.get_by_text("Approved so far by ann@example.com")).to_be_visible()
        expect(page.locator(".heading button")).to_have_count(0)
        press(page, "Log out ann@example.com")
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
