"""The services that show a message to people: in a chat, on a phone or in a mailbox."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import quote, urlencode

import msgspec

from streams.pebble import to_text
from streams.tasks import Context, TaskError
from streams.tasks.families.alerts.report import Report, cut
from streams.tasks.families.alerts.senders import Execution, Message, Sender, Webhook, attempt_uuid, basic
from streams.tasks.families.mail import Attachment, check_size, parse_people
from streams.tasks.http.posting import Answer, Post, bearer, without_nulls

_COLORS = {"error": 0xD00000, "warning": 0xDAA038, "info": 0x2EB886}


class Embed(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    title: str | None = None
    description: str | None = None
    website_url: str | None = None
    thumbnail: str | None = None
    author_name: str | None = None
    footer: str | None = None
    color: Annotated[list[int], msgspec.Meta(min_length=3, max_length=3)] | None = None

    def for_discord(self, avatar: str | None) -> Message:
        author = without_nulls(name=self.author_name, url=self.website_url, icon_url=avatar)
        return without_nulls(
            title=self.title,
            description=self.description,
            url=self.website_url,
            thumbnail={"url": self.thumbnail} if self.thumbnail else None,
            author=author if self.author_name else None,
            footer={"text": self.footer} if self.footer else None,
            color=int.from_bytes(each % 256 for each in self.color) if self.color else None,
        )


@dataclass(kw_only=True)
class DiscordExecution(Execution, Webhook):
    content: str | None = None
    username: str | None = None
    avatar_url: str | None = None
    embed_list: Sequence[Embed] = ()

    def describe(self, report: Report) -> Message:
        """The report is in an embed, where nothing is a mention. It joins the flow's first embed."""
        first, *others = [each.for_discord(self.avatar_url) for each in self.embed_list] or [{}]
        text = report.escaped(lambda text: re.sub(r"[\\*_~`|\[\]<#]", r"\\\g<0>", text)).text
        first["description"] = cut(f"{first.get('description', '')}\n{text}".strip(), 4096)
        embeds = [{"color": _COLORS[report.severity], **first}, *others]
        sender = without_nulls(username=self.username, avatar_url=self.avatar_url)
        return without_nulls(content=self.content, embeds=embeds, **sender)


@dataclass(kw_only=True)
class TeamsExecution(Execution, Webhook):
    theme_color: str = "0076D7"
    activity_title: str | None = None
    activity_subtitle: str | None = None

    def describe(self, report: Report) -> Message:
        section = without_nulls(
            activityTitle=self.activity_title,
            activitySubtitle=self.activity_subtitle,
            text=report.message or None,
            facts=[{"name": name, "value": value} for name, value in report.details.items()],
            markdown=False,
        )
        opening = {
            "@type": "OpenUri",
            "name": "Open",
            "targets": [{"os": "default", "uri": report.flow.link}],
        }
        return {
            "@type": "MessageCard",
            "@context": "https://schema.org/extensions",
            "themeColor": self.theme_color,
            "summary": report.title,
            "title": report.title,
            "sections": [section],
            "potentialAction": [opening] if report.flow.link else [],
        }


@dataclass(kw_only=True)
class GoogleChatExecution(Execution, Webhook):
    text: str | None = None

    def describe(self, report: Report) -> Message:
        # The format has no escapes. A space of no width keeps `<users/all>` from being a mention.
        return {"text": self.text or cut(report.text.replace("<", "<\u200b"), 4096)}


@dataclass(kw_only=True)
class _TelegramBot(Sender):
    token: str
    channel: str
    endpoint_override: str = "https://api.telegram.org"

    def post(self, context: Context, message: Message) -> Post:
        url = f"{self.endpoint_override.rstrip('/')}/bot{quote(self.token.strip(), safe=':')}/sendMessage"
        return Post(url, {"chat_id": self.channel.strip(), **message})


@dataclass(kw_only=True)
class TelegramSend(_TelegramBot):
    """Sends the text in `payload` to a Telegram chat."""

    parse_mode: Literal["HTML", "MARKDOWNV2", "MarkdownV2"] | None = None

    def message(self, context: Context) -> Message:
        if not self.payload:
            raise TaskError("give the text as `payload`")
        mode = "MarkdownV2" if self.parse_mode == "MARKDOWNV2" else self.parse_mode
        return without_nulls(text=self.payload, parse_mode=mode)


@dataclass(kw_only=True)
class TelegramExecution(Execution, _TelegramBot):
    ignored: ClassVar = {"parseMode": "the report is plain text"}

    def describe(self, report: Report) -> Message:
        return {"text": cut(report.text, 4096)}


@dataclass(kw_only=True)
class LineExecution(Execution):
    channel_access_token: str
    url: str = "https://api.line.me/v2/bot/message/broadcast"
    text_body: str | None = None

    def describe(self, report: Report) -> Message:
        return {"messages": [{"type": "text", "text": self.text_body or cut(report.text, 5000)}]}

    def post(self, context: Context, message: Message) -> Post:
        retry_key = {"X-Line-Retry-Key": str(attempt_uuid(context))}
        return Post(self.url, message, bearer(self.channel_access_token) | retry_key)

    def is_taken(self, answer: Answer) -> bool:
        """LINE answers 409, with this header, if it took the message from an earlier delivery."""
        return super().is_taken(answer) or "x-line-accepted-request-id" in answer.headers


@dataclass(kw_only=True)
class WhatsAppExecution(Execution, Webhook):
    from_: str | None = None
    message_id: str | None = None
    text_body: str | None = None
    profile_name: str | None = None
    whats_app_ids: Sequence[str] = ()
    recipient_id: str | None = None

    def describe(self, report: Report) -> Message:
        profile = without_nulls(name=self.profile_name)
        text = {"body": self.text_body or cut(report.text, 4096)}
        return without_nulls(
            contacts=[{"profile": profile, "wa_id": each} for each in self.whats_app_ids],
            messages=[without_nulls(type="text", text=text, id=self.message_id, **{"from": self.from_})],
            recipient_id=self.recipient_id,
        )


@dataclass(kw_only=True)
class QQWebhook(Webhook):
    """Posts the JSON in `payload` to Tencent's IM."""

    token: str | None = None

    def post(self, context: Context, message: Message) -> Post:
        return Post(self.url, message, bearer(self.token) if self.token else {})

    def is_taken(self, answer: Answer) -> bool:
        """Tencent refuses a message with the status 200."""
        return super().is_taken(answer) and not re.search(r'"ActionStatus"\s*:\s*"FAIL"', answer.text)


@dataclass(kw_only=True)
class QQExecution(Execution, QQWebhook):
    recipient_ids: Sequence[str] = ()

    def run(self, context: Context) -> None:
        message = {"MsgRandom": attempt_uuid(context).int % 2**31, **self.message(context)}
        if not (self.recipient_ids or "To_Account" in message):
            raise TaskError("give `recipientIds`")
        for number, recipient in enumerate(self.recipient_ids or [message["To_Account"]]):
            self.send(context, message | {"To_Account": recipient}, f"{attempt_uuid(context)}.{number}")

    def describe(self, report: Report) -> Message:
        return {"MsgBody": [{"MsgType": "TIMTextElem", "MsgContent": {"Text": cut(report.text, 3000)}}]}


@dataclass(kw_only=True)
class TwilioAlert(Webhook):
    """Posts the JSON in `payload` to Twilio, as a form."""

    account_s_i_d: str
    auth_token: str

    def post(self, context: Context, message: Message) -> Post:
        lists = {name: each if isinstance(each, list) else [each] for name, each in message.items()}
        form = urlencode([(name, to_text(each)) for name, values in lists.items() for each in values])
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return Post(self.url, form.encode(), headers | basic(self.account_s_i_d, self.auth_token))


@dataclass(kw_only=True)
class TwilioExecution(Execution, TwilioAlert):
    body: str | None = None
    identity: str | None = None
    tag: str | None = None

    def describe(self, report: Report) -> Message:
        return without_nulls(Body=self.body or cut(report.text, 1600), Identity=self.identity, Tag=self.tag)


@dataclass(kw_only=True)
class _SendGrid(Sender):
    sendgrid_api_key: str
    from_: str
    to: list[str]
    cc: Sequence[str] = ()
    subject: str | None = None
    attachments: Sequence[Attachment] = ()
    embedded_images: Sequence[Attachment] = ()
    endpoint_override: str = "https://api.sendgrid.com"

    def post(self, context: Context, message: Message) -> Post:
        sender, to, cc = _people("from", [self.from_]), _people("to", self.to), _people("cc", self.cc)
        if len(sender) != 1 or not to:
            raise TaskError("`from` needs one address, and `to` at least one")
        check_size(context, [*self.attachments, *self.embedded_images])
        files = [_attached(context, each) for each in self.attachments]
        files += (
            _attached(context, each, disposition="inline", content_id=each.name)
            for each in self.embedded_images
        )
        mail = {"from": sender[0], "personalizations": [without_nulls(to=to, cc=cc or None)]}
        mail |= without_nulls(attachments=files or None, **message)
        url = f"{self.endpoint_override.rstrip('/')}/v3/mail/send"
        return Post(url, mail, bearer(self.sendgrid_api_key))

    def outputs(self, answer: Answer) -> dict[str, Any]:
        return {"statusCode": answer.status, "headers": answer.headers, "body": answer.text}

    def contents(self, subject: str | None, text: str | None, html: str | None) -> Message:
        parts = {"text/plain": text, "text/html": html}
        return {"subject": subject, "content": [{"type": kind, "value": x} for kind, x in parts.items() if x]}


@dataclass(kw_only=True)
class SendGridMailSend(_SendGrid):
    """Sends an email through SendGrid."""

    text_content: str | None = None
    html_content: str | None = None

    def message(self, context: Context) -> Message:
        more = super().message(context) if self.payload else {}
        return self.contents(self.subject, self.text_content, self.html_content) | more


@dataclass(kw_only=True)
class SendGridMailExecution(Execution, _SendGrid):
    def describe(self, report: Report) -> Message:
        return self.contents(self.subject or report.title, report.text, report.html)


def _people(name: str, entries: Sequence[str]) -> list[Message]:
    people = parse_people(name, "\n".join(entries))
    return [without_nulls(email=address, name=shown or None) for shown, address in people]


def _attached(context: Context, attachment: Attachment, **more: str) -> Message:
    with context.open(attachment.uri) as file:
        content = b64encode(file.read()).decode()
    return {"content": content, "filename": attachment.name, "type": attachment.content_type, **more}
