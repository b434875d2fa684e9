"""Sends GET requests to Kestra, from any thread.

Kestra gives each key and each task run's outputs by itself, so the cost of a request decides how long an
import takes. urllib3 needs a third of httpx's CPU time for one.
"""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from shutil import copyfileobj
from typing import Any, BinaryIO
from urllib.parse import urlencode

import click
import httpx
import msgspec
import urllib3

from streams import exact_json
from streams.cli.errors import BadUse
from streams.cli.importing.threads import REQUESTS_AT_ONCE
from streams.cli.remote.server import ERRORS, Searchable
from streams.proxies import proxy_for
from streams.terminal import harmless

# A connection that has been idle may have been closed, so a request is tried again.
_RETRIES = urllib3.Retry(2, redirect=False, respect_retry_after_header=False)


class KestraClient(Searchable):
    def __init__(self, url: str, tenant: str, basic_auth: str | None, token: str | None) -> None:
        if token and not (token.isascii() and token.isprintable()):
            raise BadUse("--from-token has a character that a header cannot carry.")
        options: dict[str, Any] = {
            "maxsize": REQUESTS_AT_ONCE,
            "block": True,
            "retries": _RETRIES,
            "timeout": urllib3.Timeout(connect=5, read=60),
        }
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
            self._url = str(address.copy_with(userinfo=b"")).rstrip("/")
            if is_secure := address.scheme == "https":
                options["ssl_context"] = httpx.create_ssl_context()
            proxy = proxy_for(address)
            pools = _through(proxy, options) if proxy else urllib3.PoolManager(**options)
            self._pool = pools.connection_from_url(self._url)
        except (httpx.InvalidURL, ValueError):
            raise BadUse("--from must be an http:// or https:// URL, or a .zip or .yml file.") from None
        self._root = self._url if proxy and not is_secure else address.path.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else _login(basic_auth, address)
        self._tenant = tenant
        if context := click.get_current_context(silent=True):
            context.call_on_close(self._pool.close)

    def version(self) -> str:
        with self._asking("/configs", {}) as response:
            return str(exact_json.decode(response.read()).get("version"))

    def get(self, path: str, /, **query: Any) -> Any:
        with self._asking(f"/{self._tenant}{path}", query) as response:
            return exact_json.decode(content) if (content := response.read()) else None

    def download(self, path: str, target: BinaryIO, /, **query: Any) -> None:
        with self._asking(f"/{self._tenant}{path}", query) as response:
            copyfileobj(response, target)

    @contextmanager
    def _asking(self, path: str, query: dict[str, Any]) -> Iterator[urllib3.BaseHTTPResponse]:
        url = f"{self._root}/api/v1{path}" + (f"?{urlencode(query, doseq=True)}" if query else "")
        try:
            response = self._pool.urlopen(
                "GET",
                url,
                headers=self._headers,
                redirect=False,
                assert_same_host=False,
                preload_content=False,
            )
            try:
                if response.status >= httpx.codes.MULTIPLE_CHOICES:
                    raise self._error_of(response)
                yield response
            finally:
                response.drain_conn()  # This gives its connection back.
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", error)  # urllib3 wraps the cause once or twice.
            cause = reason.__cause__ or reason.args[-1]
            raise BadUse(f"Cannot reach {self._url}: {cause}. Check --from.") from None
        except msgspec.DecodeError:
            raise BadUse(f"{self._url} does not answer as a Kestra server does.") from None

    def _error_of(self, response: urllib3.BaseHTTPResponse) -> BadUse:
        try:
            message = str(exact_json.decode(response.read())["message"])
        except (msgspec.DecodeError, KeyError, TypeError):
            message = f"{self._url} answered {response.status} {response.reason}"
        if response.status == httpx.codes.UNAUTHORIZED:
            message = f"{message.rstrip('.')}. Use --from-basic-auth or --from-token"
        return ERRORS.get(response.status, BadUse)(harmless(f"Kestra: {message}"))


def _through(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    try:
        login = _login(None, httpx.URL(proxy), "Proxy-Authorization")
        return urllib3.ProxyManager(proxy, proxy_headers=login, **options)
    except (ValueError, httpx.InvalidURL):  # Their messages would show the proxy's user.
        raise BadUse(
            "Kestra cannot be reached: the proxy variable is not an http:// or https:// URL."
        ) from None


def _login(given: str | None, address: httpx.URL, header: str = "Authorization") -> dict[str, str]:
    pair = given or (address.username and f"{address.username}:{address.password}")
    return {header: f"Basic {b64encode(pair.encode(errors='surrogateescape')).decode()}"} if pair else {}
