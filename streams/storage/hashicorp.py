"""Secrets from HashiCorp Vault's KV engine, version 2. A scope is one secret there, with a field per key."""

import ssl
import time
import weakref
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, NamedTuple

import httpx
import msgspec

from streams import exact_json
from streams.proxies import transport_to
from streams.storage.errors import StorageError
from streams.storage.secrets import nearest_spelling

TIMEOUT_SECONDS = 10
# Vault locks a role after five refused logins, on every replica, and forgets them after 15 quiet minutes.
REFUSAL_SECONDS = 16 * 60

_Path = Annotated[str, msgspec.Meta(pattern=r"^[\w-][\w.-]*(/[\w-][\w.-]*)*\Z")]


class _Part(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    pass


class AppRole(_Part):
    role_id: str
    secret_id_file: str
    mount: _Path = "approle"


class Kubernetes(_Part):
    role: str
    token_file: str = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    mount: _Path = "kubernetes"


class Options(_Part):
    address: Annotated[str, msgspec.Meta(pattern=r"^https?://[^/@\s]+/?\Z")]
    mount: _Path = "secret"
    path: _Path = "headrace"
    namespace: _Path | None = None  # Vault's own, not a flow's
    ca_file: str | None = None
    token_file: str | None = None
    app_role: AppRole | None = None
    kubernetes: Kubernetes | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.token_file, self.app_role, self.kubernetes))) != 1:
            raise ValueError("give one of `tokenFile`, `appRole` and `kubernetes`")


class _Refusal(NamedTuple):
    proof: dict[str, str]
    cause: str
    until: float  # by the monotonic clock


class HashicorpVault:
    """Nothing is cached but the login, so a rotated secret or credential needs no restart."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = given = msgspec.convert(options, Options)
        file = given.app_role.secret_id_file if given.app_role else (given.kubernetes or given).token_file
        self._credential_file = Path(file or "").expanduser().absolute()
        self._token: str | None = None
        self._refusal: _Refusal | None = None
        self._login_lock = Lock()

    @property
    def private_paths(self) -> list[Path]:
        """Kubernetes rotates a mounted file by making another beside it, so then its folder is private."""
        folder = self._credential_file.parent
        return [folder if (folder / "..data").exists() else self._credential_file]

    def find(self, tenant: str, namespace: str | None, key: str) -> str | None:
        path = "/".join(filter(None, [self._options.mount, "data", self._options.path, tenant, namespace]))
        response = self._send("GET", path, token := self._logged_in())
        if response.status_code == httpx.codes.FORBIDDEN:  # That is also the answer to an expired token.
            response = self._send("GET", path, self._logged_in(refused=token))
        if response.status_code == httpx.codes.NOT_FOUND and _has_no_secret(response):
            return None
        fields = self._part_of(response, f"read {path}", "data", "data")
        value = fields.get(nearest_spelling(key, fields))
        return value if value is None or isinstance(value, str) else exact_json.encode(value).decode()

    def _logged_in(self, refused: str | None = None) -> str:
        if (method := self._options.app_role or self._options.kubernetes) is None:
            return self._credential()
        if self._token not in (None, refused):
            return str(self._token)
        # In an outage each waiting thread would add its own timeout to that of the next.
        if not self._login_lock.acquire(timeout=TIMEOUT_SECONDS):
            raise StorageError(f"Vault at {self._options.address} does not answer a login")
        try:
            if self._token in (None, refused):
                self._token = self._log_in(method)
            return str(self._token)
        finally:
            self._login_lock.release()

    def _log_in(self, method: AppRole | Kubernetes) -> str:
        if isinstance(method, AppRole):
            proof = {"role_id": method.role_id, "secret_id": self._credential()}
        else:
            proof = {"role": method.role, "jwt": self._credential()}
        if (last := self._refusal) and last.proof == proof and (left := last.until - time.monotonic()) > 0:
            raise StorageError(f"{last.cause}. The next try is in {left:.0f} s, or when its file changes")
        response = self._send("POST", f"auth/{method.mount}/login", None, proof)
        try:
            return str(self._part_of(response, f"log in at auth/{method.mount}", "auth")["client_token"])
        except StorageError as error:
            if isinstance(method, AppRole) and response.status_code == httpx.codes.BAD_REQUEST:
                self._refusal = _Refusal(proof, str(error), time.monotonic() + REFUSAL_SECONDS)
            raise

    def _credential(self) -> str:
        try:
            text = self._credential_file.read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            raise StorageError(f"the credential for Vault cannot be read: {error}") from None
        if not (text and text.isascii() and text.isprintable()):  # An error of httpx would quote it.
            raise StorageError(f"{self._credential_file} must hold a credential for Vault, on one line")
        return text

    @cached_property
    def _client(self) -> httpx.Client:
        address, ca_file = self._options.address, self._options.ca_file
        transport = transport_to(address, ssl.create_default_context(cafile=ca_file))
        weakref.finalize(self, transport.close)
        return httpx.Client(base_url=address, transport=transport, timeout=TIMEOUT_SECONDS)

    def _send(self, method: str, path: str, token: str | None, body: Any = None) -> httpx.Response:
        given = {"X-Vault-Token": token, "X-Vault-Namespace": self._options.namespace}
        headers = {name: value for name, value in given.items() if value}
        try:
            return self._client.request(method, f"/v1/{path}", headers=headers, json=body)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise StorageError(f"Vault at {self._options.address} cannot be reached: {error}") from None

    def _part_of(self, response: httpx.Response, purpose: str, *names: str) -> dict[str, Any]:
        found = body = _body(response)
        for name in names:
            found = found.get(name) or {}
        if response.is_success and isinstance(body.get(names[0]), dict):
            return found
        cause = " ".join(" ".join(map(str, body.get("errors") or [response.reason_phrase])).split())
        raise StorageError(
            f"cannot {purpose} in Vault at {self._options.address}: {cause} (HTTP {response.status_code})"
        )


def _body(response: httpx.Response) -> dict[str, Any]:
    try:
        return exact_json.decode(response.content, type=dict[str, Any])
    except msgspec.DecodeError:
        return {}


def _has_no_secret(response: httpx.Response) -> bool:
    """A wrong mount, or a proxy, answers 404 too. A deleted secret still has its metadata."""
    body = _body(response)
    return body.get("errors") == [] or bool(body.get("data"))
