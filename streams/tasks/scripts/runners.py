"""The task runners that give a script an image of its own, and what each must do."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from streams.tasks import Context

if TYPE_CHECKING:
    from streams.tasks.scripts.output import ScriptOutput

PROCESS = "io.kestra.plugin.core.runner.Process"
DOCKER = "io.kestra.plugin.scripts.runner.docker.Docker"
KUBERNETES = "io.kestra.plugin.ee.kubernetes.runner.Kubernetes"


class Script(NamedTuple):
    """What to run. Each delivery has other paths, but lists the folders in the same order."""

    command: Sequence[str]
    env: Mapping[str, str]
    given: Sequence[Path]  # the folders that the script only reads
    changed: Sequence[Path]  # the folders that must come back, with the working directory first
    wanted: Sequence[str] | None = None  # the patterns of all that will be read in that directory, if known
    has_shell: bool = True  # Without one, the image keeps its entry point, and an empty command its own.


class Ended(NamedTuple):
    status: int
    details: dict[str, Any]  # the task's output `taskRunner`
    cause: str | None = None  # what the runner knows of a failure, such as that memory ran out


class Runner(Protocol):
    image: str
    lasts: bool  # whether a later delivery attaches to its script

    def __init__(self, context: Context, options: Any, image: str | None) -> None: ...

    def run(self, script: Script, output: "ScriptOutput") -> AbstractContextManager[Ended]:
        """Runs the script, or attaches to it, and enters the block when its folders are back.

        The block stores the files and notes the outcome, so the runner must remove nothing until it ends.
        A later delivery that finds that note does not call the runner.
        """


class RunnerType(NamedTuple):
    """The classes are named, not imported, so that a flow loads only those that it uses."""

    name: str
    options: str  # a struct of the properties of `taskRunner`
    runner: str


RUNNERS = {
    DOCKER: RunnerType(
        "Docker",
        "streams.tasks.scripts.docker_options:DockerOptions",
        "streams.tasks.scripts.docker:Container",
    ),
    KUBERNETES: RunnerType(
        "Kubernetes",
        "streams.tasks.scripts.pod_options:PodOptions",
        "streams.tasks.scripts.pod:ScriptPod",
    ),
}


class NoEngine(Exception):
    """No container engine answers. The message gives the reason for each one tried."""


def outlives_worker(context: Context) -> bool:
    """Whether a later delivery can take a script up. A lost WorkingDirectory starts over instead."""
    return context.services.installation_id is not None and not context.shares_directory


def patterns_of_every_delivery(context: Context, patterns: Sequence[str]) -> list[str]:
    """Each delivery renders `outputFiles` anew, but a script that is running keeps to its own names."""
    note = context.note or {}
    earlier = note.get("outputFiles", [])
    if new := [each for each in patterns if each not in earlier]:
        context.leave_note({**note, "outputFiles": [*earlier, *new]}, lasts=True)
    return [*earlier, *new]
