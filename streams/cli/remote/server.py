"""A server's API, with its refusals turned into messages."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO
from uuid import uuid4

import click
import httpx
import msgspec

from streams import exact_json
from streams.cli.errors import BadUse
from streams.cli.remote import logins
from streams.proxies import transport_to
from streams.terminal import harmless

PAGE_SIZE_MAX = 1000
TIMEOUT = httpx.Timeout(60, connect=5)
REPEAT_SECONDS = (1, 3)  # the pauses before a request whose answer was lost is sent again

_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.LocalProtocolError)


class Refusal(BadUse):
    """The server found fault with this one request."""


class NotFound(Refusal):
    """The server answered 404."""


class Forbidden(BadUse):
    """The server answered 403."""


class Conflict(BadUse):
    """The server answered 409."""


ERRORS: Mapping[int, type[BadUse]] = {
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    **dict.fromkeys((400, 410, 413, 422), Refusal),
}


class Searchable(ABC):
    @abstractmethod
    def get(self, path: str, /, **query: Any) -> Any: ...

    def search(self, path: str, most: int | None, **query: Any) -> list[Any]:
        size, found = min(most or PAGE_SIZE_MAX, PAGE_SIZE_MAX), list[Any]()
        while True:
            results = self.get(path, page=len(found) // size + 1, size=size, **query)["results"]
            found += results
            if len(results) < size or (most and len(found) >= most):
                return found[:most]


class Server(Searchable):
    def __init__(self, url: str, tenant: str, basic_auth: str | None, token: str | None) -> None:
        user, _, password = (basic_auth or "").partition(":")
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
            self.url = str(address).rstrip("/")
            token = token or (None if basic_auth else logins.saved(self.url))
            # A shell that has started the server holds a token in its long form, which ends in the secret.
            headers = {"Authorization": f"Bearer {token.split(':', 3)[-1]}"} if token else {}
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1/{tenant}",
                auth=(user, password) if basic_auth and not token else None,
                headers=headers,
                timeout=TIMEOUT,
                transport=transport_to(address, verify=address.scheme != "http"),  # CAs are slow to load.
            )
        except (httpx.InvalidURL, UnicodeError):
            raise BadUse("--server must be a URL, and --token plain ASCII.") from None
        except httpx.ProxyError as error:
            raise BadUse(f"The server cannot be reached: {error}.") from None
        self._shown_url = address.copy_with(userinfo=b"")
        if context := click.get_current_context(silent=True):
            context.call_on_close(self._http.close)

    def set_timeout(self, seconds: float | None) -> None:
        self._http.timeout = httpx.Timeout(seconds)

    def call(self, method: str, path: str, *, repeatable: bool = False, **request: Any) -> Any:
        """Returns the answer's JSON, or None. `repeatable` is for a route that honours `Idempotency-Key`."""
        if repeatable:
            request["headers"] = {"Idempotency-Key": uuid4().hex}
        with self._reaching():
            if method == "GET" or path == "/flows/validate":
                response = self._checked(self._http.request(method, path, **request))
            else:
                response = self._checked(self._change(method, path, request, REPEAT_SECONDS * repeatable))
            return exact_json.decode(response.content) if response.content else None

    def get(self, path: str, /, **query: Any) -> Any:
        return self.call("GET", path, params=_given(query))

    def get_text(self, path: str) -> str:
        with self._reaching():
            return self._checked(self._http.get(path)).text

    def download(self, path: str, target: BinaryIO, /, **query: Any) -> None:
        with self._reaching(), self._http.stream("GET", path, params=query) as response:
            self._checked(response)  # This comes first, since a lazy file is emptied by its first use.
            target.writelines(response.iter_bytes())

    def send_yaml(self, method: str, path: str, source: bytes, headers: Mapping[str, str] = {}) -> Any:
        return self.call(
            method, path, content=source, headers={"Content-Type": "application/x-yaml", **headers}
        )

    def events(self, path: str, **query: Any) -> Iterator[tuple[str, Any]]:
        """Yields kinds and values until the stream ends or breaks. Only a failure to connect raises."""
        with self._reaching(), self._http.stream("GET", path, params=_given(query)) as response:
            self._checked(response)
            kind, unread = "", bytearray()
            try:
                for chunk in response.iter_bytes():  # `iter_lines` would also split at U+2028 in a value.
                    unread += chunk
                    *lines, unread = unread.split(b"\n") if b"\n" in chunk else [unread]
                    for line in lines:
                        if line.startswith(b"id:"):
                            kind = line[3:].strip().decode()
                        elif line.startswith(b"data:"):
                            yield kind, exact_json.decode(bytes(line[5:]))
            except httpx.TransportError:
                return

    def _change(self, method: str, path: str, request: Any, pauses: Sequence[float]) -> httpx.Response:
        cause = None
        for pause in (0, *pauses):
            time.sleep(pause)
            try:
                response = self._http.request(method, path, **request)
                if response.status_code not in (httpx.codes.BAD_GATEWAY, httpx.codes.GATEWAY_TIMEOUT):
                    return response
                cause = f"a proxy answered {response.status_code}"
            except httpx.TransportError as error:
                if cause is None and isinstance(error, (*_NOT_SENT, httpx.UnsupportedProtocol)):
                    raise
                cause = str(error).rstrip(".")
        raise BadUse(f"No answer came from {self._shown_url}: {cause}. The request may have taken effect.")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.LocalProtocolError:  # Its message would quote the header.
            raise BadUse("--token has a character that a header cannot carry.") from None
        except httpx.HTTPError as error:
            failure = f"Cannot reach {self._shown_url}: {str(error).rstrip('.')}"
            raise BadUse(f"{failure}. Start `headrace dev`, or give another --server.") from None
        except msgspec.DecodeError:
            raise BadUse(f"{self._shown_url} does not answer as a Headrace server does.") from None

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        try:
            message = harmless(str(exact_json.decode(response.read())["message"]))
        except (msgspec.DecodeError, KeyError, TypeError):
            # A bare 404 is not about what was asked for.
            raise BadUse(
                f"{self._shown_url} answered {response.status_code} {response.reason_phrase}"
            ) from None
        if response.status_code == httpx.codes.UNAUTHORIZED and "/api/" in response.url.path:
            message = f"{message.rstrip('.')}. Use --basic-auth or --token, or run `headrace login`"
        raise ERRORS.get(response.status_code, BadUse)(message)


def _given(query: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in query.items() if value not in (None, (), [])}
