"""`io.kestra.plugin.scripts.*`: shell and Python."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.lines import extension_of
from streams.tasks.local_files import (
    InputFiles,
    NamespaceFiles,
    find_files,
    store_output_files,
    write_input_files,
    write_namespace_files,
)
from streams.tasks.plugin import Inline
from streams.tasks.registry import task

_SCRIPTS = "io.kestra.plugin.scripts."
_PROCESS_RUNNER = "io.kestra.plugin.core.runner.Process"
_DOCKER_RUNNER = "io.kestra.plugin.scripts.runner.docker.Docker"
_STORED_FILE = re.compile(r"kestra:///[-\w.+~#=/%]+")

_NO_CONTAINER = "scripts run as processes on the worker"
_IGNORED = {
    "containerImage": _NO_CONTAINER,
    "docker": _NO_CONTAINER,
    "targetOS": "the worker runs on Linux or macOS",
    "taskCache": "results are not cached yet, so the task always runs",
    "warningOnStdErr": "Kestra 1.3 does not act on it either",
}
_IGNORED_BY_PYTHON = _IGNORED | dict.fromkeys(
    ("dependencies", "dependencyCacheEnabled", "packageManager", "pythonVersion"),
    "the worker's Python is used as it is; install packages there, or in `beforeCommands`",
)

_PYTHON_ENV = {
    "PYTHONUNBUFFERED": "true",
    "PIP_ROOT_USER_ACTION": "ignore",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
# A template prints true, false and null as JSON does. Defining them here keeps the script's line numbers.
_PYTHON_LAUNCHER = (
    "import os, runpy, sys; sys.path[0] = os.path.dirname(sys.argv[1]); "
    "runpy.run_path(sys.argv.pop(), dict(true=True, false=False, null=None), '__main__')"
)


@dataclass
class Options:
    """The properties that every script type has."""

    task_runner: dict[str, Any] | None = None
    runner: Literal["PROCESS", "DOCKER"] | None = None
    interpreter: Sequence[str] = ("/bin/sh", "-c")
    before_commands: Sequence[str] = ()
    fail_fast: bool = True
    env: dict[str, str | None] | None = None
    input_files: InputFiles | None = None
    namespace_files: NamespaceFiles | None = None
    output_files: Sequence[str] = ()
    output_directory: bool = True


def _folders(context: Context) -> dict[str, str]:
    return {"workingDir": str(context.working_dir), "outputDir": str(_output_dir(context))}


@task(_SCRIPTS + "shell.Commands", ignored=_IGNORED, variables=_folders)
def shell_commands(
    context: Context, *, commands: list[str], options: Annotated[Options, Inline]
) -> dict[str, Any]:
    """Runs commands, one after another, in one shell."""
    return _run(context, commands, options, {})


@task(_SCRIPTS + "shell.Script", ignored=_IGNORED, variables=_folders)
def shell_script(context: Context, *, script: str, options: Annotated[Options, Inline]) -> dict[str, Any]:
    """Runs a shell script."""
    return _run(context, [script], options, {})


@task(_SCRIPTS + "python.Commands", ignored=_IGNORED_BY_PYTHON, variables=_folders)
def python_commands(
    context: Context, *, commands: list[str], options: Annotated[Options, Inline]
) -> dict[str, Any]:
    """Runs commands that call Python."""
    return _run(context, commands, options, _PYTHON_ENV)


@task(_SCRIPTS + "python.Script", ignored=_IGNORED_BY_PYTHON, variables=_folders)
def python_script(context: Context, *, script: str, options: Annotated[Options, Inline]) -> dict[str, Any]:
    """Runs a Python script."""
    # In the working directory, so that it can import the input files and namespace files beside it.
    file = context.working_dir / f"script-{os.urandom(4).hex()}.py"
    try:
        file.write_text(_with_local_copies(context, script), encoding="utf-8")
        command = shlex.join(["python3", "-c", _PYTHON_LAUNCHER, str(file)])
        return _run(context, [command], options, _PYTHON_ENV, own_file=file)
    finally:
        file.unlink(missing_ok=True)


def _run(
    context: Context,
    commands: list[str],
    options: Options,
    env: Mapping[str, str],
    own_file: Path | None = None,
) -> dict[str, Any]:
    from streams.tasks.process import run_process
    from streams.tasks.script_output import MAX_VARS_BYTES, ScriptOutput

    _check_runner(context, options)
    if not options.interpreter:
        raise TaskError("`interpreter` is empty; leave it out to use /bin/sh -c")
    write_namespace_files(context, options.namespace_files)
    write_input_files(context, options.input_files)
    lines = ["set -e"] if options.fail_fast else []
    lines += (_with_local_copies(context, line) for line in (*options.before_commands, *commands))
    env = {
        **env,
        **{name: value for name, value in (options.env or {}).items() if value is not None},
        "WORKING_DIR": str(context.working_dir),
        "OUTPUT_DIR": str(_output_dir(context)),
    }
    output = ScriptOutput(context)
    status = run_process(context, [*options.interpreter, "\n".join(lines)], env, output)

    files = find_files(_output_dir(context), ["**"]) if options.output_directory else {}
    files |= find_files(context.working_dir, options.output_files)
    uris = store_output_files(context, {name: path for name, path in files.items() if path != own_file})
    outputs = {"vars": {}, "exitCode": status if status >= 0 else 128 - status, "outputFiles": uris}
    if output.vars_overflowed:
        limit = f"{MAX_VARS_BYTES >> 20} MiB"
        raise TaskError(f"the script's outputs are over the limit of {limit}; use `outputFiles`", outputs)
    outputs["vars"] = output.vars()
    if status != 0:
        ending = f"failed with exit status {status}" if status > 0 else f"was ended by signal {-status}"
        last_lines = "".join(f"\n{line}" for line in output.last_lines())
        raise TaskError(f"the script {ending}" + (last_lines and f"; its last lines:{last_lines}"), outputs)
    return outputs


def _check_runner(context: Context, options: Options) -> None:
    runner = (options.task_runner or {}).get("type", _DOCKER_RUNNER)
    if options.runner == "PROCESS" or (options.runner is None and runner == _PROCESS_RUNNER):
        return
    if options.runner is None and runner != _DOCKER_RUNNER:
        raise TaskError(f"the task runner {runner} is not available; use {_PROCESS_RUNNER}")
    absent = "the Docker runner, which is the default, is not available"
    if not context.services.allow_process_fallback:
        raise TaskError(
            f"{absent}; set `taskRunner.type` to {_PROCESS_RUNNER}, or start the worker with "
            "--allow-process-fallback to run such scripts as processes, with no isolation"
        )
    context.log("WARN", f"{absent}, so the script runs as a process on the worker")


def _output_dir(context: Context) -> Path:
    folder = context.scratch_dir / "output"
    folder.mkdir(exist_ok=True)
    return folder


def _with_local_copies(context: Context, text: str) -> str:
    """Replaces each storage URI with the path of a copy of its file, so that the script can read it."""

    @cache
    def download(uri: str) -> str:
        path = context.scratch_dir / f"{os.urandom(8).hex()}{extension_of(uri)}"
        with context.open(uri) as source, path.open("wb") as target:
            context.copy(source, target)
        return str(path)

    return _STORED_FILE.sub(lambda match: download(match[0]), text)
