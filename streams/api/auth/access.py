"""Who may call the API. It runs shell commands, so the default is this machine alone."""

import base64
import hashlib
import hmac
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from streams.api.auth.addresses import is_loopback
from streams.api.auth.policy import PolicyFile
from streams.api.auth.roles import TENANT, Grant, Proof
from streams.runtime.errors import SetupError

TOKEN_LENGTH_MIN = 16

_TOKEN = re.compile(rf"([^:]+):({TENANT}):(read|write):([!-~]{{{TOKEN_LENGTH_MIN},}})")


class Credential(NamedTuple):
    """The password or a token: what it proves of its bearer, and the grant that comes with it."""

    proof: Proof
    grant: Grant


class Access:
    """Make one only where the API is served: health and metrics need no credentials on any address.

    `basic` is `USER:PASSWORD`, and may do anything. Each of `tokens` is `NAME:TENANT:read|write:SECRET`.
    `urls` are other addresses at which browsers and proxies reach this server. `file` is the access file.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        basic: str | None = None,
        tokens: Collection[str] = (),
        urls: Collection[str] = (),
        file: Path | None = None,
        client_secret: str | None = None,
    ) -> None:
        self.host = host
        self.url = next(iter(urls), None)
        self.policy = PolicyFile(file)
        self.client_secret = client_secret
        self._user = basic and basic.partition(":")[0]
        self._urls = [urlsplit(url.lower()) for url in urls]
        given = [_token(token, place) for place, token in enumerate(tokens, 1)]
        if basic is not None:
            given.append(_password(basic))
        self.credentials = dict(given)  # by the digest of their header
        self.is_open = not given and file is None
        if len(self.credentials) < len(given):
            raise SetupError("Two API tokens have the same secret. Give each its own.")
        if self.is_open and not is_loopback(host):
            raise SetupError(
                f"The API runs shell commands, so it will not listen on {host or 'every address'} without "
                "credentials. Set basic credentials, a token or an access file, or listen on 127.0.0.1."
            )

    def known_user(self, scheme: str, secret: str) -> str | None:
        """Returns the user of basic credentials if it is this server's. Another may be a misplaced secret."""
        with suppress(ValueError):
            if scheme == "basic" and base64.b64decode(secret).decode().partition(":")[0] == self._user:
                return self._user
        return None

    def cross_site_refusal(self, headers: Mapping[str, str]) -> str | None:
        """Returns the reason to refuse a request that seems to come from another site's page."""
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        # A page can point its own name at 127.0.0.1, but that gains it no credentials.
        if self.is_open and not self._is_own_name(host):
            return (
                f"This server has no credentials, so it answers to localhost only, not to the Host {host!r}"
            )
        if origin:
            own = [f"http://{host}", f"https://{host}", *(f"{u.scheme}://{u.netloc}" for u in self._urls)]
            return None if origin in own else f"A page on {origin!r} may not call this server"
        if headers.get("sec-fetch-site") in ("cross-site", "same-site"):  # A link or an image has no Origin.
            return "A page on another origin may not call this server"
        return None

    def _is_own_name(self, host: str) -> bool:
        name = re.sub(r":\d+\Z", "", host).strip("[]")
        return is_loopback(name) or any(name == url.hostname for url in self._urls)


def same_secret(one: str, other: str) -> bool:
    """Compares in constant time."""
    return hmac.compare_digest(digest(one), digest(other))


def digest(*words: str) -> str:
    return hashlib.sha256(" ".join(words).encode(errors="surrogatepass")).hexdigest()


def _password(basic: str) -> tuple[str, Credential]:
    user, _, password = basic.partition(":")
    if not user or not password:
        raise SetupError("Basic credentials are written USER:PASSWORD, and neither may be empty.")
    key = digest("basic", base64.b64encode(basic.encode()).decode())
    # A fingerprint is stored, and a quick digest would let a reader of a backup try passwords.
    fingerprint = hashlib.scrypt(key.encode(), salt=f"headrace {user}".encode(), n=2**14, r=8, p=1).hex()
    return key, Credential(Proof(user, fingerprint=fingerprint), Grant("admin"))


def _token(token: str, place: int) -> tuple[str, Credential]:
    if not (parts := _TOKEN.fullmatch(token)):
        raise SetupError(
            f"API token {place} is not NAME:TENANT:read|write:SECRET with a secret of {TOKEN_LENGTH_MIN} "
            "characters or more. Make a secret with `openssl rand -hex 24`."
        )
    name, tenant, right, secret = parts.groups()
    key, grant = digest("bearer", secret), Grant("author" if right == "write" else "viewer", tenant)
    return key, Credential(Proof(name, fingerprint=key), grant)
