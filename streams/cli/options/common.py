"""How an option is declared, and the options that commands of every kind share."""

import inspect
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from streams.engine.times import iso_date, to_millis
from streams.flow.model import DAYS_MAX, PRIORITY_MAX
from streams.flow.properties import parse_duration
from streams.pebble import DIALECTS
from streams.server.settings.variables import parse_pair, split_pairs, variable_of
from streams.tasks.java.folder import use_plugin_folder
from streams.user_files.config import DATA_DIR_DEFAULT, Config, read_config

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

CONFIG_FILE = "headrace.config_file"  # Click's `meta` has the path of --config under this key.
_DIALECT = "headrace.dialect"
_UNITS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
PORT = click.IntRange(1, 65535)
COUNT = click.IntRange(min=1)


def option(*names: str, **attributes: Any) -> Decorator:
    """Declares a click option that is also a variable, under the same name for every command."""
    long_name = next(name for name in names if name.startswith("--")).partition("/")[0]
    return click.option(*names, **{"envvar": variable_of(long_name), "show_default": True, **attributes})


def days_option(name: str, explanation: str) -> Decorator:
    return option(name, type=click.IntRange(1, DAYS_MAX), metavar="N", help=explanation)


def is_typed(parameter: str) -> bool:
    """Whether the parameter is on the command line, and does not come from a variable or a default."""
    return click.get_current_context().get_parameter_source(parameter) is ParameterSource.COMMANDLINE


def bundle(
    name: str, make: Callable[..., Any], *options: Decorator, then: Callable[[Any], Any] = lambda made: made
) -> Decorator:
    """Adds several options to a command, which receives them as the one parameter `name`.

    Its value is `then(make(...))`, where `make` is given the options that its own parameters name.
    """

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def call(**given: Any) -> Any:
            own = {each: given.pop(each) for each in inspect.signature(make).parameters if each in given}
            return command(**given, **{name: then(make(**own))})

        decorated: Callable[..., Any] = call
        for each in reversed(options):
            decorated = each(decorated)
        return decorated

    return decorate


@contextmanager
def as_bad_parameter(hint: str | None = None) -> Iterator[None]:
    """Reports a ValueError as click reports an option's bad value."""
    try:
        yield
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=hint) from None


class Parsed(click.ParamType):
    """The type of an option whose text a function parses. The function raises ValueError on bad text."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with as_bad_parameter():
            return self._parse(value)


class _Pair(Parsed):
    def split_envvar_value(self, rv: str) -> Sequence[str]:
        with as_bad_parameter():
            return split_pairs(rv)


def _parse_time(value: str) -> int:
    """Returns milliseconds since 1970. A date without a zone is local."""
    text, now = value.strip(), time.time_ns() // 1_000_000
    with suppress(ValueError, OverflowError):
        if age := re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", text):
            return max(0, now - int(age[1]) * _UNITS[age[2]])
        if text[:1] in ("P", "p"):
            return max(0, now - to_millis(parse_duration(text)))
        return max(0, to_millis(datetime.fromisoformat(text).astimezone()))
    raise ValueError(f"{value!r} is neither an age (7d, 90m, PT1H) nor a date (2030-01-14T12:00Z)")


TIME = Parsed("time", _parse_time)
DATE = Parsed("time", lambda text: iso_date(_parse_time(text)))  # as the API takes it
PAIR = _Pair("key=value", parse_pair)
DURATION = Parsed("duration", lambda text: to_millis(parse_duration(text)))  # ISO 8601, as milliseconds


def _read_config(context: click.Context, _parameter: click.Parameter, file: Path | None) -> Config:
    context.meta[CONFIG_FILE] = file
    with as_bad_parameter():
        config = read_config(file)
    if dialect := context.meta.get(_DIALECT):
        config.dialects[""] = dialect
    return config


def _note_dialect(context: click.Context, _parameter: click.Parameter, dialect: str | None) -> None:
    context.meta[_DIALECT] = dialect


def _install_plugins(context: click.Context, _parameter: click.Parameter, modules: Sequence[str]) -> None:
    if modules and not context.resilient_parsing:
        from streams.tasks import load_plugins

        sys.path.append(str(Path.cwd()))
        with as_bad_parameter():
            load_plugins(modules)


def config_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `--config` and `--dialect`, which the command receives together as `config`."""
    config = option(
        "--config",
        type=FILE,
        callback=_read_config,
        help="YAML with pluginDefaults, dialects, globals, url and environment.",
    )
    dialect = option(
        "--dialect",
        type=click.Choice(DIALECTS),
        show_default=DIALECTS[0],
        is_eager=True,
        expose_value=False,
        callback=_note_dialect,
        help="The version of Kestra's language, for a flow whose words and namespace do not tell.",
    )
    return config(dialect(command))


plugin_dir_option = option(
    "--plugin-dir",
    type=NEW_FOLDER,
    expose_value=False,
    callback=lambda _context, _parameter, folder: use_plugin_folder(folder) if folder else None,
    help="The folder of Java plugins, in place of share/headrace in Python's environment.",
)
_modules_option = option(
    "--plugins",
    metavar="MODULE",
    multiple=True,
    expose_value=False,
    callback=_install_plugins,
    help="A module of task types, installed or in this folder. Repeatable.",
)


def plugins_option(command: Callable[..., Any]) -> Callable[..., Any]:
    return _modules_option(plugin_dir_option(command))


data_dir_option = option(
    "--data-dir", type=NEW_FOLDER, default=DATA_DIR_DEFAULT, help="Where this process keeps its state."
)
paths_argument = click.argument(
    "paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
json_option = option("--json", "as_json", is_flag=True, help="Print only JSON, in the API's form.")
priority_option = option(
    "--priority",
    type=click.IntRange(-PRIORITY_MAX, PRIORITY_MAX),
    help="In place of the flow's own. A higher one goes first in queues.",
)
inputs_option = option(
    "-i", "--input", "inputs", type=PAIR, multiple=True, help="An input; a FILE takes a path. Repeatable."
)
