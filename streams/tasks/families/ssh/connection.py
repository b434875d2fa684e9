"""An SSH connection from a task's properties. It uses none of the worker's keys, agent or settings."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from streams.storage.extras import require_extra
from streams.tasks import Context, TaskError

if TYPE_CHECKING:
    from asyncssh import SSHClientConnection

CONNECT_SECONDS = 30
KEEPALIVE_SECONDS = 30  # A server that misses three of these is given up.

IGNORED = {"enableSshRsa1": "ssh-rsa is used whenever the server offers nothing better"}

_NOTHING_OF_THE_WORKERS: dict[str, Any] = dict.fromkeys(
    ("config", "agent_path", "gss_host", "x509_trusted_certs")
)


@dataclass(kw_only=True)
class Host:
    host: str
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 22
    username: str
    password: str | None = None
    known_hosts: str | None = None
    strict_host_key_checking: Literal["yes", "no", "accept-new"] = "accept-new"

    @asynccontextmanager
    async def connect(
        self, context: Context, key: str | None, passphrase: str | None, **options: Any
    ) -> AsyncIterator["SSHClientConnection"]:
        """Logs in with the private key, the password or both. An error in the block becomes a TaskError."""
        require_extra("ssh", "asyncssh")
        import asyncssh

        if not (key or self.password):
            raise TaskError("give a `password` or a private key")
        try:
            keys = [asyncssh.import_private_key(key.strip() + "\n", passphrase or None)] if key else None
        except ValueError as error:
            raise TaskError(f"the private key cannot be read: {error}") from None
        known_hosts, is_first_use = self._trusted(context)
        options |= {"connect_timeout": CONNECT_SECONDS, "keepalive_interval": KEEPALIVE_SECONDS}
        options |= {"username": self.username, "password": self.password, "client_keys": keys}
        try:
            async with asyncssh.connect(
                self.host.strip(), self.port, known_hosts=known_hosts, **_NOTHING_OF_THE_WORKERS, **options
            ) as connection:
                if is_first_use and (shown := connection.get_server_host_key()):
                    context.set_value(self._memory, shown.export_public_key().decode().strip())
                    context.log("INFO", f"the host's key {shown.get_fingerprint()} is trusted from now on")
                yield connection
        except asyncssh.HostKeyNotVerifiable:
            forget = f"delete {self._memory} from the KV store"
            way_out = forget if self.known_hosts is None else "correct `knownHosts`"
            raise TaskError(
                f"{self.host} has shown a key other than the trusted one, so nothing was sent to it. "
                f"If its key has really changed, {way_out}"
            ) from None
        except (asyncssh.Error, OSError) as error:
            raise TaskError(f"{self.host}:{self.port}: {str(error) or type(error).__name__}") from None

    @property
    def _memory(self) -> str:
        """The KV key under which the host's key is kept. It is a digest, since the host may be a secret."""
        return f"ssh_host_key_{sha256(f'{self.host.strip().lower()}:{self.port}'.encode()).hexdigest()[:16]}"

    def _trusted(self, context: Context) -> tuple[Any, bool]:
        """The keys that the host may show, or None for any; and whether to remember the one that it shows."""
        import asyncssh

        if self.known_hosts is not None:
            try:
                return asyncssh.import_known_hosts(self.known_hosts.removeprefix("\ufeff")), False
            except ValueError as error:
                raise TaskError(f"`knownHosts` must hold lines as ssh-keyscan prints them: {error}") from None
        if self.strict_host_key_checking == "no":
            return None, False
        if remembered := context.get_value(self._memory):
            return ([asyncssh.import_public_key(remembered)], [], []), False
        if self.strict_host_key_checking == "yes":
            raise TaskError("`strictHostKeyChecking: yes` needs the host's key in `knownHosts`")
        return None, True
