"""One HTTP exchange, for the `http.*` tasks and for a template's `http()`."""

import base64
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

import httpx
import msgspec

from streams import exact_json
from streams.pebble import to_json, to_text
from streams.tasks.base_context import BaseContext
from streams.tasks.errors import TaskError
from streams.tasks.http.content import BadContent, charset_of, decompressed, is_charset, text_of
from streams.tasks.http.options import Options
from streams.tasks.http.sending import final_response

MAX_RESPONSE_BYTES = 16 * 2**20
FORM = "application/x-www-form-urlencoded"

_ANSWER_BYTES = 2**16  # how much is read of a failed response
_ANSWER_CHARACTERS = 500  # how much of that is shown
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

_T = TypeVar("_T")


def build_request(
    method: str,
    uri: str,
    query: Mapping[str, Any],
    headers: Mapping[str, Any],
    *,
    content: str | None = None,
    files: Any = None,
    charset: str = "utf-8",
) -> httpx.Request:
    """Of two headers with one name, the later counts. `charset` is for when Content-Type names none."""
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
    if "Range" not in lines:  # A range of a compressed body could not be read.
        lines.setdefault("Accept-Encoding", "gzip")
    if files:
        lines.pop("Content-Type", None)  # httpx sets it, with the multipart boundary.
    charset = charset_of(lines.get("Content-Type")) or charset
    try:
        return httpx.Request(
            method, url, headers=lines, content=content and content.encode(charset), files=files
        )
    except (LookupError, UnicodeError):
        raise TaskError(f"`body` cannot be written in the charset {charset}") from None


def exchange(
    context: BaseContext,
    request: httpx.Request,
    options: Options,
    read: Callable[[httpx.Response], _T],
    idempotency_key: str | None = None,
) -> _T:
    """Gives `read` the response, before its body has come, unless its status makes it a failure."""
    server = request.url.netloc.decode()  # The rest of a URL may be a secret, in a form that masking misses.

    def call() -> _T:
        with final_response(
            context, request, options, _authorize(request, options), idempotency_key
        ) as response:
            if options.refuses(response.status_code):
                answer = _start_of(response)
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
    except BadContent as error:
        raise TaskError(f"the response from {server} {error}") from None
    except (httpx.HTTPError, httpx.InvalidURL, OverflowError, UnicodeError) as error:
        raise TaskError(f"the HTTP request to {server} failed: {error}") from None


def chunks_of(response: httpx.Response) -> Iterable[bytes]:
    if response.request.method == "HEAD":
        return ()
    return decompressed(response.iter_raw(), response.headers.get("Content-Encoding", ""))


def read_text(response: httpx.Response, options: Options) -> str:
    content = bytearray()
    for chunk in chunks_of(response):
        if len(content) + len(chunk) > MAX_RESPONSE_BYTES:
            limit = f"{MAX_RESPONSE_BYTES >> 20} MiB"
            raise TaskError(f"the response is over the limit of {limit}; use http.Download")
        content += chunk
    named = charset_of(response.headers.get("Content-Type"))
    try:
        return text_of(bytes(content), named if named and is_charset(named) else options.default_charset)
    except BadContent as error:
        raise TaskError(f"the response {error}; set `options.defaultCharset`, or use http.Download") from None


def read_value(response: httpx.Response, options: Options) -> Any:
    """Returns the body as a JSON value, or as text if it is not JSON."""
    text = read_text(response, options)
    try:
        return exact_json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def headers_of(response: httpx.Response) -> dict[str, list[str]]:
    """Returns the headers with lower-case names, as Kestra does. A template finds them in any case."""
    found: dict[str, list[str]] = {}
    for name, value in response.headers.multi_items():
        found.setdefault(name, []).append(value)
    return found


def encode_body(body: Any, content_type: str) -> str:
    if isinstance(body, str):
        return body
    if isinstance(body, Mapping) and content_type.startswith(FORM):
        return form(body)
    return to_json(body)  # JSON is also valid YAML.


def form(fields: Mapping[str, Any]) -> str:
    return urlencode([(name, text) for name, value in fields.items() for text in _texts(value)])


def _start_of(response: httpx.Response) -> str:
    start = b""
    with suppress(BadContent):  # The status says more than this error would.
        for chunk in chunks_of(response):
            if len(start := start + chunk) >= _ANSWER_BYTES:
                break
    return start.decode(errors="replace").strip()


def _authorize(request: httpx.Request, options: Options) -> httpx.Auth | None:
    """Sets the Authorization header or, for digest authentication, returns the challenge's handler."""
    if (auth := options.credentials()) is None:
        return None
    if auth.type == "DIGEST":
        return httpx.DigestAuth(auth.username, auth.password)
    pair = base64.b64encode(f"{auth.username}:{auth.password}".encode()).decode()
    value = f"Bearer {auth.token}" if auth.type == "BEARER" else f"Basic {pair}"
    request.headers["Authorization"] = _header_value("Authorization", value)
    return None


def _header_value(name: str, value: Any) -> str:
    text = ", ".join(_texts(value)).strip()
    if not _TOKEN.fullmatch(name):
        raise TaskError(f"{name!r} is not the name of a header")
    if _CONTROL.search(text):
        raise TaskError(f"the value of the header {name} has a line break or another control character")
    return text


def _texts(value: Any) -> list[str]:
    return [to_text(each) for each in (value if isinstance(value, list) else [value]) if each is not None]
