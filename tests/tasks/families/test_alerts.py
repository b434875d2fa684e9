"""Each alert, sent to a stand-in on loopback, in the form that its service documents."""

import json
import logging
from base64 import b64decode, b64encode
from urllib.parse import parse_qs
from uuid import UUID

import pytest

from streams.tasks import specs
from streams.tasks.families.alerts.incidents import TriggerZap
from streams.tasks.families.alerts.services import TYPES
from streams.tasks.http.posting import Answer, Post
from tests.support.http_server import answering

PREFIX = "io.kestra.plugin."
OK = 200, "{}"
HOSTILE = "<users/all> @**all** [a](https://e.org) & 😀"
TWILIO = {"accountSID": "AC1", "authToken": "token\n"}
SENDGRID = {"sendgridApiKey": "SG.key", "from": "Ada <ada@example.org>", "to": ["bo@example.org"]}
TELEGRAM = {"token": "123:abcdefgh\n", "channel": "-100"}
JIRA = {"projectKey": "OPS", "username": "me", "password": "token"}


def aimed(name, server):
    """The property that sends a type to the stand-in. Some have a public default, which no test may call."""
    known = specs()[PREFIX + name].properties
    [address] = known.keys() & {"url", "endpointOverride", "baseUrl", "dsn"}
    return {address: server.url.replace("//", "//public@") + "/42" if address == "dsn" else server.url}


@pytest.fixture
def send(worker):
    def send(name, properties, answer=OK):
        with answering(answer) as server:
            server.outcome = worker.run(PREFIX + name, aimed(name, server) | properties)
        return server

    return send


@pytest.fixture
def tell(alerting):
    """Tells of an execution that has failed. Gives the body, the path and the headers of the request."""

    def tell(name, error="disk full", **properties):
        tasks = [{"id": "load", "type": "Fail", "errorMessage": error}]
        tell.id = alerting.run({"id": "daily", "tasks": tasks})["id"]
        tell.page = f"https://flows.example.org/ui/main/executions/test/daily/{tell.id}"
        with answering(OK) as server:
            task = {"id": "tell", "type": PREFIX + name, "executionId": tell.id, **aimed(name, server)}
            told = alerting.run({"tasks": [task | properties]})
        assert told.state == "SUCCESS", alerting.lines(told["id"])
        return server.received[-1], *server.requests[-1]

    return tell


NEEDS = {"line": {"channelAccessToken": "t"}, "squadcast": {"message": "m"}, "telegram": TELEGRAM}
NEEDS |= {"tencent.qq": {"recipientIds": ["a"]}, "twilio.notify": TWILIO, "twilio.sendgrid": SENDGRID}


@pytest.mark.parametrize("name", [name for name in TYPES if name.endswith("Execution")])
def test_every_report_has_the_cause_and_the_flows_own_words(tell, name):
    custom = {"customMessage": "Wake", "customFields": {"Team": "Finance"}, "payload": "Hurry"}
    body, _, _ = tell(name, error="overflow", **custom, **NEEDS.get(name.rpartition(".")[0], {}))
    for word in ("daily", "FAILED", "load", "overflow", "Wake", "Finance", "Hurry", "flows.example.org"):
        assert word in str(body)


@pytest.mark.parametrize("name", [name for name in TYPES if name.endswith(("Webhook", "ZendutyAlert"))])
def test_a_payload_is_sent_as_it_is(send, name):
    assert send(name, {"payload": '\ufeff{"text": "é\r\n"}\r\n'}).received == [{"text": "é\r\n"}]
    broken = send(name, {"payload": '{"text": "a "quote""}'})
    assert "toJson" in broken.outcome.error and not broken.received


@pytest.mark.parametrize(
    "old",
    [
        "discord.DiscordExecution",
        "google.GoogleChatIncomingWebhook",
        "teams.TeamsExecution",
        "twilio.TwilioAlert",
        "sendgrid.SendGridMailSend",
        "whatsapp.WhatsAppExecution",
        "telegram.TelegramSend",
    ],
)
def test_the_old_names_work(old):
    assert specs()[f"{PREFIX}notifications.{old}"].type.endswith(old.partition(".")[2])


def test_discord_gets_an_embed_in_which_text_stays_text(tell):
    embeds = [{"title": "T", "color": [1, 2, 3], "description": "Mine"}, {"footer": "F"}]
    body, _, _ = tell("discord.DiscordExecution", HOSTILE, embedList=embeds, content="@here", username="Bot")
    description = body["embeds"][0].pop("description")
    embeds = [{"title": "T", "color": 0x010203}, {"footer": {"text": "F"}}]
    assert body == {"content": "@here", "username": "Bot", "embeds": embeds}
    assert description.startswith(f"Mine\nFlow: test.daily {tell.page}\n") and r"\[a\](" in description


def test_no_error_mentions_anyone(tell):
    assert "<users/all>" not in tell("googleworkspace.chat.GoogleChatExecution", HOSTILE)[0]["text"]
    assert "@**all" not in str(tell("zulip.ZulipExecution", HOSTILE)[0])
    assert tell("microsoft365.teams.TeamsExecution", HOSTILE)[0]["sections"][0]["markdown"] is False
    mail, _, _ = tell("twilio.sendgrid.SendGridMailExecution", HOSTILE, **SENDGRID)
    assert "&lt;users/all&gt;" in mail["content"][1]["value"]


def test_a_long_report_is_cut_to_what_telegram_takes(tell):
    body, path, _ = tell("telegram.TelegramExecution", customMessage="😀" * 3000, **TELEGRAM)
    assert (path, body) == ("/bot123:abcdefgh/sendMessage", {"chat_id": "-100", "text": "😀" * 2047 + "…"})


def test_telegram_gets_the_payload_as_text_and_its_token_is_never_shown(send, caplog):
    caplog.set_level(logging.INFO)
    properties = TELEGRAM | {"payload": "*hi*", "parseMode": "MARKDOWNV2"}
    sent = send("telegram.TelegramSend", properties, (404, "no /bot123:abcdefgh/sendMessage here"))
    assert sent.received == [{"chat_id": "-100", "text": "*hi*", "parse_mode": "MarkdownV2"}]
    assert (sent.outcome.error, caplog.text) == ("the service answered 404 no /****** here", "")


def test_an_answer_that_repeats_a_part_of_the_url_shows_no_token(worker):
    post = Post("https://example.org/api/webhooks/7/a1b2c3d4e5f6a7b8c9?wait=true", {})
    refusal = post.refusal(worker.context(), "it", Answer(404, {}, "no /api/webhooks/7/a1b2c3d4e5f6a7b8c9"))
    assert str(refusal) == "it answered 404 no /api/webhooks/7/******"


def test_pagerduty_gets_an_event_that_it_can_tell_from_a_repeat(tell, send):
    body, _, headers = tell("pagerduty.PagerDutyExecution", routingKey="R\n")
    assert body["payload"].pop("custom_details")["Cause"] == "disk full"
    assert body == {
        "routing_key": "R",
        "event_action": "trigger",
        "dedup_key": headers["Idempotency-Key"],
        "payload": {"summary": "test.daily is FAILED", "source": "test.daily", "severity": "error"},
        "links": [{"href": tell.page, "text": "test.daily is FAILED"}],
    }
    for event in ({"event_action": "trigger", "dedup_key": "mine"}, {"event_action": "resolve"}):
        assert send("pagerduty.PagerDutyAlert", {"payload": event}).received == [event]


def test_opsgenie_gets_its_key_and_an_alias(tell):
    body, _, headers = tell("opsgenie.OpsgenieExecution", authorizationToken="k", responders={"1": "team"})
    assert (headers["Authorization"], body["alias"]) == ("GenieKey k", headers["Idempotency-Key"])
    assert (body["message"], body["responders"]) == ("test.daily is FAILED", [{"id": "1", "type": "team"}])


def test_an_alert_among_the_errors_tells_of_a_failure_and_only_a_success_resolves(alerting):
    with answering(OK) as zenduty:
        task = {"id": "tell", "type": PREFIX + "zenduty.ZendutyExecution", "url": zenduty.url}
        alerting.run({"tasks": [{"id": "load", "type": "Fail"}], "errors": [task]})
        fine = alerting.run({"tasks": [task]})
        alerting.run({"tasks": [task | {"executionId": fine["id"]}]})
    assert [each["alert_type"] for each in zenduty.received] == ["error", "info", "resolved"]
    assert zenduty.received[0]["payload"]["Failed task"] == "load"


def test_sentry_gets_an_envelope_at_the_address_that_its_dsn_stands_for(send):
    sent, again = (send("sentry.SentryAlert", {"payload": '{"message": "é\n"}'}) for _ in range(2))
    [(path, headers)], (envelope, item, event) = sent.requests, map(json.loads, sent.received[0].split(b"\n"))
    assert (path, headers["X-Sentry-Auth"]) == (
        "/api/42/envelope/",
        "Sentry sentry_version=7, sentry_key=public",
    )
    assert (item, event) == (
        {"type": "event"},
        {"event_id": UUID(envelope["event_id"]).hex, "message": "é\n"},
    )
    assert again.received == sent.received
    stored = send("sentry.SentryAlert", {"endpointType": "STORE"})
    assert (stored.requests[0][0], stored.received[0]["message"]) == (
        "/api/42/store/",
        "Execution exec1 failed",
    )
    assert send("sentry.SentryAlert", {}, (400, "bad")).outcome.error == "the service answered 400 bad"


def test_line_may_say_that_it_has_the_message_already(alerting):
    def states(answer):
        with answering(answer) as line:
            task = {"id": "tell", "type": PREFIX + "line.LineExecution", "channelAccessToken": "t"}
            state = alerting.run({"tasks": [task | {"url": line.url}]}).state
        assert (
            UUID(line.requests[0][1]["X-Line-Retry-Key"])
            and line.requests[0][1]["Authorization"] == "Bearer t"
        )
        return state

    assert (states((409, "", {"X-Line-Accepted-Request-Id": "1"})), states((409, ""))) == (
        "SUCCESS",
        "FAILED",
    )


def test_tencent_may_refuse_with_200(send):
    refused = send("tencent.qq.QQIncomingWebhook", {"payload": "{}"}, (200, '{"ActionStatus": "FAIL"}'))
    assert "FAIL" in refused.outcome.error


def test_twilio_gets_a_form(send):
    sent = send(
        "twilio.notify.TwilioAlert", TWILIO | {"payload": {"Body": "a&b é", "Identity": ["01", "02"]}}
    )
    assert parse_qs(sent.received[0].decode()) == {"Body": ["a&b é"], "Identity": ["01", "02"]}
    assert b64decode(sent.requests[0][1]["Authorization"].removeprefix("Basic ")) == b"AC1:token"


def test_sendgrid_gets_a_mail_with_its_files(send, worker):
    image = {"uri": worker.store(b"\x89PNG"), "name": "a.png", "contentType": "image/png"}
    mail = SENDGRID | {"subject": "S", "htmlContent": "<p>", "textContent": "t", "embeddedImages": [image]}
    sent = send("twilio.sendgrid.SendGridMailSend", mail, (202, "", {"X-Message-Id": "m1"}))
    file = {"content": b64encode(b"\x89PNG").decode(), "filename": "a.png", "type": "image/png"}
    assert sent.received[0] == {
        "from": {"email": "ada@example.org", "name": "Ada"},
        "personalizations": [{"to": [{"email": "bo@example.org"}]}],
        "subject": "S",
        "content": [{"type": "text/plain", "value": "t"}, {"type": "text/html", "value": "<p>"}],
        "attachments": [file | {"disposition": "inline", "content_id": "a.png"}],
    }
    assert (sent.requests[0][0], sent.requests[0][1]["Authorization"]) == ("/v3/mail/send", "Bearer SG.key")
    assert (sent.outcome.outputs["statusCode"], sent.outcome.outputs["headers"]["x-message-id"]) == (
        202,
        "m1",
    )


def test_jira_gets_the_tasks_description_as_the_issues(alerting):
    issue = {
        "summary": 'a "b"',
        "description": "in {{ flow.namespace }}",
        "issueTypeId": "7",
        "labels": ["x"],
    }
    with answering((201, "{}")) as jira:
        task = {"id": "open", "type": PREFIX + "jira.issues.Create", "baseUrl": jira.url, **JIRA, **issue}
        alerting.run({"tasks": [task]})
    assert jira.requests[0][0] == "/rest/api/2/issue/"
    assert jira.received[0]["fields"] == {
        "project": {"key": "OPS"},
        "issuetype": {"id": "7"},
        "summary": 'a "b"',
        "description": "in test",
        "labels": ["kestra-bot", "x"],
    }


def test_a_zap_says_that_a_get_leaves_out_its_content(worker):
    TriggerZap(url="", method="GET").post(worker.context(), {"n": 1})
    assert worker.messages("WARN") == ["a GET has no body, so `content` is not sent"]


def test_a_zap_gives_its_answer(send):
    properties, answer = {"content": {"n": 1}}, (404, "gone", {"X-Attempt-Id": "a1"})
    assert send("zapier.TriggerZap", properties, answer).outcome.state == "FAILED"
    allowed = send("zapier.TriggerZap", properties | {"allowFailed": True}, answer)
    assert (allowed.received, allowed.outcome.outputs) == (
        [{"n": 1}],
        {"status": 404, "body": "gone", "attemptId": "a1"},
    )
