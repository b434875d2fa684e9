"""Writing, starting and scheduling flows."""

import re

from playwright.sync_api import expect

from tests.support.api import YAML, in_thread
from tests.support.engine import source_of
from tests.support.flows import BY_CUSTOMER, HELLO
from tests.support.waiting import until
from tests.support.watching import flow_with
from tests.ui.browser import answers_held, card, confirm, expect_state, follow, press


def type_source(page, source):
    page.get_by_role("textbox", name="Source").press("ControlOrMeta+a")
    page.keyboard.insert_text(source)


def test_an_empty_installation_leads_to_its_first_execution(page, api, visit):
    visit("executions")
    follow(page, "Write a flow")
    expect(page.get_by_text("The flow is valid.")).to_be_visible()
    press(page, "Save")
    press(page, "Start")
    page.get_by_label("name").fill("Ada")
    page.keyboard.press("Enter")
    expect_state(page, "SUCCESS")
    expect(page.get_by_role("log")).to_contain_text("Hello, Ada!")
    follow(page, "Flows")
    expect(card(page, "Flows").locator("tbody tr")).to_contain_text(["company.team"])


def test_the_editor_shows_errors_on_their_lines_and_keeps_a_draft(page, api, visit):
    api.deploy(HELLO)
    visit("flows/edit/test/flow/edit")
    type_source(page, source_of(HELLO).replace("message: hi", "message: hi\n  levle: WARN"))
    expect(page.get_by_label("Problems")).to_contain_text(re.compile("Line 7: .*did you mean `level`"))
    expect(page.locator(".cm-line").nth(6).locator(".cm-lintRange-error").first).to_contain_text("levle")
    for key in ("F8", "Escape", "Shift+Tab", "Enter"):  # to the error, out of the editor, and Save
        page.keyboard.press(key)
    expect(page.get_by_role("alert")).to_contain_text("did you mean `level`")
    page.reload()
    expect(page.get_by_role("textbox", name="Source")).to_contain_text("levle")

    api.deploy(HELLO.replace("hi", "theirs"))
    expect(page.get_by_text("Revision 2 was deployed after you began")).to_be_visible()
    type_source(page, source_of(HELLO.replace("hi", "mine")))
    press(page, "Save")
    expect(page.get_by_role("dialog").locator(".cm-deletedChunk")).to_contain_text("message: theirs")
    press(page, "Replace revision 2")
    expect(card(page, "Source").get_by_role("status")).to_have_text("Revision 3")
    follow(page, "Revisions")
    expect(page.locator(".cm-deletedChunk")).to_contain_text("message: theirs")
    expect(page.locator(".cm-changedLine")).to_contain_text("message: mine")
    page.get_by_label("Against", exact=True).select_option("1")
    expect(page.locator(".cm-deletedChunk")).to_contain_text("message: hi")
    page.get_by_label("Revision", exact=True).select_option("2")
    confirm(page, "Restore")
    expect(page.get_by_label("Against", exact=True)).to_contain_text("4 ·")
    assert api.ok("GET /flows/test/flow")["tasks"][0]["message"] == "theirs"


def test_nothing_typed_is_lost(page, api, visit):
    api.deploy(HELLO)
    visit("flows/edit/test/flow/edit")
    editor, status = page.get_by_role("textbox", name="Source"), card(page, "Source").get_by_role("status")
    type_source(page, source_of(HELLO) + "# one")
    with answers_held(page, "PUT") as held:
        press(page, "Save")
        editor.press("ControlOrMeta+End")
        page.keyboard.insert_text(" two")
        until(lambda: held, lambda: page.wait_for_timeout(20))
    expect(page.get_by_role("button", name="Save")).to_have_attribute("aria-busy", "false")
    expect(editor).to_contain_text("# one two")
    press(page, "Start")
    expect(page.get_by_role("dialog")).to_contain_text("Your draft is not saved")
    press(page, "Cancel")

    api.ok("DELETE /flows/test/flow", 204)
    follow(page, "Flows")
    follow(page, "test.flow")
    expect(page.get_by_text("This flow has been deleted")).to_be_visible()
    press(page, "Save")
    expect(status).to_have_text("Revision 4")
    expect(editor).to_contain_text("# one two")

    api.deploy(HELLO.replace("hi", "theirs"))
    expect(editor).to_contain_text("theirs")
    editor.press("ControlOrMeta+z")
    page.keyboard.insert_text("#")
    expect(status).to_have_text("Not saved")
    expect(editor).to_contain_text("theirs")


def test_an_untouched_form_starts_what_the_api_would_and_only_once(page, api, visit):
    inputs = """inputs:
      - {id: choices, type: MULTISELECT, values: [x, y, z], defaults: '["x","z"]'}
      - {id: version, type: STRING, defaults: 1.0}
      - {id: moment, type: DATETIME, defaults: "2030-10-27T01:30:00.123Z"}
      - {id: big, type: JSON, defaults: {id: 1234567890123456789}}
      - {id: hint, type: DATETIME, required: false, prefill: "2030-10-27T01:30:00.456Z"}
    """
    api.ok("POST /flows", content=source_of(HELLO) + inputs, headers=YAML)
    expected = api.start()["inputs"] | {"hint": "2030-10-27T01:30:00.456000Z"}
    visit("flows/edit/test/flow")
    press(page, "Start")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("z", exact=True)).to_be_checked()
    expect(dialog.get_by_label("version")).to_have_value("1.0")
    expect(dialog.get_by_label("big")).to_have_value('{"id":1234567890123456789}')

    page.set_viewport_size({"width": 1280, "height": 300})
    with answers_held(page, "POST") as held:
        dialog.get_by_label("version").press("Enter")
        press(dialog, "Close")
        expect(page.get_by_text("It cannot be taken back")).to_be_visible()
        until(lambda: held, lambda: page.wait_for_timeout(20))
        route, lost = held.pop()
        route.abort()
    expect(dialog.get_by_role("alert")).to_be_in_viewport()
    press(dialog, "Start")
    expect(page.get_by_role("heading", level=1)).to_have_text(lost.json()["id"])
    assert lost.json()["inputs"] == expected


def test_the_start_form_has_a_field_for_each_type(page, api, visit):
    api.deploy(f"""
        inputs:
          - {{id: text, type: STRING, defaults: "two\\nlines"}}
          - {{id: computed, type: STRING, defaults: "{{{{ flow.id }}}}"}}
          - {{id: ratio, type: FLOAT, displayName: How much}}
          - {{id: flag, type: BOOL, defaults: false}}
          - {{id: size, type: SELECT, values: [small, large], defaults: small}}
          - {{id: colours, type: MULTISELECT, values: [red, green, blue], defaults: [red]}}
          - {{id: moment, type: DATETIME}}
          - {{id: clock, type: TIME}}
          - {{id: wait, type: DURATION, defaults: PT1M}}
          - {{id: shape, type: JSON, defaults: {{sides: [3]}}}}
          - {{id: absent, type: INT, required: false}}
          - {{id: password, type: SECRET}}
          - {{id: data, type: FILE}}
        {HELLO}
    """)
    visit("flows/edit/test/flow")
    press(page, "Start")
    typed = {"How much": "0.5", "moment": "2030-01-02T05:30", "clock": "10:15", "password": "hunter2"}
    for label, text in (typed | {"Labels (optional)": "a:b, c:d"}).items():
        page.get_by_role("dialog").get_by_label(label).fill(text)
    page.get_by_label("size").select_option("large")
    page.get_by_label("blue").check()
    page.get_by_label("data").set_input_files({"name": "a b.csv", "mimeType": "text/csv", "buffer": b"1,2"})
    press(page.get_by_role("dialog"), "Start")
    expect_state(page, "SUCCESS")

    execution = api.execution(page.url.rpartition("/")[2])
    assert {"key": "c", "value": "d"} in execution["labels"]
    inputs = execution["inputs"]
    assert "hunter2" not in str(inputs.pop("password"))
    del inputs["data"]
    assert inputs == {
        "text": "two\nlines",
        "computed": "flow",
        "ratio": 0.5,
        "flag": False,
        "size": "large",
        "colours": ["red", "blue"],
        "moment": "2030-01-02T00:00:00.000000Z",
        "clock": "10:15:00",
        "wait": 60,
        "shape": {"sides": [3]},
        "absent": None,
    }
    follow(page, "Inputs and outputs")
    with page.expect_download() as download:
        card(page, "Files").get_by_role("link").click()
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == ("a b.csv", b"1,2")


def test_a_schedule_is_backfilled_and_disabled(page, api, visit):
    api.deploy(f"triggers: [{{id: yearly, type: Schedule, cron: '0 0 1 1 *', timezone: UTC}}]\n{HELLO}")
    visit("flows/edit/test/flow/triggers")
    expect(card(page, "Triggers").locator("time")).to_contain_text("-01-01 05:30:00")
    press(page, "Backfill")
    page.get_by_label("From").fill("2020-06-01T00:00")
    page.get_by_label("To (optional)").fill("2020-07-01T00:00")
    expect(page.get_by_role("dialog")).to_contain_text("has no past date in this range")
    page.get_by_label("To (optional)").fill("2022-06-01T00:00")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("2 runs.*UTC:2021-01-01 00:00:00 .*05:30"))
    press(page.get_by_role("dialog"), "Backfill")
    dates = [each["trigger"]["variables"]["date"][:10] for each in api.search("state=SUCCESS", total=2)]
    assert sorted(dates) == ["2021-01-01", "2022-01-01"]
    press(page, "Disable")
    expect(card(page, "Triggers").locator(".badge")).to_have_text("DISABLED")
    follow(page.get_by_label("Tabs"), "Executions")
    expect(card(page, "Executions")).to_contain_text("2021-01-01 05:30:00")


def test_the_graph_has_every_task(page, api, visit):
    api.deploy("""
        tasks:
          - id: constructor
            type: Switch
            value: a
            cases:
              a: [{id: inner, type: Parallel, tasks: [{id: x, type: Fail}, {id: y, type: Fail}]}]
              b: [{id: gate, type: Pause, onPause: {id: tell, type: Log, message: hi}}]
            errors: [{id: sorry, type: Log, message: hi}]
        afterExecution: [{id: last, type: Log, message: hi}]
    """)
    visit("flows/edit/test/flow/topology")
    names = ["constructor", "inner", "x", "y", "gate", "tell", "sorry", "last"]
    expect(page.locator(".node text:not(.detail)")).to_have_text(names)
    assert len({str(each.bounding_box()) for each in page.locator(".node").all()}) == len(names)


def test_a_pool_is_made_and_changed_but_not_over_a_colleagues_change(page, api, visit):
    dialog = page.get_by_role("dialog")
    visit("pools")
    press(page, "New pool")
    dialog.get_by_label("Name").fill("warehouse")
    dialog.get_by_label("Limit").fill("1")
    press(dialog, "New pool")
    follow(page, "warehouse")
    press(page, "Change")
    api.ok("PUT /pools/warehouse", json={"limit": 3, "per": "PT1S"})
    expect(page.get_by_text("of 3 per PT1S")).to_be_visible()
    press(dialog, "Change")
    expect(dialog.get_by_role("alert")).to_contain_text("meanwhile")
    press(dialog, "Cancel")
    press(page, "Change")
    dialog.get_by_label("Limit").fill("5")
    press(dialog, "Change")
    expect(page.get_by_text("of 5 per PT1S")).to_be_visible()
    confirm(page, "Delete")
    expect(page.get_by_text("There is no pool.")).to_be_visible()


def test_a_start_with_a_priority_leads_to_its_keys_queue_and_to_its_successor(page, api, visit):
    api.deploy(BY_CUSTOMER.replace("limit: 1", "limit: 1, behavior: LATEST"))
    holder, other = (
        api.reach(api.start(inputs={"customer": each})["id"], "RUNNING") for each in ("ada", "bob")
    )
    visit("flows/edit/test/flow")
    press(page, "Start")
    page.get_by_label("customer").fill("ada")
    page.get_by_label("Priority").fill("9")
    press(page.get_by_role("dialog"), "Start")
    expect(page.locator(".facts div", has_text="Priority")).to_have_text("Priority9")
    follow(page, "See the queue")
    holders = card(page, "Slot holders").get_by_role("link")
    expect(holders).to_have_text([holder["id"]])
    expect(card(page, "Busy keys").get_by_role("link")).to_have_text(["ada", "bob"])
    page.get_by_role("searchbox", name="Key").fill("bob")
    expect(holders).to_have_text([other["id"]])
    follow(card(page, "Busy keys"), "ada")
    card(page, "Queue").get_by_role("link").click()
    successor = api.start(inputs={"customer": "ada"})["id"]
    follow(page.locator(".facts"), successor)
    expect_state(page, "QUEUED")


def test_a_kafka_trigger_shows_its_lag_and_is_reprocessed_and_sought(page, api, visit, server, topic):
    topic.create(1).send("a", "b")
    with in_thread(server.triggers.run):
        api.deploy(flow_with(topic.trigger()))
        visit("flows/edit/test/flow/triggers")
        api.search(total=2)
        dialog = page.get_by_role("dialog")
        press(page, "Reprocess")
        page.get_by_label("From").fill("1")
        expect(dialog).to_contain_text("Up to 1 record will run again")
        press(dialog, "Reprocess")
        expect(card(page, "Triggers")).to_contain_text("done: 1 of 1 read, 1 started")
        press(page, "Disable")
        expect(card(page, "Triggers").locator(".badge")).to_have_text("DISABLED")
        topic.send("c")
        expect(card(page, "Triggers")).to_contain_text("1 record behind")
        press(page, "Seek")
        page.get_by_label("Read on from").fill("latest")
        expect(dialog).to_contain_text("Up to 1 record will never run")
        press(dialog, "Seek")
        expect(card(page, "Triggers")).to_contain_text("Up to date")


def test_a_hold_is_made_shown_on_every_view_and_released(page, api, visit):
    api.deploy(f"triggers: [{{id: hook, type: Webhook, key: k}}]\n{HELLO}")
    dialog = page.get_by_role("dialog")
    visit("holds")
    press(page, "Hold")
    dialog.get_by_label("Namespace", exact=True).fill("test")
    dialog.get_by_label("Reason").fill("<b>Upgrade</b>")
    press(dialog, "Hold")
    expect(page.get_by_role("cell", name="The namespace test")).to_be_visible()
    held = api.reach(api.start()["id"], "QUEUED")["id"]
    visit("flows/edit/test/flow/triggers")
    expect(page.get_by_text("The namespace test is held: <b>Upgrade</b>")).to_be_visible()
    press(page, "Disable")
    expect(page.get_by_text("DISABLED", exact=True)).to_be_visible()
    follow(page, "See the hold")
    confirm(page, "Release")
    expect(page.get_by_text("Nothing is held.")).to_be_visible()
    api.reach(held, "SUCCESS")
