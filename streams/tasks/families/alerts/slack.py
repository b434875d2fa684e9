"""Slack's incoming webhooks, and Zulip's, which take the same messages."""

import re
from contextlib import suppress
from dataclasses import dataclass
from html import escape

from streams.tasks import Context, TaskError
from streams.tasks.families.alerts.report import Fact, Report
from streams.tasks.families.alerts.senders import Execution, Message, Webhook
from streams.tasks.http.posting import json_object

_COLORS = {"SUCCESS": "good", "WARNING": "warning", "FAILED": "danger", "KILLED": "danger"}
_CODE = re.compile(r"(```.*?```|`[^`\n]+`)", re.DOTALL)
_OTHER_COLOR = "#808080"


@dataclass(kw_only=True)
class SlackWebhook(Webhook):
    """Posts `messageText`, or the JSON in `payload`, to Slack."""

    message_text: str | None = None

    service = "Slack"

    def message(self, context: Context) -> Message:
        if self.payload is not None:
            return json_object(self.payload, "payload")
        if self.message_text is None:
            raise TaskError("give `messageText` or `payload`")
        return _from_text(self.message_text)


@dataclass(kw_only=True)
class _Attachments(Execution, Webhook):
    channel: str | None = None
    username: str | None = None
    icon_url: str | None = None
    icon_emoji: str | None = None

    def describe(self, report: Report) -> Message:
        # Slack would read `<!channel>` and `<url|label>` as a mention and a link.
        report = report.escaped(lambda text: escape(text, quote=False))
        fields = [
            {"title": each.title, "value": _linked(each), "short": each.title != "Cause"}
            for each in report.facts
        ]
        sender = {
            "channel": self.channel,
            "username": self.username,
            "icon_url": self.icon_url,
            "icon_emoji": self.icon_emoji,
        }
        return {
            "text": f"{_linked(report.flow)} is {report.state}\n{report.message}".strip(),
            "attachments": [{"color": _COLORS.get(report.state, _OTHER_COLOR), "fields": fields}],
            **{name: value for name, value in sender.items() if value},
        }


@dataclass(kw_only=True)
class SlackExecution(_Attachments):
    message_text: str | None = None

    service = "Slack"

    def describe(self, report: Report) -> Message:
        return super().describe(report) | ({} if self.message_text is None else _from_text(self.message_text))


@dataclass(kw_only=True)
class ZulipExecution(_Attachments):
    def describe(self, report: Report) -> Message:
        # A space of no width keeps `@**all**` from being a mention.
        return super().describe(report.escaped(lambda text: re.sub(r"@(?=_?\*)", "@\u200b", text)))


def _linked(fact: Fact) -> str:
    return f"<{fact.link}|{fact.text}>" if fact.link else fact.text


def _from_text(text: str) -> Message:
    with suppress(TaskError):
        return json_object(text, "messageText")
    parts = _CODE.split(text)
    parts[::2] = map(_from_markdown, parts[::2])
    return {"text": "".join(parts)}


def _from_markdown(text: str) -> str:
    """Converts Markdown's bold, italics and links to Slack's."""
    text = re.sub(r"\*\*([^*\n]+)\*\*", r"*\1*", text)
    text = re.sub(r"(?<!\w)__([^_\n]+)__(?!\w)", r"_\1_", text)
    return re.sub(r"\[([^][\n]+)\]\(((?:https?|mailto):[^\s()[]+)\)", r"<\2|\1>", text)
