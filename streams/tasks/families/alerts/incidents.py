"""The services that open an incident or an issue. Where one can drop a repeat, it is told how to know it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec

from streams import exact_json
from streams.flow.unquoted import TextOrAny
from streams.tasks import Context, TaskError
from streams.tasks.families.alerts.report import Report, cut
from streams.tasks.families.alerts.senders import Execution, Message, Sender, Webhook, attempt_uuid, basic
from streams.tasks.http.posting import Answer, Post, bearer, without_nulls


@dataclass(kw_only=True)
class PagerDutyAlert(Webhook):
    """Posts the event in `payload` to PagerDuty."""

    def post(self, context: Context, message: Message) -> Post:
        is_new = message.get("event_action") == "trigger"
        return Post(self.url, ({"dedup_key": context.identity.idempotency_key} if is_new else {}) | message)


@dataclass(kw_only=True)
class PagerDutyExecution(Execution, PagerDutyAlert):
    routing_key: str | None = None
    deduplication_key: str | None = None
    event_action: str = "trigger"
    payload_summary: str | None = None

    def describe(self, report: Report) -> Message:
        event = {
            "summary": cut(self.payload_summary or report.title, 1024),
            "source": report.flow.text,
            "severity": report.severity,
            "custom_details": report.details | without_nulls(Message=report.message or None),
        }
        return without_nulls(
            routing_key=self.routing_key and self.routing_key.strip(),
            dedup_key=self.deduplication_key,
            event_action=self.event_action,
            payload=event,
            links=[{"href": report.flow.link, "text": report.title}] if report.flow.link else None,
        )


@dataclass(kw_only=True)
class OpsgenieAlert(Webhook):
    """Posts the alert in `payload` to Opsgenie."""

    authorization_token: str | None = None

    def post(self, context: Context, message: Message) -> Post:
        token = (self.authorization_token or "").strip()
        headers = {"Authorization": token if " " in token else f"GenieKey {token}"} if token else {}
        alias = {"alias": context.identity.idempotency_key} if "message" in message else {}
        return Post(self.url, alias | message, headers)


@dataclass(kw_only=True)
class OpsgenieExecution(Execution, OpsgenieAlert):
    message_: str | None = None
    alias: str | None = None
    responders: dict[str, str] | None = None
    visible_to: dict[str, str] | None = None
    tags: list[str] | None = None
    priority: str | None = None

    def describe(self, report: Report) -> Message:
        responders, viewers = (
            [{"id": id_, "type": kind} for id_, kind in each.items()] if each else None
            for each in (self.responders, self.visible_to)
        )
        return without_nulls(
            message=self.message_ or cut(report.title, 130),
            description=cut(report.text, 15_000),
            alias=self.alias,
            responders=responders,
            visibleTo=viewers,
            tags=self.tags,
            priority=self.priority,
        )


@dataclass(kw_only=True)
class ZendutyExecution(Execution, Webhook):
    message_: str | None = None
    summary: str | None = None
    alert_type: Literal["CRITICAL", "ACKNOWLEDGED", "RESOLVED", "ERROR", "WARNING", "INFO"] | None = None
    entity_id: str | None = None
    urls: Sequence[str] = ()

    def describe(self, report: Report) -> Message:
        kind = self.alert_type or ("resolved" if report.state == "SUCCESS" else report.severity)
        return {
            "message": self.message_ or report.title,
            "summary": self.summary or report.text,
            "alert_type": kind.lower(),
            "entity_id": self.entity_id or report.execution_id,
            "urls": [
                {"link_url": each, "link_text": each} for each in (report.flow.link, *self.urls) if each
            ],
            "payload": report.details,
        }


@dataclass(kw_only=True)
class SquadcastExecution(Execution, Webhook):
    message_: str
    priority: str | None = None
    event_id: str | None = None
    status: str | None = None
    tags: dict[str, str] | None = None

    def describe(self, report: Report) -> Message:
        own = without_nulls(
            priority=self.priority, event_id=self.event_id, status=self.status, tags=self.tags
        )
        return {"message": self.message_, "description": report.text, **own}


@dataclass(kw_only=True)
class SentryAlert(Sender):
    """Sends Sentry the event in `payload`, or else one that says that this execution failed."""

    dsn: str
    endpoint_type: Literal["ENVELOPE", "STORE"] = "ENVELOPE"

    def message(self, context: Context) -> Message:
        if self.payload is not None:
            return super().message(context)
        who = context.identity
        extra = {"Namespace": who.namespace, "Flow ID": who.flow_id, "Execution ID": who.execution_id}
        return {"level": "error", "message": f"Execution {who.execution_id} failed", "extra": extra}

    def post(self, context: Context, message: Message) -> Post:
        """A DSN is SCHEME://KEY@HOST/PROJECT. Any other URL is taken for the endpoint itself."""
        try:
            dsn = urlsplit(url := self.dsn.strip())
        except ValueError:
            raise TaskError("`dsn` must be a URL such as https://KEY@HOST/PROJECT") from None
        headers = {}
        if dsn.username:
            folder, _, project = dsn.path.rstrip("/").rpartition("/")
            server = f"{dsn.scheme}://{dsn.netloc.rpartition('@')[2]}{folder}"
            url = f"{server}/api/{project}/{self.endpoint_type.lower()}/"
            headers = {"X-Sentry-Auth": f"Sentry sentry_version=7, sentry_key={dsn.username}"}
        event = {"event_id": attempt_uuid(context).hex} | message
        if self.endpoint_type == "STORE":
            return Post(url, event, headers)
        lines = map(exact_json.encode, [{"event_id": event["event_id"]}, {"type": "event"}, event])
        return Post(url, b"\n".join(lines), headers | {"Content-Type": "application/x-sentry-envelope"})


@dataclass(kw_only=True)
class SentryExecution(Execution, SentryAlert):
    event_id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")] | None = None
    level: Literal["FATAL", "ERROR", "WARNING", "INFO", "DEBUG"] = "ERROR"
    platform: str = "OTHER"
    transaction: str | None = None
    server_name: str | None = None
    extra: dict[str, TextOrAny] | None = None
    errors: dict[str, TextOrAny] | None = None

    def describe(self, report: Report) -> Message:
        exception = {"type": report.title, "value": report.details.get("Cause", report.state)}
        more = without_nulls(Link=report.flow.link, Message=report.message or None, Errors=self.errors)
        return without_nulls(
            event_id=self.event_id,
            level=self.level.lower(),
            platform=self.platform.lower(),
            transaction=self.transaction,
            server_name=self.server_name,
            exception={"values": [exception]},
            extra=report.details | more | (self.extra or {}),
        )


@dataclass(kw_only=True)
class JiraIssue(Sender):
    """Creates an issue in Jira. A `payload` replaces the whole request."""

    base_url: str
    project_key: str
    username: str | None = None
    password: str | None = None
    access_token: str | None = None
    summary: str = ""
    description: str = ""
    issue_type_id: str | None = None
    labels: Sequence[str] = ()

    def message(self, context: Context) -> Message:
        if self.payload:
            return super().message(context)
        fields = without_nulls(
            project={"key": self.project_key},
            issuetype={"id": self.issue_type_id} if self.issue_type_id else None,
            summary=self.summary,
            description=self.description,
            labels=["kestra-bot", *self.labels],  # Users' filters may look for this label.
        )
        return {"fields": fields}

    def post(self, context: Context, message: Message) -> Post:
        if self.username and self.password:
            login = basic(self.username, self.password)
        elif self.access_token:
            login = bearer(self.access_token)
        else:
            raise TaskError("give `username` and `password`, or `accessToken`")
        return Post(f"{self.base_url.strip().rstrip('/')}/rest/api/2/issue/", message, login)


@dataclass(kw_only=True)
class TriggerZap(Webhook):
    """Sends `content` to a webhook of Zapier's."""

    content: dict[str, Any] | None = None
    method: Literal["POST", "PUT", "GET"] = "POST"
    headers: dict[str, str] | None = None
    allow_failed: bool = False

    def message(self, context: Context) -> Message:
        return (self.content or {}) | (super().message(context) if self.payload else {})

    def post(self, context: Context, message: Message) -> Post:
        if message and self.method == "GET":
            context.log("WARN", "a GET has no body, so `content` is not sent")
        return Post(self.url, b"" if self.method == "GET" else message, self.headers or {}, self.method)

    def is_taken(self, answer: Answer) -> bool:
        return self.allow_failed or super().is_taken(answer)

    def outputs(self, answer: Answer) -> dict[str, Any]:
        attempt = answer.headers.get("x-attempt-id") or answer.headers.get("x-request-id")
        return without_nulls(status=answer.status, body=answer.text, attemptId=attempt)
