"""`headrace validate`: checks flow files without running them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import config_option, option, paths_argument, plugins_option
from streams.cli.printing import print_json
from streams.flow.artifacts import artifact_of
from streams.tasks.java.folder import plugin_folder
from streams.terminal import counted
from streams.user_files.config import Config
from streams.user_files.flows import Findings, check_paths


@click.command()
@paths_argument
@option("--own-words", is_flag=True, help="Name the flows that use more than Kestra's language, and how.")
@option("--summary", is_flag=True, help="Rank the missing types and plugins, and Headrace's own words.")
@option("--json", "as_json", is_flag=True, help="Print only JSON, which has all of that.")
@option("--strict", is_flag=True, help="Fail on a warning too.")
@option(
    "--format",
    "style",
    type=click.Choice(["text", "github"]),
    default="text",
    help="With github, GitHub Actions shows each problem on its line.",
)
@config_option
@plugins_option
def validate(
    paths: tuple[Path, ...],
    own_words: bool,
    summary: bool,
    as_json: bool,
    strict: bool,
    style: str,
    config: Config,
) -> None:
    """Check flows. Folders are searched for .yaml and .yml files, other than .test.yaml."""
    if as_json and style != "text":
        raise BadUse("Give --json or --format, not both.")
    findings = check_paths(paths, config)
    findings.problems += findings.doubts
    if not findings.valid and not findings.problems:
        raise BadUse(f"there is no .yaml or .yml file in {', '.join(map(str, paths))}")
    if as_json:
        print_json(_as_json(findings))
    else:
        problems = _annotations(findings) if style == "github" else findings.lines("error", "warning")
        click.echo("\n".join([*problems, *_lines(findings, own_words=own_words, summary=summary)]))
    if findings.lines("error") or (strict and findings.lines("warning")):
        raise SystemExit(BadUse.exit_code)


def _annotations(findings: Findings) -> Iterator[str]:
    """Yields GitHub's workflow commands. Escaping keeps a flow's own text from beginning another."""
    for file, problem in findings.problems:
        place = f"file={_escaped(str(file), ':,')},line={problem.line},col={problem.column}"
        yield f"::{problem.severity} {place}::{_escaped(problem.text)}"


def _escaped(text: str, more: str = "") -> str:
    return text.translate({ord(each): f"%{ord(each):02X}" for each in f"%\r\n{more}"})


def _lines(findings: Findings, *, own_words: bool, summary: bool) -> Iterator[str]:
    for each in _beyond_kestra(findings) if own_words else ():
        yield f"{each['file']}: {each['namespace']}.{each['id']} uses {', '.join(each['words'])}"
    if summary:
        words, types = _own_words(findings), _missing_types(findings)
        yield "Words that Kestra lacks, by the flows that use them:" if words else "Every word is Kestra's."
        yield from (f"{count:6}  {word}" for word, count in words.items())
        yield "Missing types, by the flows that they block:" if types else "No type is missing."
        yield from (f"{count:6}  {name}" for name, count in types.items())
        yield from _plugin_lines(_need_only_plugins(findings))
    errors, warnings = len(findings.lines("error")), len(findings.lines("warning"))
    yield ", ".join(map(counted, (findings.valid, errors, warnings), ("valid flow", "error", "warning")))


def _as_json(findings: Findings) -> dict[str, Any]:
    return {
        "valid": findings.valid,
        "errors": findings.lines("error"),
        "warnings": findings.lines("warning"),
        "missingTypes": _missing_types(findings),
        "needOnlyPlugins": _need_only_plugins(findings),
        "ownWords": _own_words(findings),
        "beyondKestra": _beyond_kestra(findings),
    }


def _beyond_kestra(findings: Findings) -> list[dict[str, Any]]:
    return [
        {
            "file": str(findings.origins[key]),
            "namespace": flow.namespace,
            "id": flow.id,
            "words": flow.own_words,
        }
        for key, flow in findings.flows.items()
        if flow.own_words
    ]


def _own_words(findings: Findings) -> dict[str, int]:
    return _ranked(word for flow in findings.flows.values() for word in flow.own_words)


def _missing_types(findings: Findings) -> dict[str, int]:
    blocked = {(problem.type, file, problem.document) for file, problem in findings.problems if problem.type}
    return _ranked(name for name, _, _ in blocked)


def _need_only_plugins(findings: Findings) -> list[dict[str, Any]]:
    """The flows whose only errors are missing types that Kestra's published plugins should have."""
    installed = {each.name for each in plugin_folder().installed()}
    needs: dict[tuple[Path, int], set[str | None]] = defaultdict(set)
    for file, problem in findings.problems:
        if problem.severity == "error":
            artifact = artifact_of(problem.type or "")
            is_new = artifact and artifact.partition(":")[2] not in installed
            needs[file, problem.document].add(artifact if is_new else None)
    return [
        {"file": str(file), "document": document, "plugins": sorted(map(str, artifacts))}
        for (file, document), artifacts in needs.items()
        if None not in artifacts
    ]


def _plugin_lines(flows: list[dict[str, Any]]) -> Iterator[str]:
    if flows:
        yield f"Flows that need only Java plugins to be installed: {len(flows)}"
        yield from (f"        {each['file']}: {' '.join(each['plugins'])}" for each in flows)
        yield "Those plugins, for `headrace plugins install`, by the flows that need them:"
        ranked = _ranked(artifact for each in flows for artifact in each["plugins"])
        yield from (f"{count:6}  {artifact}" for artifact, count in ranked.items())


def _ranked(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(sorted(names)).most_common())
