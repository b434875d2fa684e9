"""Waits for events, migration, and expired events."""

from playwright.sync_api import expect

from streams.engine.flows import mailboxes
from tests.ui.browser import card, confirm, expect_state, press

WAIT = "{id: paid, type: WaitForEvent, name: paid, key: '<b>{{ item.value }}/é', timeout: PT1H}"
LOOP = f"{{id: each, type: Loop, values: [a], tasks: [{WAIT}]}}"
SAY = "{id: say, type: Log, message: x}"


def test_a_waiting_run_is_migrated_and_given_its_event(page, api, visit):
    api.deploy(f"tasks: [{LOOP}]")
    started = api.start()
    api.deploy(f"tasks: [{SAY}, {LOOP}]")
    visit(started)
    expect(page.locator(".notice")).to_contain_text("waits for the event paid with the key <b>a/é, until")
    expect(page.get_by_role("option").locator(".name")).to_have_text(["each", "pass a", "paid"])
    dialog = page.get_by_role("dialog")
    press(page, "Migrate")
    expect(dialog).to_contain_text("Its past does not fit revision 2")

    api.deploy(f"tasks: [{LOOP}, {SAY}]")
    visit(started)
    confirm(page, "Migrate")
    expect(page.get_by_role("button", name="Migrate")).to_have_count(0)
    press(page, "Send the event")
    dialog.get_by_label("Body").fill('{"n": 9007199254740993}')
    press(dialog, "Send the event")
    expect_state(page, "SUCCESS")
    ended = api.execution(started["id"])
    assert (ended.run("paid")["outputs"]["body"], ended.runs[-1]) == ({"n": 2**53 + 1}, ("say", "SUCCESS"))


def test_expired_events_are_listed_page_by_page(page, api, visit, monkeypatch):
    monkeypatch.setattr(mailboxes, "LISTED_MAX", 1)
    monkeypatch.setattr(mailboxes, "DAY_MS", 1)
    monkeypatch.setattr(mailboxes, "EXPIRED_DAYS", 10**9)
    api.deploy(f"tasks: [{SAY}]")
    for days, key in ((1, "first"), (300, "second")):
        api.ok(f"POST /events/test/paid/{key}?keepDays={days}", 202, json={"sum": "<i>5"})
    visit("flows/edit/test/flow/events")
    listed = card(page, "Expired events of test")
    expect(listed.locator("tbody")).to_contain_text('{"sum":"<i>5"}')
    listed.get_by_role("link", name="Later ones").click()
    expect(listed.locator("tbody")).to_contain_text("second")
