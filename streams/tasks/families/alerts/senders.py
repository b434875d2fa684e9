"""What every alert's type does. A service's class says where its message goes, and in what form."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar
from uuid import UUID

from streams.tasks import Context, TaskError
from streams.tasks.families.alerts.report import Alert, Report
from streams.tasks.http.posting import Answer, Options, Post, json_object

Message = dict[str, Any]


@dataclass(kw_only=True)
class Sender:
    payload: str | None = None
    options: Options | None = None

    service: ClassVar[str] = "the service"
    ignored: ClassVar[Mapping[str, str]] = {}

    def run(self, context: Context) -> dict[str, Any] | None:
        return self.outputs(self.send(context, self.message(context)))

    def send(self, context: Context, message: Message, key: str = "") -> Answer:
        post = self.post(context, message)
        if not self.is_taken(answer := post.send(context, self.service, self.options, key)):
            raise post.refusal(context, self.service, answer)
        return answer

    def message(self, context: Context) -> Message:
        if self.payload is None:
            raise TaskError("give a `payload`")
        return json_object(self.payload, "payload")

    def post(self, context: Context, message: Message) -> Post:
        raise NotImplementedError

    def is_taken(self, answer: Answer) -> bool:
        return 200 <= answer.status < 300

    def outputs(self, answer: Answer) -> dict[str, Any] | None:
        return None


@dataclass(kw_only=True)
class Webhook(Sender):
    """Posts the JSON in `payload` to `url`."""

    url: str

    def post(self, context: Context, message: Message) -> Post:
        return Post(self.url, message)


@dataclass(kw_only=True)
class Execution(Alert, Sender):
    """The first base of a type that tells how an execution stands."""

    def message(self, context: Context) -> Message:
        """The keys of a `payload` replace the generated ones. One that is plain text joins the report."""
        report, payload = self.report(context), (self.payload or "").removeprefix("\ufeff").strip()
        if payload.startswith("{"):
            return self.describe(report) | json_object(payload, "payload")
        return self.describe(report._replace(message=f"{report.message}\n{payload}".strip()))

    def describe(self, report: Report) -> Message:
        raise NotImplementedError


def attempt_uuid(context: Context) -> UUID:
    """It is the same on each delivery, for the services that drop a repeat by an id of their own."""
    return UUID(bytes=hashlib.sha256(context.identity.idempotency_key.encode()).digest()[:16], version=4)


def basic(username: str, password: str) -> dict[str, str]:
    login = b64encode(f"{username.strip()}:{password.strip()}".encode()).decode()
    return {"Authorization": f"Basic {login}"}
