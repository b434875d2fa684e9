"""`io.kestra.plugin.email.*`: one message through an SMTP server."""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from streams.tasks import Context, Inline, TaskError, task
from streams.tasks.families.alerts.report import Alert

if TYPE_CHECKING:
    from email.message import EmailMessage
    from smtplib import SMTP

MAX_ATTACHED_BYTES = 32 * 2**20

_PORTS = {"SMTP": 25, "SMTP_TLS": 587, "SMTPS": 465}
_ADDRESS = r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ENTRY = re.compile(rf"(?:{_QUOTED}|\([^()]*\)|[^;,\r\n])+")
_PERSON = re.compile(
    rf'(?P<name>(?:{_QUOTED}|[^<>"])*)<(?P<named>{_ADDRESS})>|(?P<bare>{_ADDRESS}) *(?:\((?P<note>.*)\))?',
    re.ASCII,
)
_HINTS = {
    "WRONG_VERSION|timed out": "check `port` and `transportStrategy`",
    "mismatch": "to take its certificate under another name, set `verifyServerIdentity: false`",
    "CERTIFICATE_VERIFY_FAILED": "to trust the server whatever its certificate, name it in `trustedHosts`",
}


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
        trusts_any = strategy == "SMTP" or any(
            each.strip().lower() in (host.lower(), "*") for each in self.trusted_hosts or ()
        )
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
                    _log_in(session, self.username.strip(), (self.password or "").strip("\r\n"))
                yield session
                with suppress(OSError):  # The message has been accepted already.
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
    attachments: list[Attachment] | Attachment | None = None,
    embedded_images: list[Attachment] | Attachment | None = None,
) -> None:
    """Sends an email. `to` and `cc` take several addresses, apart by `;`, `,` or a line break."""
    from email.header import Header
    from email.utils import formataddr, formatdate

    people = {"From": parse_people("from", from_), "To": parse_people("to", to), "Cc": parse_people("cc", cc)}
    if len(people["From"]) != 1 or not people["To"]:
        raise TaskError("`from` needs one address, and `to` at least one")
    sender = people["From"][0][1]
    images, attached = (
        [each] if isinstance(each, Attachment) else each or [] for each in (embedded_images, attachments)
    )
    message = _body(context, plain_text_content, html_text_content, images, attached)
    # This is encoded here: the library would decode a value such as =?utf-8?q?=0D=0A?= into a line break.
    message.set_raw(
        "Subject", Header(" ".join(subject.strip().splitlines()), "utf-8", header_name="Subject").encode()
    )
    for header, named in people.items():
        if named:
            message.set_raw(header, ",\n ".join(map(formataddr, named)))
    message["Date"] = formatdate(usegmt=True)
    # The id is the same on each delivery of the attempt, so that a mailbox can drop a second copy.
    message["Message-ID"] = f"<{context.identity.idempotency_key}@{sender.partition('@')[2]}>"
    recipients = [address for _, address in people["To"] + people["Cc"]]
    with server.connect(context) as session:
        refused = session.sendmail(sender, recipients, message.as_bytes())
    if refused:
        context.log("WARN", f"The message went to the others, but not to {_refusals(refused)}")
        context.warn()


@task("io.kestra.plugin.email.MailExecution", aliases=["io.kestra.plugin.notifications.mail.MailExecution"])
def mail_execution(
    context: Context,
    *,
    server: Annotated[MailServer, Inline],
    alert: Annotated[Alert, Inline],
    from_: str,
    to: str,
    cc: str = "",
    subject: str = "",
) -> None:
    """Sends an email that says how an execution stands, by default this one."""
    report = alert.report(context)
    mail_send(
        context,
        server=server,
        from_=from_,
        to=to,
        cc=cc,
        subject=subject or report.title,
        plain_text_content=report.text,
        html_text_content=report.html,
    )


def _log_in(session: "SMTP", username: str, password: str) -> None:
    """Logs in with UTF-8 if need be, which the protocol allows and smtplib does not."""
    from smtplib import SMTPAuthenticationError

    if (username + password).isascii():
        session.login(username, password)
        return
    session.ehlo_or_helo_if_needed()
    is_plain = "PLAIN" in session.esmtp_features.get("auth", "").upper().split()
    code, answer = session.docmd("AUTH", "PLAIN" if is_plain else "LOGIN")
    for response in [f"\0{username}\0{password}"] if is_plain else [username, password]:
        if code == 334:
            code, answer = session.docmd(b64encode(response.encode()).decode())
    if code != 235:
        raise SMTPAuthenticationError(code, answer)


def parse_people(property_name: str, written: str) -> list[tuple[str, str]]:
    """Parses names and addresses. The standard parser would pass over what it does not understand."""
    people = []
    for entry in filter(None, map(str.strip, _ENTRY.findall(written))):
        if found := _PERSON.fullmatch(entry):
            name, address = (found["name"] or found["note"] or "").strip(), found["named"] or found["bare"]
            # An address in a name, unless it is quoted, is one whose separator is missing.
            if name.isprintable() and (name == address or "@" not in re.sub(_QUOTED, "", name)):
                people.append((re.sub(r'\\(.)|"', r"\1", name), address))
                continue
        raise TaskError(f"`{property_name}` must be addresses, as in `a@b.org; C <c@d.org>`, got {entry!r}")
    return people


def check_size(context: Context, attachments: list[Attachment]) -> None:
    sizes = (context.services.files.size(context.identity.tenant, each.uri) for each in attachments)
    if sum(sizes) > MAX_ATTACHED_BYTES:
        raise TaskError(f"the attachments are over the limit of {MAX_ATTACHED_BYTES >> 20} MiB; send a link")


def _body(
    context: Context,
    plain: str | None,
    html: str | None,
    images: list[Attachment],
    attached: list[Attachment],
) -> "EmailMessage":
    from email import policy
    from email.message import EmailMessage

    check_size(context, images + attached)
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
    from email.policy import SMTP

    name, written = attachment.name.strip(), attachment.content_type.strip().rstrip(";")
    kind: Any = SMTP.header_factory("Content-Type", written)
    if kind.defects or not (name + written).isprintable() or "=?" in name + written:
        raise TaskError(f"the attachment {attachment.name!r} needs a plain name, and a type such as text/csv")
    with context.open(attachment.uri) as file:
        content = file.read()
    params = dict(kind.params)
    if kind.maintype == "text" and not content.isascii():  # Text without a charset must be ASCII.
        with suppress(UnicodeError):
            content.decode()
            params.setdefault("charset", "utf-8")
    return content, {"maintype": kind.maintype, "subtype": kind.subtype, "filename": name, "params": params}


def _reason(error: Exception) -> str:
    import smtplib

    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return f"it refused {_refusals(error.recipients)}"
    if isinstance(error, smtplib.SMTPResponseException):
        return _answer(error.smtp_code, error.smtp_error)
    hints = (f"; {hint}" for sign, hint in _HINTS.items() if re.search(sign, str(error)))
    return f"{error}{next(hints, '')}"


def _refusals(refused: dict[str, tuple[int, bytes]]) -> str:
    return ", ".join(f"{address} ({_answer(*answer)})" for address, answer in refused.items())


def _answer(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"
