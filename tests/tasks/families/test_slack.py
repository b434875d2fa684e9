from decimal import Decimal

import pytest

from streams.tasks.http.posting import RATE_LIMITED_TRIES
from tests.support.http_server import answering

WEBHOOK = "io.kestra.plugin.slack.notifications.SlackIncomingWebhook"
OK = 200, "ok"


@pytest.mark.parametrize(
    ("properties", "sent"),
    [
        ({"messageText": 'a "b"\n\\c'}, {"text": 'a "b"\n\\c'}),
        (
            {"messageText": "**b** __i__ a__b__c [x](https://e.org/1)"},
            {"text": "*b* _i_ a__b__c <https://e.org/1|x>"},
        ),
        (
            {"messageText": "**b** `__init__.py` ```\n2**8**2\n```"},
            {"text": "*b* `__init__.py` ```\n2**8**2\n```"},
        ),
        ({"payload": '{"total": 12345678901234567.89}'}, {"total": Decimal("12345678901234567.89")}),
        ({"messageText": "42"}, {"text": "42"}),
        ({"messageText": '{"text": "t"}'}, {"text": "t"}),
        ({"payload": '{"text": "two\nlines {{ flow.id }}"}'}, {"text": "two\nlines Daily_Load"}),
        ({"payload": {"blocks": [{"type": "divider"}]}}, {"blocks": [{"type": "divider"}]}),
    ],
)
def test_a_message_is_posted(worker, properties, sent):
    with answering(OK) as slack:
        worker.outputs(
            "io.kestra.plugin.notifications.slack.SlackIncomingWebhook", properties, url=slack.url + "\n"
        )
    assert (slack.received, slack.keys) == ([sent], ["key1"])


def test_a_range_in_no_proxy_is_understood(worker, monkeypatch):
    with answering(OK) as slack, answering(OK) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "fd00::/8,127.0.0.0/8")
        worker.outputs(WEBHOOK, url=slack.url, messageText="hi")
    assert (slack.received, proxy.received) == ([{"text": "hi"}], [])


def test_it_waits_when_slack_says_so_and_not_for_ever(worker):
    slow_down = 429, "rate_limited", {"Retry-After": "0"}
    with answering(slow_down, slow_down, OK) as slack:
        worker.outputs(WEBHOOK, url=slack.url, messageText="hi")
    assert len(slack.received) == 3
    with answering(slow_down) as slack:
        assert worker.error(WEBHOOK, url=slack.url, messageText="hi") == "Slack answered 429 rate_limited"
    assert len(slack.received) == RATE_LIMITED_TRIES


def test_a_cancel_ends_the_wait(worker):
    with answering((429, "", {"Retry-After": "120"})) as slack:
        outcome = worker.cancel_when(worker.messages, WEBHOOK, url=slack.url, messageText="hi")
    assert (outcome.error, len(slack.received)) == ("the task was cancelled", 1)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((410, "channel_is_archived"), "Slack answered 410 channel_is_archived"),
        ((302, ""), "Slack answered 302; the webhook's URL is wrong or incomplete"),
    ],
)
def test_a_refusal_is_not_repeated_and_hides_the_url(worker, answer, message):
    with answering(answer) as slack:
        assert worker.error(WEBHOOK, url=f"{slack.url}/secret", messageText="hi") == message
    assert len(slack.received) == 1


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({}, "give `messageText` or `payload`"),
        ({"payload": '{"text": "a "quote""}'}, "toJson"),
        ({"messageText": "hi", "options": {"readTimeout": "PT5S", "header": {}}}, "unknown field `header`"),
        ({"messageText": "hi", "url": "secret"}, "must be a URL that starts with https://"),
        ({"messageText": "hi", "options": {"headers": {"A": "b\r\nC: d"}}}, "one line"),
    ],
)
def test_a_bad_message_is_not_sent(worker, properties, message):
    with answering(OK) as slack:
        assert message in worker.error(WEBHOOK, {"url": slack.url} | properties)
    assert slack.received == []


def telling(slack, **more):
    return {"id": "tell", "type": WEBHOOK.replace("IncomingWebhook", "Execution"), "url": slack.url, **more}


def test_an_execution_is_described_and_users_text_stays_text(alerting):
    tasks = [
        {
            "id": "group",
            "type": "Sequential",
            "tasks": [{"id": "load", "type": "Fail", "errorMessage": "\x1b[31m<full>"}],
        }
    ]
    failed = alerting.run({"id": "daily", "tasks": tasks})
    custom = {"customMessage": "<!channel> & co", "customFields": {"Team": "<@U1>"}, "channel": "#data"}
    with answering(OK) as slack:
        alerting.run({"tasks": [telling(slack, executionId=failed["id"], **custom)]})
    [message] = slack.received
    page = f"https://flows.example.org/ui/main/executions/test/daily/{failed['id']}"
    assert message["text"] == f"<{page}|test.daily> is FAILED\n&lt;!channel&gt; &amp; co"
    assert (message["channel"], message["attachments"][0]["color"]) == ("#data", "danger")
    assert {each["title"]: each["value"] for each in message["attachments"][0]["fields"]} == {
        "Execution": failed["id"],
        "Started": failed["state"]["startDate"],
        "Duration": failed["state"]["duration"],
        "Failed task": f"<{page}?taskRunId={failed.run('load')['id']}|load>",
        "Cause": "&lt;full&gt;",
        "Team": "&lt;@U1&gt;",
    }


def test_by_default_it_tells_of_its_own_execution_and_a_payload_comes_on_top(alerting):
    with answering(OK) as slack:
        own = alerting.run({"tasks": [telling(slack, payload='{"text": "mine"}')]})
        lost = alerting.run({"tasks": [telling(slack, executionId="nope")]})
    [message] = slack.received
    assert (message["text"], message["attachments"][0]["fields"][0]["value"]) == ("mine", own["id"])
    assert alerting.lines(lost["id"]) == [("ERROR", "there is no execution 'nope'")]
