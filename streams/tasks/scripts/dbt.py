"""`io.kestra.plugin.dbt.cli.*`: scripts that know dbt's log and artifacts."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from streams.pebble import to_json
from streams.storage.key_values import MAX_VALUE_BYTES
from streams.tasks import Context, Inline, TaskError
from streams.tasks.files.local import InputFiles, local_path, open_local, store_file
from streams.tasks.scripts.run import IGNORED, PYTHON_ENV, Language, Options, run_script, script_task

_PREFIX = "io.kestra.plugin.dbt.cli."
_PROFILES_DIR = ".profile"  # where `Setup` leaves them for `Build` and its kin
_LEVELS = {"debug": "DEBUG", "warn": "WARN", "error": "ERROR"}
_OUTCOMES = {"pass", "warn", "error", "skip", "total"}
_MANIFEST, _RESULTS = "manifest.json", "run_results.json"


class Key(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    namespace: str


class _Info(msgspec.Struct):
    level: str
    msg: str


class _Data(msgspec.Struct):
    stats: dict[str, int] = {}


class _Event(msgspec.Struct):
    info: _Info
    data: _Data = msgspec.field(default_factory=_Data)


@dataclass
class Project:
    project_dir: str | None = None
    profiles: str | None = None
    log_format: Literal["JSON", "TEXT", "DEBUG", "NONE"] = "JSON"
    parse_run_results: bool = True
    load_manifest: Key | None = None
    store_manifest: Key | None = None

    def run(self, context: Context, commands: list[str], options: Options, *, warns: bool) -> dict[str, Any]:
        """With `warns`, a warning of dbt's ends the task in WARNING."""
        local_path(context, f"{self.project_dir or '.'}/dbt_project.yml")  # This refuses a path outside.
        options.input_files = {**(options.input_files or {}), **self.input_files(context)}
        language = Language(
            None,
            PYTHON_ENV | self.env(context),
            read_line=partial(_read_event, context, warns),
            keep_files=partial(self.keep_artifacts, context),
        )
        return run_script(context, commands, options, language)

    def env(self, context: Context) -> dict[str, str]:
        """dbt reads each flag from a variable too, which works wherever in a command it is called."""
        settings = {
            "DBT_PROJECT_DIR": self.project_dir and str(context.working_dir / self.project_dir),
            "DBT_PROFILES_DIR": self.profiles and str(context.working_dir),
            "DBT_LOG_FORMAT": None if self.log_format == "NONE" else self.log_format.lower(),
            "DBT_USE_COLORS": "false",
        }
        return {name: value for name, value in settings.items() if value}

    def input_files(self, context: Context) -> InputFiles:
        files: InputFiles = {"profiles.yml": self.profiles} if self.profiles else {}
        if where := self.load_manifest:
            entry = context.key_values.get(context.identity.tenant, where.namespace, where.key)
            if entry is None:
                context.log("WARN", f"there is no manifest yet under {where.key} in {where.namespace}")
            else:
                files[self._artifact(_MANIFEST)] = (
                    entry.value if entry.type == "STRING" else to_json(entry.value)
                )
        return files

    def keep_artifacts(self, context: Context, uris: dict[str, str]) -> None:
        """Stores copies of dbt's artifacts, since the next task of a WorkingDirectory may want them too."""
        for name in (_MANIFEST, _RESULTS) if self.parse_run_results else (_MANIFEST,):
            if (path := local_path(context, self._artifact(name))).is_file():
                uris[name] = context.uri(name)
                store_file(context, open_local(context, path), uris[name])
        manifest = local_path(context, self._artifact(_MANIFEST))
        if (where := self.store_manifest) and manifest.is_file():
            if manifest.stat().st_size > MAX_VALUE_BYTES:
                limit = f"{MAX_VALUE_BYTES >> 20} MiB"
                raise TaskError(f"the manifest is over the {limit} of a value; use `outputFiles` instead")
            with open_local(context, manifest) as file:
                text = file.read().decode(errors="replace")
            context.key_values.set(context.identity.tenant, where.namespace, where.key, text)

    def _artifact(self, name: str) -> str:
        return f"{self.project_dir or '.'}/target/{name}"


@script_task(
    _PREFIX + "DbtCLI",
    ignored=IGNORED | {"engine": "`containerImage`, or the worker's path, decides which dbt runs"},
)
def dbt_cli(
    context: Context,
    *,
    commands: list[str],
    project: Annotated[Project, Inline],
    options: Annotated[Options, Inline],
) -> dict[str, Any]:
    """Runs dbt commands, and keeps the manifest and the run's results."""
    return project.run(context, commands, options, warns=True)


@dataclass
class VerbOptions(Options):
    fail_fast: bool = False  # It is dbt's flag, since these types run one command.
    docker_options: dict[str, Any] | None = None  # an older name of `docker`


@dataclass
class Flags:
    dbt_path: str = "./bin/dbt"
    debug: bool = False
    warn_error: bool = False
    full_refresh: bool = False
    thread: int | None = None
    target: str | None = None
    selector: str | None = None
    select: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def command(self, verb: str, *, fail_fast: bool) -> str:
        switches = {"--debug": self.debug, "--fail-fast": fail_fast, "--warn-error": self.warn_error}
        words = [*(name for name, is_on in switches.items() if is_on), *verb.split()]
        words += ["--full-refresh"] if self.full_refresh else []
        values: dict[str, object] = {
            "threads": self.thread,
            "target": self.target,
            "selector": self.selector,
            "select": " ".join(self.select),
            "exclude": " ".join(self.exclude),
        }
        words += (f"--{name}={value}" for name, value in values.items() if value)
        return f"{self.dbt_path} {shlex.join(words)}"


def _install(name: str, verb: str) -> None:
    def run(
        context: Context,
        *,
        project_dir: str = "",
        profiles: str | None = None,
        parse_run_results: bool = True,
        flags: Annotated[Flags, Inline],
        options: Annotated[VerbOptions, Inline],
    ) -> dict[str, Any]:
        project = Project(project_dir.strip("/"), parse_run_results=parse_run_results)
        options.docker = options.docker or options.docker_options
        options.container_image = options.container_image or "ghcr.io/kestra-io/dbt"
        options.env = {"DBT_PROFILES_DIR": str(context.working_dir / _PROFILES_DIR), **(options.env or {})}
        if profiles:
            options.input_files = {**(options.input_files or {}), f"{_PROFILES_DIR}/profiles.yml": profiles}
        return project.run(context, [flags.command(verb, fail_fast=options.fail_fast)], options, warns=False)

    run.__doc__ = f"Runs `dbt {verb}`."
    script_task(_PREFIX + name)(run)


for _name in ("Build", "Compile", "Deps", "List", "Run", "Seed", "Snapshot", "Test"):
    _install(_name, _name.lower())
_install("Freshness", "source freshness")


@script_task(_PREFIX + "Setup")
def dbt_setup(
    context: Context,
    *,
    profiles: dict[str, Any] | str,
    requirements: list[str],
    python_path: str = "python",
    options: Annotated[Options, Inline],
) -> dict[str, Any]:
    """Installs dbt as `./bin/dbt`, and its profiles, for the later tasks of a WorkingDirectory."""
    text = profiles if isinstance(profiles, str) else to_json(profiles)
    options.input_files = {**(options.input_files or {}), f"{_PROFILES_DIR}/profiles.yml": text}
    commands = [
        f"{python_path} -m venv --system-site-packages .",
        shlex.join(["./bin/pip", "install", "--quiet", *requirements]),
    ]
    return run_script(context, commands, options, Language("python", PYTHON_ENV))


def _read_event(context: Context, warns: bool, level: str, line: str) -> tuple[str, str]:
    try:
        event = msgspec.json.decode(line, type=_Event)
    except (msgspec.DecodeError, RecursionError):
        return level, line
    for name in _OUTCOMES & event.data.stats.keys():
        context.metric(f"log.stats.{name}", event.data.stats[name])
    if warns and event.info.level == "warn":
        context.warn()
    return _LEVELS.get(event.info.level, "INFO"), event.info.msg
