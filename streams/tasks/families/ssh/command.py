"""`io.kestra.plugin.fs.ssh.Command`: commands on another machine, whose output is read as a script's."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

from streams.tasks import Context, Inline, Refused, TaskError, task
from streams.tasks.families.ssh.connection import IGNORED, Host

if TYPE_CHECKING:
    from asyncssh import SSHClientProcess, SSHReader

    from streams.tasks.scripts.output import ScriptOutput

STOP_SECONDS = 3.0  # how long commands get to end after each signal

_CHUNK_BYTES = 2**16
_WORKERS_OWN = Refused("a task cannot use the worker's SSH settings or programs")


@task(
    "io.kestra.plugin.fs.ssh.Command",
    ignored=IGNORED
    | {"warningOnStdErr": "Kestra ignores it too"}
    | dict.fromkeys(("openSSHConfigDir", "openSSHConfigPath", "proxyCommand"), _WORKERS_OWN),
)
async def command(
    context: Context,
    *,
    host: Annotated[Host, Inline],
    commands: list[str],
    auth_method: Literal["PASSWORD", "PUBLIC_KEY"] | None = None,
    private_key: str | None = None,
    private_key_passphrase: str | None = None,
    env: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Runs commands on a host, as lines for its login shell. The last one's exit status counts."""
    import asyncio

    from streams.tasks.scripts.outcome import Outcome
    from streams.tasks.scripts.output import ScriptOutput

    key, output = None if auth_method == "PASSWORD" else private_key, ScriptOutput(context)
    env = {"HEADRACE_IDEMPOTENCY_KEY": context.identity.idempotency_key} | (env or {})
    async with host.connect(context, key, private_key_passphrase) as connection:
        process: SSHClientProcess[Any] = await connection.create_process(
            "\n".join(commands), env=env, encoding=None
        )
        process.stdin.write_eof()
        try:
            counts = await asyncio.gather(
                _read(process.stdout, "INFO", output), _read(process.stderr, "ERROR", output)
            )
            await process.wait_closed()
        except BaseException:
            await _stop(context, process)
            raise
    if process.returncode is None:
        raise TaskError("the connection ended before the commands did, so they may still be running")
    outputs = {"stdOutLineCount": counts[0], "stdErrLineCount": counts[1]}
    return Outcome.of(process.returncode, output, outputs, None).conclude()


async def _read(stream: "SSHReader[bytes]", level: str, output: "ScriptOutput") -> int:
    """Returns the number of lines."""
    import asyncio

    lines, last = 0, b"\n"
    while chunk := await stream.read(_CHUNK_BYTES):
        output.feed(level, chunk)
        lines, last = lines + chunk.count(b"\n"), chunk[-1:]
        await asyncio.sleep(0)  # Otherwise a flood would keep a cancel from being seen.
    output.feed(level, b"")
    return lines + (last != b"\n")


async def _stop(context: Context, process: "SSHClientProcess[bytes]") -> None:
    """To close the connection would leave the commands running."""
    import asyncio

    from asyncssh import DEVNULL

    await process.redirect(stdout=DEVNULL, stderr=DEVNULL)
    for signal in ("TERM", "KILL"):
        with suppress(OSError):  # They have ended, or the connection has.
            process.send_signal(signal)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait_closed(), STOP_SECONDS)
            return
    context.log("WARN", "the host has not acted on the signal to stop, so the commands may still be running")
