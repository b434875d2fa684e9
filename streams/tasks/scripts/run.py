"""What every script type does: lays out the files, runs the commands, and collects the outputs."""

import filecmp
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from streams.flow.grammar.tasks import IGNORED_MODIFIERS, MODIFIERS
from streams.flow.loading.checker import literal_faults
from streams.flow.problems import Finding, did_you_mean
from streams.flow.properties import PropertyError, convert, struct_fields
from streams.flow.spec import BY_TYPE
from streams.pebble import is_template
from streams.tasks import Context, Inline, Refused, TaskError, specs, task
from streams.tasks.files import local
from streams.tasks.files.lines import extension_of
from streams.tasks.files.uri_or_text import names_a_file
from streams.tasks.pod_template import ENGINE
from streams.tasks.run import read_property
from streams.tasks.scripts.dependencies import Dependencies
from streams.tasks.scripts.outcome import Outcome
from streams.tasks.scripts.runners import (
    DOCKER,
    KUBERNETES,
    PROCESS,
    RUNNERS,
    NoEngine,
    Runner,
    Script,
    patterns_of_every_delivery,
)

IGNORED = {
    "targetOS": Refused("scripts run on Linux or macOS", lambda system: system in ("LINUX", "AUTO")),
    "warningOnStdErr": "Kestra 1.3 does not act on it either",
}
PYTHON_ENV = {
    "PYTHONUNBUFFERED": "true",
    "PIP_ROOT_USER_ACTION": "ignore",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}

_PIP = re.compile(r"\bpip3?\b")
_SHELL = re.compile(r"(\S*/)?(env )?(ba|da|a|k|z)?sh( [-\w]+)* -[a-z]*c")
_STORED_FILE = re.compile(r"kestra:///[-\w.+~#=/%]+")


def _runner_structs() -> dict[str, type[Struct]]:
    return {PROCESS: Struct} | {type_: resolve_name(row.options) for type_, row in RUNNERS.items()}


@dataclass
class Options:
    """The properties that every script type has."""

    task_runner: Annotated[dict[str, Any] | None, Meta(extra={BY_TYPE: _runner_structs})] = None
    container_image: str | None = None
    runner: Literal["PROCESS", "DOCKER"] | None = None  # This and the next are older than `taskRunner`.
    docker: dict[str, Any] | None = None
    interpreter: Sequence[str] = ("/bin/sh", "-c")
    before_commands: Sequence[str] = ()
    fail_fast: bool = True
    env: dict[str, str | None] | None = None
    input_files: local.InputFiles | None = None
    namespace_files: local.NamespaceFiles | None = None
    output_files: Sequence[str] = ()
    output_directory: bool = True


class Language(NamedTuple):
    """What one script type adds."""

    image: str | None
    env: Mapping[str, str] = {}
    setup: Sequence[str] = ()  # the lines that come before `beforeCommands`
    fail_fast_line: str = "set -e"
    has_shell: bool = True  # Without one, the commands are the arguments of the image's entry point.
    dependencies: Dependencies | None = None
    read_line: Callable[[str, str], tuple[str, str]] | None = None  # It returns a line's level and message.
    keep_files: Callable[[dict[str, str]], None] | None = None  # It adds to the URIs of the output files.


def _folders(context: Context) -> dict[str, str]:
    return {"workingDir": str(context.working_dir), "outputDir": str(_scratch(context, "output"))}


def run_script(
    context: Context, commands: list[str], options: Options, language: Language, own_file: Path | None = None
) -> dict[str, Any]:
    from streams.tasks.confinement.process import run_process
    from streams.tasks.scripts.output import ScriptOutput

    if outcome := Outcome.noted(context):
        return outcome.conclude()
    if not options.interpreter:
        raise TaskError("`interpreter` is empty; leave it out to use /bin/sh -c")
    runner_type = _runner_type(options.runner, options.task_runner)
    runner = _runner(context, runner_type, options, language)
    local.write_namespace_files(context, options.namespace_files)
    local.write_input_files(context, options.input_files)
    command = [with_local_copies(context, line) for line in (*options.before_commands, *commands)]
    if language.has_shell:
        first = [language.fail_fast_line] if options.fail_fast else []
        command = [*options.interpreter, "\n".join([*first, *language.setup, *command])]
    env = {
        **language.env,
        **{name: value for name, value in (options.env or {}).items() if value is not None},
        "WORKING_DIR": str(context.working_dir),
        "OUTPUT_DIR": str(_scratch(context, "output")),
        "HEADRACE_IDEMPOTENCY_KEY": context.identity.idempotency_key,
    }
    if not runner:
        env |= _throwaways(context, command[-1], env, is_stand_in=runner_type != PROCESS)
    if language.dependencies:
        image = runner.image if runner else None
        env |= language.dependencies.install(context, _scratch(context, "given"), env, image)
    output = ScriptOutput(context, language.read_line)

    def collect(status: int, cause: str | None = None, **outputs: Any) -> Outcome:
        files = {name: path for name, path in _output_files(context, options).items() if path != own_file}
        uris = local.store_output_files(context, files)
        if language.keep_files:
            language.keep_files(uris)
        return Outcome.of(status, output, {**outputs, "outputFiles": uris}, cause)

    if not runner:
        if context.secrets_used and language.has_shell and _SHELL.fullmatch(" ".join(options.interpreter)):
            # Every process may read another's arguments, but no other task its environment.
            env["HEADRACE_COMMANDS"] = command[-1]
            command[-1] = 'eval "unset HEADRACE_COMMANDS; $HEADRACE_COMMANDS"'
        return collect(run_process(context, command, env, output)).conclude()
    if runner.lasts:
        options.output_files = patterns_of_every_delivery(context, options.output_files)
    changed = [context.working_dir, _scratch(context, "output")]
    wanted = None if context.shares_directory or language.keep_files else options.output_files
    script = Script(command, env, [_scratch(context, "given")], changed, wanted, language.has_shell)
    with runner.run(script, output) as ended:
        outcome = collect(ended.status, ended.cause, taskRunner=ended.details)
        outcome.note(context)
    return outcome.conclude()


def with_local_copies(context: Context, text: str) -> str:
    """Replaces each storage URI with the path of a copy of its file, so that the script can read it."""

    @cache
    def download(uri: str) -> str:
        if not names_a_file(context, uri):
            return uri
        path = _scratch(context, "given") / f"{os.urandom(8).hex()}{extension_of(uri)}"
        with context.open(uri) as source, path.open("wb") as target:
            context.copy(source, target)
        return str(path)

    return _STORED_FILE.sub(lambda match: download(match[0]), text)


def given_file(context: Context, name: str, text: str) -> str:
    """Writes a file, such as a login, that the script can read and no `outputFiles` can match."""
    (path := _scratch(context, "given") / name).touch(mode=0o600)
    path.write_text(text, encoding="utf-8")
    return str(path)


def _output_files(context: Context, options: Options) -> dict[str, Path]:
    named = local.find_outputs(context, options.output_files)
    others = (
        local.find_outputs(context, ["**"], _scratch(context, "output")) if options.output_directory else {}
    )
    for name in named.keys() & others.keys():
        if not filecmp.cmp(named[name], others[name], shallow=False):
            raise TaskError(f"`outputFiles` and `outputDir` each have a different {name}; rename one of them")
    return others | named


def _runner_faults(script: Mapping[str, Any]) -> Iterator[Finding]:
    """Finds faults in the runner for `validate`. What a template decides is checked when the task runs."""
    parts = {name: map_ for name in ("docker", "taskRunner") if (map_ := _known_map(script.get(name)))}
    runner = _runner_type(str(script.get("runner", "")), parts.get("taskRunner"))
    if row := RUNNERS.get(runner):
        known = struct_fields(resolve_name(row.options))
        for part, written in _parts_for(runner, parts).items():
            for name in (name for name in written if name not in known and not _is_script_property(name)):
                message = f"the {row.name} runner has no property `{name}`"
                yield Finding((part, name), message, did_you_mean(name, known), "unknown-property")
            for name in (name for name in written if name in known and written[name] is not None):
                yield from literal_faults(written[name], known[name].type, (part, name))
    elif runner != PROCESS and not is_template(runner):
        yield Finding(("taskRunner", "type"), _no_such_runner(runner), kind="unknown-type", type=runner)


def _known_map(written: Any) -> dict[str, Any] | None:
    """A map may also be written as JSON text."""
    with suppress(PropertyError):
        known: dict[str, Any] = convert(written, dict)
        return known
    return None


def _runner_type(old_name: str | None, task_runner: Mapping[str, Any] | None) -> str:
    if old_name:
        return {"PROCESS": PROCESS, "DOCKER": DOCKER}.get(old_name, old_name)
    return str((task_runner or {}).get("type", DOCKER))


def _parts_for(runner: str, parts: Mapping[str, Any]) -> dict[str, Any]:
    """The script's properties that hold a runner's options. `docker` is only for Docker."""
    return {name: part for name, part in parts.items() if part and (name != "docker" or runner == DOCKER)}


def _no_such_runner(runner: str) -> str:
    """Runners share long prefixes, so the nearest is found by the last word."""
    known = {each.rpartition(".")[2]: each for each in (PROCESS, *RUNNERS)}
    nearest = get_close_matches(runner.rpartition(".")[2].title(), known, n=1)
    way_out = f"did you mean `{known[nearest[0]]}`?" if nearest else f"use one of {', '.join(known.values())}"
    return f"the task runner {runner} is not available; {way_out}"


def _is_script_property(name: str) -> bool:
    """`pluginDefaults` for the prefix of all scripts put a script's properties in its runner too."""
    scripts = (spec for type_, spec in specs().items() if type_.startswith("io.kestra.plugin.scripts."))
    return any(
        name in (*spec.properties, *spec.ignored, *MODIFIERS, *IGNORED_MODIFIERS, "taskCache")
        for spec in scripts
    )


def _runner(context: Context, type_: str, options: Options, language: Language) -> Runner | None:
    """Returns None for a process. One may also stand in for a container, if the worker's operator lets it."""
    if type_ not in (PROCESS, *RUNNERS):
        raise TaskError(_no_such_runner(type_))
    context.fence.check_runner(type_)
    if (row := RUNNERS.get(type_)) is None:
        return None
    struct = resolve_name(row.options)
    written = {
        name: each
        for part in _parts_for(type_, {"docker": options.docker, "taskRunner": options.task_runner}).values()
        for name, each in part.items()
        if name in struct_fields(struct) or not _is_script_property(name)
    }
    settings = read_property(context, "taskRunner", written, struct, False)
    if context.services.container_engines == (ENGINE,):
        row = RUNNERS[KUBERNETES]
    try:
        image = options.container_image or language.image
        runner: Runner = resolve_name(row.runner)(context, settings, image)
        return runner
    except NoEngine as absence:
        if not language.has_shell:
            raise TaskError(f"the worker has no container engine ({absence})") from None
        absent = f"the Docker runner, which is the default, has no container engine ({absence})"
    context.fence.check_runner(PROCESS, f", and {absent}")
    if not context.services.allow_process_fallback:
        raise TaskError(
            f"{absent}; set `taskRunner.type` to {PROCESS}, or give headrace "
            "--allow-process-fallback to run such scripts on this machine, as its own user"
        )
    unmet = "".join(f"; its `{name}` does not apply" for name in settings.unmet_by_a_process())
    context.log("WARN", f"{absent}, so the script runs as a process on the worker{unmet}")
    return None


def _throwaways(
    context: Context, script: str, env: Mapping[str, str], *, is_stand_in: bool
) -> dict[str, str]:
    """Variables that keep a process from altering what a container could not, or the engine's Python."""
    from streams.tasks.confinement.process import inherited_environment
    from streams.tasks.scripts.throwaway import is_engine_program, throwaway_python

    path, python = {**inherited_environment(), **env}["PATH"], context.scratch_dir / "python"
    if is_stand_in:
        places = {"HOME": str(_scratch(context, "home")), "NPM_CONFIG_PREFIX": str(python)}
        unset = {name: place for name, place in places.items() if name not in env}
        return unset | throwaway_python(python, path, with_engines_packages=False)
    if _PIP.search(script) and is_engine_program(shutil.which("python3", path=path)):
        return throwaway_python(python, path, with_engines_packages=True)
    return {}


def _scratch(context: Context, name: Literal["output", "given", "home"]) -> Path:
    """Makes a private folder. `given` holds what a script reads but must not find in its own directory."""
    (folder := context.scratch_dir / name).mkdir(exist_ok=True)
    return folder


script_task = partial(task, ignored=IGNORED, rules=[_runner_faults], variables=_folders)


def install_commands(name: str, title: str, language: Language) -> None:
    """Installs a type that has `commands`, and no other property of its own."""

    def run(context: Context, *, commands: list[str], options: Annotated[Options, Inline]) -> dict[str, Any]:
        return run_script(context, commands, options, language)

    run.__doc__ = f"Runs commands that call {title}."
    script_task(name)(run)
