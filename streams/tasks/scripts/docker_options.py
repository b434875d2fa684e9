"""The properties of the Docker runner, and the flags of `docker create` that they stand for."""

import base64
import csv
import io
import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, Literal

import msgspec

from streams.flow.properties import struct_fields
from streams.tasks import TaskError
from streams.tasks.core.merge import deep_merge

# The properties with which a container could reach the worker, so that its operator must allow them.
PRIVILEGES = ("volumes", "privileged", "networkMode", "deviceRequests", "host", "config")

_ABOUT_THE_ENGINE = (
    "image",
    "host",
    "config",
    "credentials",
    "pullPolicy",
    "fileHandlingStrategy",
    "delete",
    "resume",
)
_DOCKER_HUB = "https://index.docker.io/v1/"
_PULL = {"IF_NOT_PRESENT": "missing", "ALWAYS": "always", "NEVER": "never"}
# A network's name. Digits alone could be the start of the host network's id.
_ISOLATED_NETWORK = re.compile(r"(?!host$|[0-9a-f]+$)[\w.-]*")
_INERT_CONFIG = {"auths", "proxies", "HttpHeaders"}  # The rest can name programs to run on the worker.
# Podman reads such an image from the worker's files.
_LOCAL_IMAGE = re.compile(r"(dir|oci|sif|tarball|(oci|docker)-archive|containers-storage):")


class _Part(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Credentials(_Part):
    username: str | None = None
    password: str | None = None
    auth: str | None = None
    registry_token: str | None = None
    identity_token: str | None = None
    registry: str | None = None

    def entry(self) -> dict[str, str]:
        """What Docker's configuration holds for the registry."""
        auth = "".join((self.auth or "").split())  # The `base64` program wraps its lines.
        if auth and not _is_login(auth):
            raise TaskError("`credentials.auth` must be the base64 of USERNAME:PASSWORD")
        if self.username and self.password:
            auth = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        entry = {"auth": auth, "registrytoken": self.registry_token, "identitytoken": self.identity_token}
        if not any(entry.values()):
            raise TaskError("`credentials` needs `username` and `password`, or `auth`, or a token")
        return {name: value for name, value in entry.items() if value}

    def image_name(self, image: str) -> str:
        """The name of an image in this registry, unless the image names a registry itself."""
        host = _registry(self.registry, image)
        return f"{host}/{image}" if _registry(None, image) == _DOCKER_HUB != host else image


class Cpu(_Part):
    cpus: float | None = None


class Memory(_Part):
    memory: str | None = None
    memory_swap: str | None = None
    memory_reservation: str | None = None
    memory_swappiness: str | None = None
    kernel_memory: str | None = None
    oom_kill_disable: bool = False


class DeviceRequest(_Part):
    driver: str | None = None
    count: int | None = None
    device_ids: list[str] = []
    capabilities: list[list[str]] = []
    options: dict[str, str] = {}

    def as_gpus(self) -> str:
        """The value of `--gpus`, which is a line of CSV."""
        fields = {
            "driver": self.driver,
            "count": "all" if self.count == -1 else self.count,
            "device": ",".join(self.device_ids),
            "capabilities": ",".join(name for each in self.capabilities for name in each if name != "gpu"),
            "options": ",".join(map("=".join, self.options.items())),
        }
        csv.writer(line := io.StringIO()).writerow(f"{name}={each}" for name, each in fields.items() if each)
        return line.getvalue().strip() or "all"


class DockerOptions(_Part):
    image: str | None = None
    host: str | None = None
    config: dict[str, Any] | None = None
    credentials: Credentials | None = None
    pull_policy: Literal["IF_NOT_PRESENT", "ALWAYS", "NEVER"] = "IF_NOT_PRESENT"
    entry_point: list[str] = []
    user: str | None = None
    network_mode: str | None = None
    extra_hosts: list[str] = []
    port_bindings: list[str] = []
    volumes: list[str] = []
    device_requests: list[DeviceRequest] = []
    cpu: Cpu = msgspec.field(default_factory=Cpu)
    memory: Memory = msgspec.field(default_factory=Memory)
    shm_size: str | None = None
    privileged: bool = False
    file_handling_strategy: Literal["VOLUME", "MOUNT"] = "VOLUME"
    delete: bool = True
    wait: bool = True
    kill_grace_period: timedelta = timedelta(0)
    resume: bool = True

    def client_config(self, image: str) -> dict[str, Any] | None:
        """The client's `config.json`, or None to use the worker's."""
        if self.credentials is None:
            return self.config
        auths = {_registry(self.credentials.registry, image): self.credentials.entry()}
        merged: dict[str, Any] = deep_merge(self.config or {}, {"auths": auths})
        return merged

    def privileges(self, image: str | None) -> list[str]:
        """The `PRIVILEGES` that these options ask for."""
        asked = {
            "volumes": self.volumes or _LOCAL_IMAGE.match(image or ""),
            "privileged": self.privileged,
            "networkMode": not _ISOLATED_NETWORK.fullmatch(self.network_mode or ""),
            "deviceRequests": self.device_requests,
            "host": self.host,
            "config": (self.config or {}).keys() - _INERT_CONFIG,
        }
        return [name for name in PRIVILEGES if asked[name]]

    def unmet_by_a_process(self) -> list[str]:
        """The properties that are set and that shape what a script can do or see, which a process ignores."""
        plain, fields = DockerOptions(), struct_fields(DockerOptions)
        return [
            name
            for name, field in fields.items()
            if name not in _ABOUT_THE_ENGINE and getattr(self, field.name) != getattr(plain, field.name)
        ]

    def flags(self) -> Iterator[str]:
        """Yields each flag as one word with its value, so that no value can be taken for a flag."""
        values: dict[str, Sequence[object]] = {
            "pull": [_PULL[self.pull_policy]],
            "user": [self.user],
            "network": [self.network_mode],
            "add-host": self.extra_hosts,
            "publish": self.port_bindings,
            "volume": self.volumes,
            "gpus": [each.as_gpus() for each in self.device_requests],
            "cpus": [self.cpu.cpus],
            "memory": [self.memory.memory],
            "memory-swap": [self.memory.memory_swap],
            "memory-reservation": [self.memory.memory_reservation],
            "memory-swappiness": [self.memory.memory_swappiness],
            "kernel-memory": [self.memory.kernel_memory],
            "oom-kill-disable": [self.memory.oom_kill_disable and "true"],
            "shm-size": [self.shm_size],
            "privileged": [self.privileged and "true"],
        }
        yield from (f"--{name}={each}" for name, given in values.items() for each in given if each)


def _registry(named: str | None, image: str) -> str:
    """The key of a registry in `auths`."""
    first, slash, _ = image.partition("/")
    of_image = first if slash and (first == "localhost" or re.search("[.:]", first)) else "docker.io"
    host = re.sub(r"^https?://|/.*", "", named or of_image)
    return _DOCKER_HUB if re.fullmatch(r"(.*\.)?docker\.io", host) else host


def _is_login(auth: str) -> bool:
    try:
        return b":" in base64.b64decode(auth, validate=True)
    except ValueError:
        return False
