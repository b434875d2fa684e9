"""`io.kestra.plugin.email.MailSend`: one message through an SMTP server."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.plugin import Inline
from streams.tasks.registry import task

if TYPE_CHECKING:
    from email.message import EmailMessage
    from smtplib import SMTP

MAX_ATTACHED_BYTES = 32 * 2**20

_PORTS = {"SMTP": 25, "SMTP_TLS": 587, "SMTPS": 465}
_ADDRESS = r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+"


class Attachment(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    uri: str
    name: str
    content_type: str = "application/octet-stream"


@dataclass(kw_only=True)
class MailServer:
    host: str
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] | None = None
    username: str | None = None
    password: str | None = None
    transport_strategy: Literal["SMTP", "SMTP_TLS", "SMTPS"] = "SMTPS"
    session_timeout: Annotated[int, msgspec.Meta(ge=1, description="In milliseconds")] = 10_000
    verify_server_identity: bool = True
    trusted_hosts: list[str] | None = None

    @contextmanager
    def connect(self, context: Context) -> Iterator["SMTP"]:
        import smtplib
        import socket
        import ssl

        strategy = self.transport_strategy
        host, port = self.host.strip(), self.port or _PORTS[strategy]
        tls = ssl.create_default_context()
        # SMTP encrypts if it can, as mail servers do among themselves: whatever the certificate.
        trusts_any = strategy == "SMTP" or bool({host, "*"} & set(self.trusted_hosts or ()))
        tls.check_hostname = self.verify_server_identity and not trusts_any
        tls.verify_mode = ssl.CERT_NONE if trusts_any else ssl.CERT_REQUIRED

        def hang_up() -> None:
            with suppress(OSError, AttributeError):
                socket.socket.shutdown(session.sock, socket.SHUT_RDWR)  # type: ignore[arg-type]

        try:
            own_name, seconds = socket.gethostname(), self.session_timeout / 1000
            session = (
                smtplib.SMTP_SSL(host, port, own_name, timeout=seconds, context=tls)
                if strategy == "SMTPS"
                else smtplib.SMTP(host, port, own_name, timeout=seconds)
            )
            with closing(session), context.on_cancel(hang_up):
                session.ehlo_or_helo_if_needed()
                if strategy == "SMTP_TLS" or (strategy == "SMTP" and session.has_extn("starttls")):
                    session.starttls(context=tls)
                if self.username:
                    session.login(self.username, self.password or "")
                yield session
                with suppress(OSError):  # the message has been accepted
                    session.quit()
        except (OSError, UnicodeError) as error:
            raise TaskError(f"mail through {host}:{port} with {strategy} failed: {_reason(error)}") from None


@task("io.kestra.plugin.email.MailSend", aliases=["io.kestra.plugin.notifications.mail.MailSend"])
def mail_send(
    context: Context,
    *,
    server: Annotated[MailServer, Inline],
    from_: str,
    to: str,
    cc: str = "",
    subject: str = "",
    html_text_content: str | None = None,
    plain_text_content: str | None = None,
    attachments: list[Attachment] | None = None,
    embedded_images: list[Attachment] | None = None,
) -> None:
    """Sends an email. `to` and `cc` take several addresses, apart by `;` or `,`."""
    from email.header import Header
    from email.utils import formataddr, formatdate

    people = {"From": _people("from", from_), "To": _people("to", to), "Cc": _people("cc", cc)}
    if len(people["From"]) != 1 or not people["To"]:
        raise TaskError("`from` needs one address, and `to` at least one")
    sender = people["From"][0][1]
    message = _body(context, plain_text_content, html_text_content, embedded_images or [], attachments or [])
    # Set as encoded here: the library would decode a value such as =?utf-8?q?=0D=0A?= into a line break.
    message.set_raw("Subject", Header(" ".join(subject.split()), "utf-8", header_name="Subject").encode())
    for header, named in people.items():
        if named:
            message.set_raw(header, ",\n ".join(map(formataddr, named)))
    message["Date"] = formatdate(usegmt=True)
    # The same on each delivery of the attempt, so that a mailbox can drop a second copy.
    message["Message-ID"] = f"<{context.identity.idempotency_key}@{sender.partition('@')[2]}>"
    recipients = [address for _, address in people["To"] + people["Cc"]]
    with server.connect(context) as session:
        refused = session.sendmail(sender, recipients, message.as_bytes())
    if refused:
        context.log("WARN", f"The message went to the others, but not to {_refusals(refused)}")
        context.warn()


def _people(name: str, written: str) -> list[tuple[str, str]]:
    """Each one's name and address."""
    from email.utils import getaddresses

    listed = re.sub(r'("[^"]*")|;', lambda match: match[1] or ",", written.strip()).strip(", ")
    people = getaddresses([listed]) if listed else []
    if not listed.isprintable() or not all(re.fullmatch(_ADDRESS, each, re.ASCII) for _, each in people):
        raise TaskError(
            f"`{name}` must be addresses on one line, as in `a@b.org; C <c@d.org>`, got {written!r}"
        )
    return people


def _body(
    context: Context,
    plain: str | None,
    html: str | None,
    images: list[Attachment],
    attached: list[Attachment],
) -> "EmailMessage":
    from email import policy
    from email.message import EmailMessage

    sizes = (context.services.files.size(context.identity.tenant, each.uri) for each in images + attached)
    if sum(sizes) > MAX_ATTACHED_BYTES:
        raise TaskError(f"the attachments are over the limit of {MAX_ATTACHED_BYTES >> 20} MiB; send a link")
    message = EmailMessage(policy.SMTP.clone(cte_type="7bit", refold_source="none"))
    if html is None:
        message.set_content(plain or "")
    elif plain is None:
        message.set_content(html, subtype="html")
    else:
        message.set_content(plain)
        message.add_alternative(html, subtype="html")
    shown = message.get_body(("html", "plain")) or message
    for image in images:
        content, described = _part(context, image)
        shown.add_related(content, cid=f"<{described['filename']}>", disposition="inline", **described)
    for each in attached:
        content, described = _part(context, each)
        message.add_attachment(content, **described)
    return message


def _part(context: Context, attachment: Attachment) -> tuple[bytes, dict[str, Any]]:
    kind = re.fullmatch(r"([\w.+-]+)/([\w.+-]+) *(;.*)?", attachment.content_type.strip(), re.ASCII)
    if not kind or not (name := attachment.name.strip()).isprintable() or "=?" in name:
        raise TaskError(f"the attachment {attachment.name!r} needs a plain name, and a type such as text/csv")
    with context.open(attachment.uri) as file:
        return file.read(), {"maintype": kind[1], "subtype": kind[2], "filename": name}


def _reason(error: Exception) -> str:
    import smtplib

    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return f"it refused {_refusals(error.recipients)}"
    if isinstance(error, smtplib.SMTPResponseException):
        return _answer(error.smtp_code, error.smtp_error)
    hint = (
        "; check `port` and `transportStrategy`" if re.search("WRONG_VERSION|timed out", str(error)) else ""
    )
    return f"{error}{hint}"


def _refusals(refused: dict[str, tuple[int, bytes]]) -> str:
    return ", ".join(f"{address} ({_answer(*answer)})" for address, answer in refused.items())


def _answer(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"
