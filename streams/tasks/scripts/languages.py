"""`io.kestra.plugin.scripts.*`: scripts and commands, in each language."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from streams.tasks import Context, Inline, TaskError
from streams.tasks.scripts.dependencies import DEFAULT_PYTHON, Dependencies
from streams.tasks.scripts.run import (
    IGNORED,
    PYTHON_ENV,
    Language,
    Options,
    install_commands,
    run_script,
    script_task,
    with_local_copies,
)

_SCRIPTS = "io.kestra.plugin.scripts."
_IGNORED_BY_PYTHON = IGNORED | {"packageManager": "uv installs the dependencies"}

_SHELL = Language("ubuntu")
_JBANG = Language("jbangdev/jbang-action")
_POWERSHELL = Language(
    "ghcr.io/kestra-io/powershell:latest", fail_fast_line="$ErrorActionPreference = 'Stop'"
)
_DOTNET_SCRIPT = (
    'export PATH="$PATH:$HOME/.dotnet/tools"\n'
    "command -v dotnet-script >/dev/null || dotnet tool install --global dotnet-script\n"
    "dotnet-script"
)
# A template prints true, false and null as JSON does. Defining them here keeps the script's line numbers.
_PYTHON_LAUNCHER = (
    "import os, runpy, sys; sys.path[0] = os.path.dirname(sys.argv[1]); "
    "runpy.run_path(sys.argv.pop(), dict(true=True, false=False, null=None), '__main__')"
)


class _Row(NamedTuple):
    title: str
    image: str
    extension: str
    program: str  # the command that takes the script's file


# Each row makes the types `NAME.Script` and `NAME.Commands`. A language with more to it follows the table.
LANGUAGES = {
    "bun": _Row("Bun", "oven/bun", ".ts", "bun run"),
    "deno": _Row("Deno", "denoland/deno", ".ts", "deno run"),
    "dotnet": _Row(".NET", "mcr.microsoft.com/dotnet/sdk:10.0", ".csx", _DOTNET_SCRIPT),
    "go": _Row("Go", "golang", ".go", "go run"),
    "groovy": _Row("Groovy", "groovy", ".groovy", "groovy"),
    "julia": _Row("Julia", "julia", ".jl", "julia"),
    "lua": _Row("Lua", "nickblah/lua", ".lua", "lua"),
    "node": _Row("Node.js", "node", ".js", "node"),
    "perl": _Row("Perl", "perl", ".pl", "perl"),
    "php": _Row("PHP", "php", ".php", "php"),
    "r": _Row("R", "r-base", ".R", "Rscript"),
    "ruby": _Row("Ruby", "ruby", ".rb", "ruby"),
}


def _install(name: str, row: _Row) -> None:
    def run(context: Context, *, script: str, options: Annotated[Options, Inline]) -> dict[str, Any]:
        return _run_file(context, script, row.extension, row.program, options, Language(row.image))

    run.__doc__ = f"Runs a script with {row.title}."
    script_task(f"{_SCRIPTS}{name}.Script")(run)
    install_commands(f"{_SCRIPTS}{name}.Commands", row.title, Language(row.image))


for _name, _row in LANGUAGES.items():
    _install(_name, _row)
install_commands(_SCRIPTS + "jbang.Commands", "JBang", _JBANG)


@script_task(_SCRIPTS + "shell.Commands")
def shell_commands(
    context: Context, *, commands: list[str], options: Annotated[Options, Inline]
) -> dict[str, Any]:
    """Runs commands, one after another, in one shell."""
    return run_script(context, commands, options, _SHELL)


@script_task(_SCRIPTS + "shell.Script")
def shell_script(context: Context, *, script: str, options: Annotated[Options, Inline]) -> dict[str, Any]:
    """Runs a shell script."""
    return run_script(context, [script], options, _SHELL)


@script_task(_SCRIPTS + "python.Commands", ignored=_IGNORED_BY_PYTHON)
def python_commands(
    context: Context,
    *,
    commands: list[str],
    needs: Annotated[Dependencies, Inline],
    options: Annotated[Options, Inline],
) -> dict[str, Any]:
    """Runs commands that call Python."""
    return run_script(context, commands, options, _python(needs))


@script_task(_SCRIPTS + "python.Script", ignored=_IGNORED_BY_PYTHON)
def python_script(
    context: Context,
    *,
    script: str,
    needs: Annotated[Dependencies, Inline],
    options: Annotated[Options, Inline],
) -> dict[str, Any]:
    """Runs a Python script."""
    program = shlex.join(["python3", "-c", _PYTHON_LAUNCHER])
    return _run_file(context, script, ".py", program, options, _python(needs))


@script_task(_SCRIPTS + "jbang.Script")
def jbang_script(
    context: Context,
    *,
    script: str,
    extension: str = ".java",
    quiet: bool = True,
    options: Annotated[Options, Inline],
) -> dict[str, Any]:
    """Runs a script with JBang, in the language that `extension` stands for."""
    if not re.fullmatch(r"\.\w+", extension):
        raise TaskError(f"`extension` must be one such as .java or .kt, got {extension!r}")
    return _run_file(context, script, extension, "jbang --quiet" if quiet else "jbang", options, _JBANG)


@dataclass
class PowerShellOptions(Options):
    interpreter: Sequence[str] = ("pwsh", "-NoProfile", "-NonInteractive", "-Command")


@script_task(_SCRIPTS + "powershell.Commands")
def powershell_commands(
    context: Context, *, commands: list[str], options: Annotated[PowerShellOptions, Inline]
) -> dict[str, Any]:
    """Runs commands in PowerShell."""
    return run_script(context, commands, options, _POWERSHELL)


@script_task(_SCRIPTS + "powershell.Script")
def powershell_script(
    context: Context, *, script: str, options: Annotated[PowerShellOptions, Inline]
) -> dict[str, Any]:
    """Runs a PowerShell script."""
    return _run_file(context, script, ".ps1", "&", options, _POWERSHELL)


def _python(needs: Dependencies) -> Language:
    return Language(f"python:{needs.python_version or DEFAULT_PYTHON}-slim", PYTHON_ENV, dependencies=needs)


def _run_file(
    context: Context, script: str, extension: str, program: str, options: Options, language: Language
) -> dict[str, Any]:
    """Saves a script in the working directory, where it can import the input and namespace files."""
    # Every delivery chooses the same name, so that the file is never taken for an output.
    name = hashlib.sha256(context.identity.idempotency_key.encode()).hexdigest()[:8]
    file = context.working_dir / f"script-{name}{extension}"
    try:
        file.write_text(with_local_copies(context, script), encoding="utf-8")
        return run_script(context, [f"{program} {shlex.quote(str(file))}"], options, language, own_file=file)
    finally:
        file.unlink(missing_ok=True)
