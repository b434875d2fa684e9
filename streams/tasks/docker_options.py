"""The properties of the Docker runner, and the flags of `docker create` that they stand for."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

_PULL = {"IF_NOT_PRESENT": "missing", "ALWAYS": "always", "NEVER": "never"}


class _Part(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Credentials(_Part):
    username: str
    password: str
    registry: str | None = None


class Cpu(_Part):
    cpus: float | None = None


class Memory(_Part):
    memory: str | None = None
    memory_swap: str | None = None
    memory_reservation: str | None = None
    memory_swappiness: str | None = None
    oom_kill_disable: bool = False


class DockerOptions(_Part, forbid_unknown_fields=False):
    """It takes other keys, since `pluginDefaults` for the prefix of all scripts reach the runner too."""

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
    cpu: Cpu = msgspec.field(default_factory=Cpu)
    memory: Memory = msgspec.field(default_factory=Memory)
    shm_size: str | None = None
    privileged: bool = False
    file_handling_strategy: Literal["VOLUME", "MOUNT"] = "VOLUME"
    delete: bool = True
    wait: bool = True

    def flags(self) -> Iterator[str]:
        """Each is one word with its value, so that no value can be taken for a flag."""
        yield f"--entrypoint={''.join(self.entry_point[:1])}"
        values: dict[str, Sequence[object]] = {
            "pull": [_PULL[self.pull_policy]],
            "user": [self.user],
            "network": [self.network_mode],
            "add-host": self.extra_hosts,
            "publish": self.port_bindings,
            "volume": self.volumes,
            "cpus": [self.cpu.cpus],
            "memory": [self.memory.memory],
            "memory-swap": [self.memory.memory_swap],
            "memory-reservation": [self.memory.memory_reservation],
            "memory-swappiness": [self.memory.memory_swappiness],
            "oom-kill-disable": [self.memory.oom_kill_disable and "true"],
            "shm-size": [self.shm_size],
            "privileged": [self.privileged and "true"],
        }
        yield from (f"--{name}={each}" for name, given in values.items() for each in given if each)
