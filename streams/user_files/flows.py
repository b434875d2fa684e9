"""Finds flow files, and loads them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from streams.flow.limits import MAX_SOURCE_SIZE
from streams.flow.loading.loader import load
from streams.flow.model import Flow
from streams.flow.problems import Problem, Severity
from streams.flow.properties import PropertyError
from streams.flow.triggers.rings import Rings
from streams.tasks import specs
from streams.terminal import counted, harmless
from streams.user_files import BadFile
from streams.user_files.config import Config


@dataclass
class Findings:
    flows: dict[tuple[str, str], Flow] = field(default_factory=dict)
    problems: list[tuple[Path, Problem]] = field(default_factory=list)
    doubts: list[tuple[Path, Problem]] = field(default_factory=list)  # Only `validate` shows these.
    origins: dict[tuple[str, str], Path] = field(default_factory=dict)
    valid: int = 0

    def lines(self, *severities: str) -> list[str]:
        return [f"{file}:{problem}" for file, problem in self.problems if problem.severity in severities]


def load_paths(paths: Iterable[Path | str], config: Config, *, first_wins: bool = False) -> list[Flow]:
    """Returns the flows in these files and folders. Prints their warnings, and raises if any has an error.

    Of two flows with one name the last counts, unless `first_wins`.
    """
    named = list(map(Path, paths))
    if test := next(filter(is_test_file, named), None):
        raise BadFile(f"{test} holds tests, not flows; run it with `headrace test`")
    findings = check_paths(named, config, first_wins=first_wins)
    for line in findings.lines("warning"):
        print(harmless(line), file=sys.stderr)
    if errors := findings.lines("error"):
        raise BadFile("\n".join([f"found {counted(len(errors), 'error')}", *errors]))
    return list(findings.flows.values())


def check_paths(paths: Iterable[Path], config: Config, *, first_wins: bool = False) -> Findings:
    findings, installed = Findings(), specs()
    origins = findings.origins
    for file in flow_files(paths):
        try:
            loaded = load(
                read_source(file), specs=installed, defaults=config.plugin_defaults, dialect=config.dialects
            )
        except OSError as error:
            findings.problems.append((file, _about_file("error", f"cannot be read: {error.strerror}")))
            continue
        except PropertyError as error:
            raise BadFile(f"the configuration's pluginDefaults are wrong: {error}") from None
        findings.problems += ((file, problem) for problem in loaded.problems)
        findings.doubts += ((file, problem) for problem in loaded.doubts)
        findings.valid += len(loaded.flows)
        for flow in loaded.flows:
            key = (flow.namespace, flow.id)
            if key in origins:
                verb = "gives way to" if first_wins else "replaces"
                message = f"the flow `{'.'.join(key)}` {verb} the one in {origins[key]}"
                findings.problems.append((file, _about_file("warning", message)))
            if key not in origins or not first_wins:
                origins[key], findings.flows[key] = file, flow
    rings = Rings(findings.flows.get, findings.flows.values())
    for key, flow in findings.flows.items():
        if warning := rings.warning(flow):
            findings.problems.append((origins[key], _about_file("warning", warning)))
    return findings


def _about_file(severity: Severity, message: str) -> Problem:
    return Problem(severity=severity, kind="file", line=1, column=1, message=message)


def flow_files(paths: Iterable[Path]) -> list[Path]:
    """A test file is left out even if it is named, since a shell's `*.yaml` would name it."""
    return yaml_files(paths, lambda file: not is_test_file(file))


def is_test_file(file: Path) -> bool:
    return file.name.lower().endswith((".test.yaml", ".test.yml"))


def yaml_files(paths: Iterable[Path], is_wanted: Callable[[Path], bool]) -> list[Path]:
    """Returns the wanted ones among these files and those in these folders, each once."""
    files: dict[Path, Path] = {}
    for path in paths:
        for file in filter(is_wanted, _yaml_files_in(path) if path.is_dir() else [path]):
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _yaml_files_in(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are left out: they hold other tools' YAML, or a ConfigMap's second copy."""
    for file in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if file.suffix.lower() in (".yaml", ".yml") and not is_hidden and not file.is_dir():
            yield file


def read_source(file: Path) -> bytes:
    """Stops one byte past the limit, which is enough for the parser to refuse the file."""
    with file.open("rb") as stream:
        return stream.read(MAX_SOURCE_SIZE + 1)
