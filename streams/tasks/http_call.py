"""The request behind a template's `http()`."""

import base64
import http.client
import ssl
from collections.abc import Mapping
from datetime import timedelta
from email.message import Message
from typing import IO, Any, Literal
from urllib import request as urllib
from urllib.parse import urlencode, urlsplit

import msgspec

from streams.flow.properties import PropertyError, convert
from streams.pebble import TemplateError, to_json, to_text
from streams.tasks.context import Context

MAX_RESPONSE_BYTES = 16 * 2**20


class _Auth(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["BASIC", "BEARER"]
    username: str = ""
    password: str = ""
    token: str = ""

    def header(self) -> str:
        if self.type == "BEARER":
            return f"Bearer {self.token}"
        return "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


class _Timeout(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    connect_timeout: timedelta = timedelta(0)
    read_idle_timeout: timedelta = timedelta(minutes=5)


class _Ssl(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    insecure_trust_all_certificates: bool = False


class _Options(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    auth: _Auth | None = None
    timeout: _Timeout = msgspec.field(default_factory=_Timeout)
    ssl: _Ssl = msgspec.field(default_factory=_Ssl)
    follow_redirects: bool = True
    allow_failed: bool = False
    allowed_response_codes: list[int] = []
    default_charset: str = "utf-8"


class _Redirects(urllib.HTTPRedirectHandler):
    def redirect_request(
        self, req: urllib.Request, fp: IO[bytes], code: int, msg: str, headers: Any, newurl: str
    ) -> urllib.Request | None:
        following = super().redirect_request(req, fp, code, msg, headers, newurl)
        if following is not None and urlsplit(newurl)[:2] != urlsplit(req.full_url)[:2]:
            # Any header can hold a credential, and it was meant for the server that the flow named.
            following.headers = {"Accept": req.get_header("Accept", "*/*")}
        return following


class _KeepFailures(urllib.BaseHandler):
    def http_error_default(self, request: urllib.Request, response: Any, *_: Any) -> Any:
        return response


def build_request(
    uri: str,
    method: str,
    query: Mapping[str, Any],
    body: Any,
    content_type: str,
    headers: Mapping[str, Any],
    accept: str,
) -> urllib.Request:
    try:
        parts = urlsplit(uri)
    except ValueError as error:
        raise TemplateError(f"http() cannot read its URL: {error}") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise TemplateError(f"http() needs a URL that starts with http:// or https://, got {uri!r}")
    if not method.isalpha():
        raise TemplateError(f"{method!r} is not an HTTP method")
    url = parts._replace(query="&".join(filter(None, [parts.query, _form(query)]))).geturl()
    request = urllib.Request(url, method=method.upper())
    for name, value in headers.items():
        request.add_header(name, ", ".join(_texts(value)))
    request.add_header("Accept", accept)
    if body is not None:
        request.add_header("Content-Type", content_type)
        request.data = _encode_body(body, content_type).encode()
    return request


def send(context: Context, request: urllib.Request, written_options: Mapping[str, Any]) -> Any:
    """The response's body: a JSON value if it is JSON, else text."""
    try:
        options: _Options = convert(dict(written_options), _Options)
    except PropertyError as error:
        raise TemplateError(f"the options of http() are wrong: {error}") from None
    if options.auth:
        request.add_header("Authorization", options.auth.header())
    server = urlsplit(request.full_url).hostname
    try:
        status, headers, content = context.wait_for(lambda: _fetch(request, options))
        text = content.decode(headers.get_content_charset(options.default_charset), errors="replace")
    except (OSError, ValueError, LookupError, http.client.HTTPException) as error:
        raise TemplateError(
            f"the HTTP request to {server} failed: {getattr(error, 'reason', error)}"
        ) from None
    if status >= 400 and not options.allow_failed and status not in options.allowed_response_codes:
        raise TemplateError(f"the HTTP request to {server} failed with status {status}")
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _fetch(request: urllib.Request, options: _Options) -> tuple[int, Message, bytes]:
    # Not urllib's default opener, which would follow a redirect to an ftp:// URL.
    opener = urllib.OpenerDirector()
    unverified = ssl._create_unverified_context() if options.ssl.insecure_trust_all_certificates else None
    handlers = [urllib.ProxyHandler(), urllib.HTTPHandler(), urllib.HTTPSHandler(context=unverified)]
    if options.follow_redirects:
        handlers += [_Redirects(), urllib.HTTPErrorProcessor(), _KeepFailures(), urllib.UnknownHandler()]
    for handler in handlers:
        opener.add_handler(handler)
    timeout = max(options.timeout.connect_timeout, options.timeout.read_idle_timeout)
    with opener.open(request, timeout=timeout.total_seconds() or None) as response:
        content = response.read(MAX_RESPONSE_BYTES + 1)
        if len(content) > MAX_RESPONSE_BYTES:
            raise ValueError(f"the response is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB")
        if response.length:
            raise ValueError("the response was cut short")
        return response.status, response.headers, content


def _encode_body(body: Any, content_type: str) -> str:
    if isinstance(body, str):
        return body
    if isinstance(body, Mapping) and content_type.startswith("application/x-www-form-urlencoded"):
        return _form(body)
    return to_json(body)  # which is also YAML


def _form(fields: Mapping[str, Any]) -> str:
    return urlencode([(name, text) for name, value in fields.items() for text in _texts(value)])


def _texts(value: Any) -> list[str]:
    return [to_text(each) for each in (value if isinstance(value, list) else [value]) if each is not None]
