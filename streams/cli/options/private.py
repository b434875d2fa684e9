"""What a command was given and a flow's code must not see: files with keys, and secret arguments."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl

import click

from streams.cli.options.common import CONFIG_FILE
from streams.cli.remote import logins
from streams.tasks.pod_template import SERVICE_ACCOUNT_FOLDER
from streams.user_files.config import DATA_DIR_DEFAULT

_SECRET_OPTION = re.compile(
    rb"(?<=\0)(--(?:encryption-key|kafka-password|kafka-property|basic-auth|token|history|schema-registry"
    rb"|oidc-client-secret)[=\0])([^\0]*)"
)
_KAFKA_KEY_FILE = re.compile(r"(?m)^\s*(?:ssl\.key(?:store)?\.location|sasl\.kerberos\.keytab)\s*=(.*)")
# Each variable names a file with a login, which is at the default path if there is no such variable.
_AWS_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws",
    "AWS_CONFIG_FILE": "",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "",
}
_POSTGRES_FILES = {
    "PGPASSFILE": "~/.pgpass",
    "PGSERVICEFILE": "~/.pg_service.conf",
    "PGSSLKEY": "~/.postgresql/postgresql.key",
}
_ARGUMENTS_FIELD = 45  # This field of /proc/PID/stat, counted after the name, locates the arguments.


def private_paths(*, starts_pods: bool = False) -> tuple[Path, ...]:
    """Returns the private files and folders that the running command's options name."""
    context = click.get_current_context()
    given = context.params
    paths = [
        given.get("data_dir", DATA_DIR_DEFAULT),
        given.get("kafka_config"),
        given.get("access_file"),
        context.meta.get(CONFIG_FILE),
    ]
    paths += [DATA_DIR_DEFAULT] if DATA_DIR_DEFAULT.is_dir() else []  # `run` keeps its key there.
    paths += [logins.folder()] if logins.folder().is_dir() else []
    paths += _kafka_key_files(given.get("kafka_config"), given.get("kafka_property", ()))
    paths += _history_files(given.get("history_url") or "")
    if isinstance(given.get("storage"), str):
        paths += _login_files(_AWS_FILES)
    if starts_pods:
        paths += [SERVICE_ACCOUNT_FOLDER, *_login_files({"KUBECONFIG": "~/.kube"})]
    return tuple(Path(path).expanduser().absolute() for path in paths if path)


@contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Only what exists can be hidden from a script, so this makes a folder now, and removes it if unused."""
    is_new = False
    with suppress(OSError):
        folder.mkdir(0o700, parents=True)
        is_new = True
    try:
        yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _kafka_key_files(config: Path | None, pairs: Sequence[tuple[str, str]]) -> list[str]:
    lines = [config.read_text("utf-8-sig", "replace") if config else "", *map("=".join, pairs)]
    return [path.strip() for path in _KAFKA_KEY_FILE.findall("\n".join(lines))]


def _history_files(url: str) -> list[str]:
    address, _, query = url.partition("?")
    if url.startswith("sqlite"):
        file = address.partition(":///")[2]
        return [file + ending for ending in ("", "-wal", "-shm", "-journal") if file]
    named = [value for name, value in parse_qsl(query) if name in ("passfile", "sslkey")]
    return [*named, *_login_files(_POSTGRES_FILES)] if url else []


def _login_files(defaults: Mapping[str, str]) -> Iterator[str]:
    return (os.environ.get(variable, default) for variable, default in defaults.items())


def mask_arguments() -> None:
    """Linux shows a process's arguments to everyone, so this writes over the secrets among them."""
    with suppress(OSError), Path("/proc/self/mem").open("r+b", buffering=0) as memory:
        arguments = Path("/proc/self/cmdline").read_bytes()
        memory.seek(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[_ARGUMENTS_FIELD]))
        memory.write(_SECRET_OPTION.sub(lambda found: found[1] + b"*" * len(found[2]), arguments))
