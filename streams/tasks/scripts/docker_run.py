"""`io.kestra.plugin.docker.Run`: an image's own program, on the Docker runner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from streams.flow.properties import struct_fields
from streams.tasks import Context, Inline
from streams.tasks.files.local import InputFiles, NamespaceFiles
from streams.tasks.scripts.docker_options import Cpu, Credentials, DeviceRequest, DockerOptions, Memory
from streams.tasks.scripts.run import Language, Options, run_script, script_task
from streams.tasks.scripts.runners import DOCKER


@dataclass
class Settings:
    """The Docker runner's options, which this type has as its own properties."""

    host: str | None = None
    config: dict[str, Any] | None = None
    credentials: Credentials | None = None
    pull_policy: Literal["IF_NOT_PRESENT", "ALWAYS", "NEVER"] = "IF_NOT_PRESENT"
    entry_point: Sequence[str] = ()
    user: str | None = None
    network_mode: str | None = None
    extra_hosts: Sequence[str] = ()
    port_bindings: Sequence[str] = ()
    volumes: Sequence[str] = ()
    device_requests: Sequence[DeviceRequest] = ()
    cpu: Cpu | None = None
    memory: Memory | None = None
    shm_size: str | None = None
    privileged: bool = False
    wait: bool = True

    def runner(self) -> dict[str, Any]:
        fields = struct_fields(DockerOptions)
        return {name: vars(self).get(field.name) for name, field in fields.items()} | {"type": DOCKER}


@script_task("io.kestra.plugin.docker.Run", aliases=["io.kestra.plugin.docker.cli.Run"], rules=[])
def docker_run(
    context: Context,
    *,
    container_image: str,
    commands: Sequence[str] = (),
    env: dict[str, str | None] | None = None,
    input_files: InputFiles | None = None,
    namespace_files: NamespaceFiles | None = None,
    output_files: Sequence[str] = (),
    settings: Annotated[Settings, Inline],
) -> dict[str, Any]:
    """Runs a container. `commands` are the arguments of its entry point, and no shell reads them."""
    options = Options(
        settings.runner(),
        env=env,
        input_files=input_files,
        namespace_files=namespace_files,
        output_files=output_files,
    )
    image = settings.credentials.image_name(container_image) if settings.credentials else container_image
    return run_script(context, list(commands), options, Language(image, has_shell=False))
