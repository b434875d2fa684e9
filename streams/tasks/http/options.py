"""The `options` of an HTTP request."""

from datetime import timedelta
from typing import Any, Literal

import msgspec

from streams.tasks.http.content import is_charset


class _Part(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Auth(_Part):
    type: Literal["BASIC", "BEARER", "DIGEST"]
    username: str = ""
    password: str = ""
    token: str = ""


class Timeout(_Part):
    connect_timeout: timedelta = timedelta(0)
    read_idle_timeout: timedelta = timedelta(minutes=5)


class Ssl(_Part):
    insecure_trust_all_certificates: bool = False


class Proxy(_Part):
    type: Literal["HTTP", "DIRECT"] = "HTTP"
    address: str = ""
    port: int | None = None
    username: str = ""
    password: str = ""


class Options(_Part):
    auth: Auth | None = None
    timeout: Timeout = msgspec.field(default_factory=Timeout)
    ssl: Ssl = msgspec.field(default_factory=Ssl)
    proxy: Proxy | None = None
    follow_redirects: bool = True
    allow_failed: bool = False
    allowed_response_codes: list[int] = []
    default_charset: str = "utf-8"
    # These are older spellings of the options above.
    basic_auth_user: str | None = None
    basic_auth_password: str = ""
    connect_timeout: timedelta | None = None
    read_timeout: timedelta | None = None
    read_idle_timeout: timedelta | None = None
    proxy_type: Literal["HTTP", "DIRECT"] = "HTTP"
    proxy_address: str = ""
    proxy_port: int | None = None
    proxy_username: str = ""
    proxy_password: str = ""
    # These change no result, in Kestra either.
    logs: Any = None
    log_level: Any = None
    max_content_length: Any = None
    connection_pool_idle_timeout: Any = None
    enabled_tcp_extended_keep_alive: Any = None

    def __post_init__(self) -> None:
        if self.proxy is None and (self.proxy_address or self.proxy_type == "DIRECT"):
            login = self.proxy_username, self.proxy_password
            self.proxy = Proxy(self.proxy_type, self.proxy_address, self.proxy_port, *login)
        if not is_charset(self.default_charset):
            raise ValueError(f"there is no charset {self.default_charset}")

    def credentials(self) -> Auth | None:
        if self.auth or self.basic_auth_user is None:
            return self.auth
        return Auth("BASIC", self.basic_auth_user, self.basic_auth_password)

    def timeouts(self) -> tuple[float | None, float | None]:
        """Seconds to connect, and seconds of silence."""
        idle = self.read_idle_timeout or self.read_timeout or self.timeout.read_idle_timeout
        connect = self.connect_timeout or self.timeout.connect_timeout or idle
        return connect.total_seconds() or None, idle.total_seconds() or None

    def refuses(self, status: int) -> bool:
        if self.allowed_response_codes:
            return status not in self.allowed_response_codes
        return status >= 400 and not self.allow_failed
