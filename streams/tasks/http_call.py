"""One HTTP exchange, for the `http.*` tasks and for a template's `http()`."""

import base64
import logging
import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlencode

import httpx
import msgspec

from streams.pebble import to_json, to_text
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.http_options import Options

MAX_RESPONSE_BYTES = 16 * 2**20
MAX_REDIRECTS = 20
FORM = "application/x-www-form-urlencoded"

_ANSWER_BYTES = 2**16  # that are read of a refusal
_ANSWER_CHARACTERS = 500  # that are shown
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FOR_ANY_SERVER = frozenset(
    ("host", "accept", "accept-encoding", "user-agent", "content-type", "content-length", "transfer-encoding")
)

_T = TypeVar("_T")

logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each URL, and one may hold a secret


def build_request(
    method: str, uri: str, query: Mapping[str, Any], headers: Mapping[str, Any], **body: Any
) -> httpx.Request:
    """`body` is `content` or `files`, as httpx takes them. Of two headers with one name, the later counts."""
    if not _TOKEN.fullmatch(method):
        raise TaskError(f"{method!r} is not an HTTP method")
    try:
        url = httpx.URL(uri.strip())
        if more := form(query):
            url = url.copy_with(query=b"&".join(filter(None, [url.query, more.encode()])))
        host = url.host
    except (httpx.InvalidURL, ValueError) as error:
        raise TaskError(f"the URL cannot be read: {error}") from None
    if url.scheme not in ("http", "https") or not host:
        raise TaskError(f"a request needs a URL that starts with http:// or https://, got {uri}")
    lines = httpx.Headers({"User-Agent": "headrace", "Accept": "*/*"}, encoding="utf-8")
    for name, value in headers.items():
        if value is not None:
            lines[name] = _header_value(name, value)
    return httpx.Request(method, url, headers=lines, **body)


def exchange(
    context: Context, request: httpx.Request, options: Options, read: Callable[[httpx.Response], _T]
) -> _T:
    """Gives `read` the response, before its body has come, unless its status makes it a failure."""
    server = request.url.netloc.decode()  # the rest of a URL may be a secret, in a form that masking misses

    def call() -> _T:
        with _client(options) as client, closing(_follow(client, request, options)) as response:
            if options.refuses(response.status_code):
                answer = next(response.iter_bytes(_ANSWER_BYTES), b"").decode(errors="replace").strip()
                raise TaskError(
                    f"the HTTP request to {server} failed with status {response.status_code}"
                    + (answer and f": {context.shorten(answer, _ANSWER_CHARACTERS)}"),
                    {"code": response.status_code, "headers": headers_of(response)},
                )
            return read(response)

    try:
        return context.wait_for(call)
    except httpx.TimeoutException as error:
        name = "connectTimeout" if isinstance(error, httpx.ConnectTimeout) else "readIdleTimeout"
        raise TaskError(f"the HTTP request to {server} timed out; see `options.timeout.{name}`") from None
    except (httpx.HTTPError, httpx.InvalidURL, OverflowError, UnicodeError) as error:
        raise TaskError(f"the HTTP request to {server} failed: {error}") from None


def read_text(response: httpx.Response, options: Options) -> str:
    content = bytearray()
    for chunk in response.iter_bytes():
        if len(content) + len(chunk) > MAX_RESPONSE_BYTES:
            limit = f"{MAX_RESPONSE_BYTES >> 20} MiB"
            raise TaskError(f"the response is over the limit of {limit}; use http.Download")
        content += chunk
    try:
        text = content.decode(response.charset_encoding or options.default_charset, errors="replace")
    except LookupError:
        text = content.decode(options.default_charset, errors="replace")
    return text.removeprefix("\ufeff")


def read_value(response: httpx.Response, options: Options) -> Any:
    """A JSON value if the body is JSON, else text."""
    text = read_text(response, options)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def headers_of(response: httpx.Response) -> dict[str, list[str]]:
    """Named as the server spelled them."""
    found: dict[str, list[str]] = {}
    for name, value in response.headers.raw:
        found.setdefault(name.decode(), []).append(value.decode(response.headers.encoding))
    return found


def encode_body(body: Any, content_type: str) -> str:
    if isinstance(body, str):
        return body
    if isinstance(body, Mapping) and content_type.startswith(FORM):
        return form(body)
    return to_json(body)  # which is also YAML


def form(fields: Mapping[str, Any]) -> str:
    return urlencode([(name, text) for name, value in fields.items() for text in _texts(value)])


def _follow(client: httpx.Client, request: httpx.Request, options: Options) -> httpx.Response:
    request.extensions["timeout"] = client.timeout.as_dict()
    auth = _authorize(request, options)
    for _ in range(MAX_REDIRECTS + 1):
        response = client.send(request, stream=True, auth=auth or httpx.USE_CLIENT_DEFAULT)
        if not options.follow_redirects or (following := response.next_request) is None:
            return response
        response.close()
        if not _is_same_server(request.url, following.url):
            # Any header can hold a credential, and it was meant for the server that the flow named.
            auth = None
            for name in set(following.headers) - _FOR_ANY_SERVER:
                del following.headers[name]
        request = following
    raise httpx.TooManyRedirects(f"it was redirected more than {MAX_REDIRECTS} times")


def _is_same_server(old: httpx.URL, new: httpx.URL) -> bool:
    is_upgrade = (old.scheme, old.port, new.scheme, new.port) == ("http", None, "https", None)
    return old.host == new.host and (is_upgrade or (old.scheme, old.port) == (new.scheme, new.port))


def _authorize(request: httpx.Request, options: Options) -> httpx.Auth | None:
    """Sets the header, or gives what must first hear the server's challenge."""
    if (auth := options.credentials()) is None:
        return None
    if auth.type == "DIGEST":
        return httpx.DigestAuth(auth.username, auth.password)
    pair = base64.b64encode(f"{auth.username}:{auth.password}".encode()).decode()
    value = f"Bearer {auth.token}" if auth.type == "BEARER" else f"Basic {pair}"
    request.headers["Authorization"] = _header_value("Authorization", value)
    return None


def _client(options: Options) -> httpx.Client:
    connect, idle = options.timeouts()
    tls = _tls(verify=not options.ssl.insecure_trust_all_certificates)
    proxy = None
    if (given := options.proxy) and given.address:
        login = (given.username, given.password) if given.username else None
        proxy = httpx.Proxy(httpx.URL(scheme="http", host=given.address, port=given.port), auth=login)
    return httpx.Client(verify=tls, proxy=proxy, timeout=httpx.Timeout(idle, connect=connect))


@cache
def _tls(*, verify: bool) -> ssl.SSLContext:
    """Reading the certificates takes longer than most requests."""
    return httpx.create_ssl_context(verify)


def _header_value(name: str, value: Any) -> str:
    text = ", ".join(_texts(value)).strip()
    if not _TOKEN.fullmatch(name):
        raise TaskError(f"{name!r} is not the name of a header")
    if _CONTROL.search(text):
        raise TaskError(f"the value of the header {name} has a line break or another control character")
    return text


def _texts(value: Any) -> list[str]:
    return [to_text(each) for each in (value if isinstance(value, list) else [value]) if each is not None]
