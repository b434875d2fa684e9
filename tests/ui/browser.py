"""Headless Chromium: the one on the path, since Playwright's own has to be downloaded."""

from contextlib import closing, contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program
from tests.support.waiting import PATIENCE_SECONDS

expect.set_options(timeout=PATIENCE_SECONDS * 1000)

# When a selection is typed over, Chromium itself tries to style the new text, and loses nothing by failing.
_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) => {
  if (event.violatedDirective === "style-src-attr" && !event.sourceFile) return;
  reportError(new Error(`${event.violatedDirective} at ${event.sourceFile}:${event.columnNumber}`));
})"""


@contextmanager
def chromium():
    path = program("chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path)) as browser,
    ):
        yield browser


@contextmanager
def tab(browser, url, others=(), **options):
    """Fails if the page throws, breaks its policy, opens an alert, or asks another host for anything."""
    options = {"viewport": {"width": 1280, "height": 860}, "timezone_id": "Asia/Kolkata", **options}
    faults = []
    with closing(browser.new_context(base_url=url, **options)) as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.add_init_script(_REPORT_VIOLATIONS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(f"{error.message} {error.stack}"))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on(
            "request", lambda request: request.url.startswith((url, *others)) or faults.append(request.url)
        )
        yield page
    assert not faults, faults


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, action):
    press(page, action)
    press(page.get_by_role("dialog"), action)


@contextmanager
def answers_held(page, method):
    """The server gets each request with that method, and the page its answer only once the block is left."""
    held = []

    def hold(route):
        if route.request.method == method and not route.request.url.endswith("/validate"):
            held.append((route, route.fetch()))
        else:
            route.fallback()

    page.route("**/api/**", hold)
    yield held
    for route, response in held:
        route.fulfill(response=response)
    page.unroute("**/api/**")


def follow(scope, name):
    scope.get_by_role("link", name=name, exact=True).click()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def expect_state(page, state):
    expect(page.locator(".heading .badge")).to_have_text(state)
