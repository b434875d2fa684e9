"""The `docker` or `podman` command."""

import os
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Literal

import msgspec

from streams.tasks import Context, TaskError
from streams.tasks.confinement.process import run_tool
from streams.tasks.scripts.runners import NoEngine

ANSWER_SECONDS = 45  # A busy Podman has needed over 15 s.
AWAIT_SECONDS = 600  # An engine that has the task's container gets this long to come back.
TRUST_SECONDS = 60  # An engine that has answered is not probed again for this long.

Step = Literal["stop", "remove"]

_ENDING = """
trap "" TERM
name=$1 by_default=$2
shift 2
read -r steps || steps=$by_default
case $steps in *stop*) "$@" stop "$name" ;; esac
case $steps in *remove*) "$@" rm --force --volumes "$name" ;; esac
"""

_answered: dict[tuple[str | None, ...], tuple[str, float]] = {}


class _Part(msgspec.Struct, rename="pascal"):
    pass


class _State(_Part):
    status: str
    exit_code: int
    error: str = ""


class _Config(_Part):
    labels: dict[str, str]
    user: str = ""


class _Mount(_Part):
    destination: str
    name: str = ""


class Inspected(_Part):
    """What `container inspect` says, in the fields that Docker and Podman share."""

    id: str
    name: str
    state: _State
    config: _Config
    mounts: list[_Mount]

    @property
    def has_started(self) -> bool:
        return self.state.status not in ("created", "configured", "initialized")

    @property
    def has_exited(self) -> bool:
        return self.state.status in ("exited", "stopped", "dead")

    @property
    def runs_as_root(self) -> bool:
        return self.config.user.partition(":")[0] in ("", "0", "root")


def command_of(program: str) -> list[str]:
    """The client's own warnings would be taken for lines of the script."""
    return [program, "--log-level=error"]


class Client:
    """Calls the first of the worker's engines that answers. Making it raises NoEngine if none does."""

    def __init__(self, context: Context, host: str | None, *, is_awaited: bool) -> None:
        self._context = context
        self.env = dict(os.environ)  # None of it reaches a container.
        if host:
            self.env |= {"DOCKER_HOST": host, "CONTAINER_HOST": host}
        choice = (host, self.env.get("PATH"), *context.services.container_engines)
        program, trusted_until = _answered.get(choice, ("", 0))
        if is_awaited or time.monotonic() >= trusted_until:
            program = self._await() if is_awaited else self._probe()
            _answered[choice] = program, time.monotonic() + TRUST_SECONDS
        self.command = command_of(program)
        self.is_podman = Path(program).name == "podman"

    def call(self, failure: str, *words: str, stdin: Path | None = None, stdout: Path | None = None) -> str:
        command = [*self.command, *words]
        return run_tool(self._context, failure, command, self.env, None, stdin=stdin, stdout=stdout)

    def inspect(self, name: str) -> Inspected:
        file = self._context.scratch_dir / "inspected"
        self.call("the container cannot be read", "container", "inspect", name, stdout=file)
        return msgspec.json.decode(file.read_bytes(), type=list[Inspected])[0]

    def find(self, name: str) -> Inspected | None:
        """Unlike `inspect`, a listing tells a missing container from an engine that fails."""
        found = self.call("the containers cannot be listed", "ps", "--all", "-q", f"--filter=name=^{name}$")
        return self.inspect(name) if found else None

    def _await(self) -> str:
        """To fail at once, or to fall back on a process, would run the script a second time."""
        context, limit = self._context, time.monotonic() + AWAIT_SECONDS
        is_installed, has_warned = any(map(shutil.which, context.services.container_engines)), False
        while True:
            try:
                return self._probe()
            except NoEngine as absence:
                cause = f"the script's container may have run, but its engine does not answer ({absence})"
            if not is_installed or time.monotonic() >= limit:
                raise TaskError(cause)
            if not has_warned:
                context.log("WARN", f"{cause}; waiting for up to {AWAIT_SECONDS} s")
                has_warned = True
            context.sleep(1)

    def _probe(self) -> str:
        reasons = []
        for name in self._context.services.container_engines:
            if (path := shutil.which(name)) is None:
                reasons.append(f"{name} is not installed")
                continue
            try:
                run_tool(self._context, name, [path, "version"], self.env, None, seconds=ANSWER_SECONDS)
                return path
            except TaskError as error:
                reasons.append(" ".join(str(error).split()))
        raise NoEngine("; ".join(reasons) or "the worker is set to use none")


class Ending:
    """A process that waits to end a container. If the worker dies first, it takes the `by_default` steps.

    It outlasts the task if need be, since a container may have a long grace period.
    """

    def __init__(
        self, client: Sequence[str], env: Mapping[str, str], name: str, by_default: Sequence[Step] = ()
    ) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _ENDING, "headrace", name, " ".join(by_default), *client],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env,
            cwd="/",
            start_new_session=True,
        )
        self._waiter = Thread(target=self._shell.wait, daemon=True)
        self._waiter.start()

    def begin(self, steps: Sequence[Step]) -> None:
        """Only the first call counts."""
        if (pipe := self._shell.stdin) and not pipe.closed:
            with suppress(BrokenPipeError), pipe:
                pipe.write(f"{' '.join(steps)}\n".encode())

    def wait(self, seconds: float) -> None:
        self._waiter.join(seconds)
