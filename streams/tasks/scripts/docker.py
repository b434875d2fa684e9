"""The Docker runner: a script in a container, through the `docker` or `podman` command.

A container that outlives its worker runs once, though an earlier delivery may wake at any moment:

- A delivery notes the container's name before it makes it, and again before it starts it. A note fails
  once the job is lost.
- Only its maker starts a container, since starting one that has exited would run it again. A later
  delivery replaces one that has not started, under the next number.
- One that has started is removed only when its outcome is noted, or else as an orphan.
"""

import hashlib
import math
import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Self

import msgspec

from streams.tasks import Context, TaskError
from streams.tasks.confinement.process import GRACE_SECONDS, Output, run_command
from streams.tasks.scripts.docker_client import Client, Ending, Inspected, Step
from streams.tasks.scripts.docker_files import VOLUME_LABEL, Volume, open_to_user, volume_path
from streams.tasks.scripts.docker_options import DockerOptions
from streams.tasks.scripts.output import ScriptOutput
from streams.tasks.scripts.runners import Ended, Script, outlives_worker

_END_SECONDS = 3.0  # The worker waits 5 s for a cancelled task. A slower ending goes on without it.
_RESTS_PER_READING = 20  # Reading a log takes no more than a twentieth of the time, unless it is huge.
_REST_SECONDS_MAX = 30
_ENV_FILE_LINE = re.compile(r"[^\r\n]{,15000}")  # The format has no escapes, and 64 kB to a line.
_VARIABLE = re.compile(r"[^\s=#*][^\s=*]*")
# A later delivery reads the log from its start, which the engine's own settings may not keep.
_WHOLE_LOG = ("--log-driver=json-file", "--log-opt=max-size=1g")


class _Reread:
    """Passes on each byte of a container's streams once, though each reading begins at their start.

    A reading may end in a half-written line, so only the last goes further than the one before it.
    """

    def __init__(self, output: ScriptOutput) -> None:
        self._output = output
        self._passed, self._settled, self._read = Counter[str](), Counter[str](), Counter[str]()
        self._is_last = False

    def again(self, *, is_last: bool) -> Self:
        self._settled, self._read, self._is_last = self._read, Counter(), is_last
        return self

    def feed(self, level: str, chunk: bytes) -> None:
        start = self._read[level]
        self._read[level] += len(chunk)
        stop = None if self._is_last else max(0, self._settled[level] - start)
        new = chunk[max(0, self._passed[level] - start) : stop]
        self._passed[level] += len(new)
        if new or (self._is_last and not chunk):
            self._output.feed(level, new)


class Container:
    """One script's container. Making it finds the container engine, or raises NoEngine."""

    def __init__(self, context: Context, options: DockerOptions, image: str | None) -> None:
        image = options.image or image
        for name in options.privileges(image):
            context.fence.check_privilege(name)
            if name not in context.services.container_privileges:
                raise TaskError(
                    f"the Docker runner's `{name}` can open the worker to the container; "
                    f"to allow that, start the worker with --allow-container {name}"
                )
        self._client = Client(context, options.host, is_awaited=bool((context.note or {}).get("starts")))
        if not image:
            raise TaskError("the Docker runner needs a `containerImage`")
        self.image: str = image
        if (config := options.client_config(image)) is not None:
            # The configuration is the task's own, so that no other flow gains the credentials.
            (file := context.scratch_dir / "config.json").write_bytes(msgspec.json.encode(config))
            self._client.env |= {"DOCKER_CONFIG": str(file.parent), "REGISTRY_AUTH_FILE": str(file)}
        self._context, self._options = context, options
        self.lasts = options.resume and outlives_worker(context)
        # The worker's folders end with the worker, so a container that lasts cannot mount them.
        self._is_mounted = options.file_handling_strategy == "MOUNT" and not self.lasts
        self._number: int = (context.note or {}).get("container", 0)
        self._may_have_started = False
        self._ends_by = math.inf

    @contextmanager
    def run(self, script: Script, output: ScriptOutput) -> Iterator[Ended]:
        earlier = self._take_over() if self.lasts and self._number else None
        self._number += earlier is None
        self._name = self._name_for(self._number)
        on_death = [] if self.lasts else self._steps("stop", "remove")
        self._ending = Ending(self._client.command, self._client.env, self._name, on_death)
        try:
            container = earlier or self._make(script)
            self._may_have_started = True
            status = self._finish(container, script, output)
            yield Ended(status, {"containerId": container.id})
            self._ending.begin(self._steps("remove") if self._options.wait else [])
            if self.lasts:  # The result need not wait, since a failed removal leaves only an orphan.
                self._ends_by = 0
        finally:
            self._abandon()
            self._ending.wait(self._ends_by - time.monotonic())

    def _name_for(self, number: int) -> str:
        if not self.lasts:
            return f"headrace-{os.urandom(8).hex()}"
        attempt = f"{self._context.services.installation_id}/{self._context.identity.idempotency_key}"
        return f"headrace-{hashlib.sha256(attempt.encode()).hexdigest()[:24]}-{number}"

    def _take_over(self) -> Inspected | None:
        """Returns the container of an earlier delivery, if that has started."""
        name = self._name_for(self._number)
        container = self._client.find(name)
        if container is None and (self._context.note or {}).get("starts"):
            self._context.log(
                "WARN",
                f"this worker's engine has no container {name}, so the script starts again; "
                "that container may have run, or may still be running on another machine",
            )
        if container is None or container.has_started:
            return container
        with suppress(TaskError):  # Without --force this fails if its maker has just started it.
            self._client.call("", "rm", "--volumes", name)
            return None
        return container if (container := self._client.find(name)) and container.has_started else None

    def _make(self, script: Script) -> Inspected:
        self._note(starts=False)
        try:
            self._create(script)
        except TaskError:
            # A restored backup lacks the latest notes, and then only the name tells of a container.
            self._may_have_started = self.lasts
            if self.lasts and (earlier := self._client.find(self._name)) and earlier.has_started:
                return earlier
            self._may_have_started = False
            raise
        container = self._client.inspect(self._name)
        if self._is_mounted:
            open_to_user([*script.given, *script.changed], container)
        else:
            Volume(self._context, self._client, container, script).fill()
        self._note(starts=True)
        return container

    def _note(self, *, starts: bool) -> None:
        if self.lasts:
            note = {**(self._context.note or {}), "container": self._number, "starts": starts}
            self._context.leave_note(note, lasts=True)

    def _finish(self, container: Inspected, script: Script, output: ScriptOutput) -> int:
        """Starts the container or attaches to it. Returns its exit status, once its files are back."""
        client = self._client
        if not self._options.wait:
            if not container.has_started:
                client.call("the container cannot be started", "start", self._name)
            return 0
        if self.lasts:
            output.log_once(container.id)
        if container.has_started:
            status = self._attach(container, output)
        else:
            status = self._read(output, "start", "--attach") and self._exit_status(output)
        if not self._is_mounted:
            Volume(self._context, client, container, script).fetch()
        return status

    def _attach(self, container: Inspected, output: ScriptOutput) -> int:
        """Reads the whole log again and again, since `podman logs --follow` drops lines near an exit."""
        log = _Reread(output)
        while not container.has_exited:
            began = time.monotonic()
            if self._read(log.again(is_last=False), "logs"):
                break
            self._context.sleep(min(_RESTS_PER_READING * (time.monotonic() - began), _REST_SECONDS_MAX))
            container = self._client.inspect(self._name)
        status = int(self._client.call("the container cannot be awaited", "wait", self._name))
        if self._read(log.again(is_last=True), "logs"):
            raise TaskError(f"the container's log cannot be read: {''.join(output.last_lines()[-1:])}")
        return status

    def _read(self, output: Output, *words: str) -> int:
        command = [*self._client.command, *words, self._name]
        return run_command(self._context, command, self._client.env, output, None, stop=self._abandon)

    def _exit_status(self, output: ScriptOutput) -> int:
        """The client's own status does not tell its failure from the script's."""
        container = self._client.inspect(self._name)
        if container.has_exited:
            return container.state.exit_code
        self._may_have_started = container.has_started
        failure = "was lost from view" if container.has_started else "cannot be started"
        raise TaskError(
            f"the container {failure}: {container.state.error or ''.join(output.last_lines()[-1:])}"
        )

    def _abandon(self) -> float:
        """Ends a container that gave no outcome. Returns the seconds for which to read its last lines."""
        context, steps = self._context, self._steps("stop", "remove")
        if self.lasts and self._may_have_started:
            # Even a timeout may come from a worker that has lost the job, and the outcome may be wanted.
            if context.is_let_go:
                steps = []
            elif not self._options.host:  # Orphans are collected only from the worker's own engine.
                steps = ["stop"] if context.cancelled else []
        self._ending.begin(steps)
        self._ends_by = min(self._ends_by, time.monotonic() + _END_SECONDS)
        return _END_SECONDS if steps else 0

    def _steps(self, *steps: Step) -> list[Step]:
        return [step for step in steps if step != "remove" or self._options.delete]

    def _create(self, script: Script) -> None:
        options, client = self._options, self._client
        mounts = [f"{folder}:{folder}" for folder in (*script.given, *script.changed)]
        flags = [
            f"--name={self._name}",
            f"--workdir={self._context.working_dir}",
            f"--stop-timeout={math.ceil(max(options.kill_grace_period.total_seconds(), GRACE_SECONDS))}",
            f"--label={VOLUME_LABEL}={volume_path(script)}",
            *(f"--label=headrace.{name}={value}" for name, value in self._labels().items()),
            *(f"--volume={each}" for each in (mounts if self._is_mounted else [volume_path(script)])),
            *(_WHOLE_LOG if self.lasts else ()),
            *(["--http-proxy=false"] if client.is_podman else []),  # The worker's may hold a password.
            *self._env_flags(script.env),
            *options.flags(),
        ]
        if options.entry_point or script.has_shell:
            flags.append(f"--entrypoint={''.join(options.entry_point[:1])}")
        failure = f"a container of {self.image} cannot be made"
        command = [*options.entry_point[1:], *script.command]
        try:
            client.call(failure, "create", *flags, "--", self.image, *command)
        except TaskError as error:
            if "short-name" not in str(error):
                raise
            # In a flow, an image with no registry is on Docker Hub. Podman does not assume that.
            client.call(failure, "create", *flags, "--", f"docker.io/{self.image}", *command)

    def _labels(self) -> dict[str, object]:
        who = self._context.identity
        is_collected = self.lasts and self._options.wait
        return {
            # An image's own label must not pass for this one, so it is set even when it is empty.
            "installation": self._context.services.installation_id if is_collected else "",
            "tenant": who.tenant,
            "namespace": who.namespace,
            "flow": who.flow_id,
            "execution": who.execution_id,
            "key": who.idempotency_key,
            "delete": str(self._options.delete).lower(),
        }

    def _env_flags(self, env: Mapping[str, str]) -> list[str]:
        """Passes variables in a file, which keeps them out of the process list and away from the client."""
        if wrong := [name for name in env if not _VARIABLE.fullmatch(name)]:
            raise TaskError(f"{wrong[0]!r} cannot be the name of a variable in `env`")
        pairs = [f"{name}={value}" for name, value in env.items()]
        file = self._context.scratch_dir / "env"
        file.write_text("".join(f"{each}\n" for each in pairs if _ENV_FILE_LINE.fullmatch(each)), "utf-8")
        return [
            f"--env-file={file}",
            *(f"--env={each}" for each in pairs if not _ENV_FILE_LINE.fullmatch(each)),
        ]
