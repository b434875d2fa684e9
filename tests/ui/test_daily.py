"""The views across flows, a namespace's values and files, and the editor's completion."""

import re
from pathlib import Path

from playwright.sync_api import expect

from streams.api.auth.access import Access
from tests.support.access import ADMIN, BASIC, make_token
from tests.support.api import Caller
from tests.support.flows import FAILS, HELLO, named
from tests.support.importing import ended
from tests.ui.browser import card, confirm, follow, press, tab

YEARLY = "id: yearly\ntriggers: [{id: july, type: Schedule, cron: 0 0 1 7 *}]\n"
CALLS = "tasks: [{id: call, type: Subflow, flowId: flow}]"
ASKS = "tasks: [{id: review, type: Pause, description: <b>Look, onResume: [{id: note, type: STRING}]}]"
SAYS = "tasks: [{id: say, type: Log, message: <i>needle}, {id: stop, type: Fail, errorMessage: No disk}]"


def test_the_first_page_leads_to_triggers_dependencies_and_logs(page, api, visit):
    api.run(SAYS)
    api.deploy(YEARLY + CALLS)
    visit("dashboards")
    expect(card(page, "Failed")).to_contain_text("stop: No disk")
    expect(card(page, "About to run")).to_contain_text("july, in ")
    follow(card(page, "About to run"), "See all")
    press(page, "Disable")
    expect(page.get_by_role("row").last).to_contain_text("DISABLED")
    follow(page, "yearly")
    follow(page, "Dependencies")
    expect(page.locator(".edge")).to_have_text("calls")
    follow(page, "Logs")
    page.get_by_label("Search").fill("NEEDLE")
    expect(page.locator(".line .text")).to_have_text(["<i>needle"])


def test_the_inbox_resumes_with_inputs_and_offers_a_viewer_nothing(page, api, visit, server, browser):
    api.deploy(ASKS, "id: two\ntasks: [{id: sign, type: Pause, approvals: 2, assignment: {groups: [ops]}}]")
    api.start("two")
    paused = api.reach(api.start()["id"], "PAUSED")
    url = server.add_api(Access(basic=BASIC))
    with Caller(url, api.tenant, auth=ADMIN) as admin:
        headers = {"Authorization": f"Bearer {make_token(admin, 'viewer')}"}
    with tab(browser, url, extra_http_headers=headers) as viewers:
        viewers.goto(f"/ui/{api.tenant}/inbox", wait_until="networkidle")
        expect(card(viewers, "Pauses")).to_contain_text("<b>Look")
        expect(card(viewers, "Pauses")).to_contain_text("May resume: the group ops. Approved by 0 of 2.")
        expect(viewers.get_by_role("button", name="Resume")).to_have_count(0)
    visit("inbox")
    press(page, "Resume")
    page.get_by_label("note").fill("fine")
    press(page.get_by_role("dialog"), "Resume")
    expect(card(page, "Pauses")).not_to_contain_text("<b>Look")
    assert api.reach(paused["id"], "SUCCESS").run("review")["outputs"]["onResume"] == {"note": "fine"}


def test_an_action_on_all_keeps_to_what_it_counted(page, api, visit):
    api.run(named("fine", HELLO))
    counted = api.run(FAILS)
    api.search("state=FAILED", total=1)
    visit("executions?namespace=test")
    press(page, "Act on all")
    page.get_by_label("Action").select_option("Restart")
    expect(page.get_by_role("dialog")).to_contain_text("Restart applies to 1 execution.")
    later = api.start(wait=True)
    api.search("state=FAILED", total=2)
    press(page.get_by_role("dialog"), "Act on all")
    expect(page.get_by_text("Restart: 1 done, 0 skipped.")).to_be_visible()
    assert [api.execution(each["id"])["metadata"]["attemptNumber"] for each in (counted, later)] == [2, 1]


def test_an_imported_execution_is_offered_only_what_works(page, api, visit):
    state = {"histories": [{"state": "FAILED", "date": "2026-01-01T00:00:00Z"}]}
    runs = [{"id": "r", "taskId": "a", "state": state}]
    api.ok("POST /imports/shop/executions", json=[ended(api.tenant, state=state, taskRunList=runs)])
    [imported] = api.search(total=1)
    visit(imported, f"?taskRunId={imported['taskRunList'][0]['id']}")
    expect(page.get_by_text("It ran on Kestra")).to_be_visible()
    expect(card(page, "Task run a")).to_be_visible()
    expect(page.get_by_role("button", name=re.compile("Restart|Replay"))).to_have_count(0)
    visit("executions?namespace=shop")
    press(page, "Act on all")
    for action, count in (("Restart", 0), ("Delete", 1)):
        page.get_by_label("Action").select_option(action)
        expect(page.get_by_role("dialog")).to_contain_text(f"{action} applies to {count} execution")


def test_editing_a_value_keeps_its_type_description_and_expiry(page, api, visit):
    visit("namespaces/edit/shop/kv")
    dialog = page.get_by_role("dialog")
    press(page, "New value")
    for label, text in {"Key": "zip", "Description": "Größe ✓", "Expires": "P1D"}.items():
        dialog.get_by_label(label).fill(text)
    dialog.locator("textarea").fill("123")
    dialog.get_by_label("Keep it as text").check()
    press(dialog, "New value")
    page.get_by_text("zip", exact=True).click()
    press(page, "Edit")
    dialog.locator("textarea").fill("456")
    press(dialog, "Save")
    expect(page.locator("details")).to_have_text("zipSTRING456")
    [key] = api.ok("GET /namespaces/shop/kv")
    assert (key["description"], "expirationDate" in key) == ("Größe ✓", True)
    api.ok("PUT /namespaces/shop/kv/zip", content="[1.0]")
    press(page, "Edit")
    expect(dialog.locator("textarea")).to_have_value("[\n  1.0\n]")
    api.ok("PUT /namespaces/shop/kv/zip", content="2")
    press(dialog, "Save")
    expect(dialog).to_contain_text("has changed since you opened it")
    press(dialog, "Cancel")
    confirm(page, "Delete")
    expect(card(page, "Values")).to_have_text("There is no such key.")


def test_saving_a_value_changes_only_what_was_edited(page, api, visit):
    def saved(text=None):
        press(page, "Edit")
        if text:
            page.get_by_role("dialog").locator("textarea").fill(text)
        press(page.get_by_role("dialog"), "Save")
        expect(page.get_by_role("dialog")).to_be_hidden()
        found, [listed] = api.ok("GET /namespaces/shop/kv/k"), api.ok("GET /namespaces/shop/kv")
        assert (listed["description"], listed["expirationDate"]) == tuple(details.values())
        return found["type"], found["value"]

    details = {"description": "two\nlines", "expires": "2126-01-01T00:00:00Z"}
    for kind, value, typed, edited in [
        ("STRING", "PT5M", "PT6M", "PT6M"),
        ("DATETIME", "2026-03-01T10:00:00", "2026-03-02T10:00:00", "2026-03-02T10:00:00"),
        ("STRING", "a\n\r\nb", "a\n\nc", "a\n\r\nc"),
    ]:
        api.ok("POST /imports/shop/keys", json=[{"name": "k", "type": kind, "value": value} | details])
        visit("namespaces/edit/shop/kv")
        assert [saved(), saved(typed)] == [(kind, value), (kind, edited)]


def test_editing_a_file_keeps_its_mark_and_line_ends(page, api, visit):
    visit("namespaces/edit/shop/files")
    dialog = page.get_by_role("dialog")
    press(page, "Upload")
    dialog.get_by_label("Files").set_input_files(
        {"name": "a #1.zip", "mimeType": "text/plain", "buffer": b"\xef\xbb\xbfa\r\n"}
    )
    dialog.get_by_label("Into a subfolder").fill("sql")
    press(dialog, "Upload")
    follow(page, "sql/")
    press(page, "Edit")
    dialog.get_by_label("Text").press("Control+End")
    page.keyboard.type("b\n")
    press(dialog, "Save")
    expect(page.get_by_role("row").last).to_contain_text("9 bytes")
    with page.expect_download() as download:
        follow(page, "a #1.zip")
    assert Path(download.value.path()).read_bytes() == b"\xef\xbb\xbfa\r\nb\r\n"


def test_the_editor_completes_types_properties_and_choices(page, visit):
    visit("flows/new")
    editor, chosen = page.get_by_role("textbox", name="Source"), page.get_by_role("option", selected=True)
    editor.press("Control+End")

    def complete(typed, expected):
        page.keyboard.insert_text(typed)
        page.keyboard.press("Control+Space")
        expect(chosen.locator(".cm-completionLabel")).to_have_text(expected)
        chosen.click()

    complete("  - id: fetch\n    type: core.http.Requ", "io.kestra.plugin.core.http.Request")
    complete("\n    allowFailu", "allowFailure")
    complete("t", "true")
    complete("\n  - type: io.kestra.plugin.core.log.Log\n    leve", "level")
    complete("WA", "WARN")
    complete("\n  - type: io.kestra.plugin.scripts.shell.Commands\n    taskRun", "taskRunner")
    complete("\n      type: Docke", "io.kestra.plugin.scripts.runner.docker.Docker")
    complete("\n      memor", "memory")
    complete("\n        oomK", "oomKillDisable")
    complete("\ntriggers:\n- type: trigger.Schedul", "io.kestra.plugin.core.trigger.Schedule")
    expect(editor).to_contain_text("allowFailure: true")
    page.keyboard.type("\ntimez")
    expect(page.locator(".cm-completionLabel")).to_have_text(["timezone"])


def test_the_audit_trail_says_who_did_what(page, api, visit):
    api.deploy(HELLO)
    api.put("/holds", json={"reason": "<b>upgrade"})
    visit("audit")
    expect(card(page, "Entries")).to_contain_text("Deploy")
    page.get_by_label("Action").fill("hold")
    expect(card(page, "Entries")).not_to_contain_text("Deploy")
    expect(card(page, "Entries")).to_contain_text("reason: <b>upgrade")
