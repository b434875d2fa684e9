"""Works out what deploying some files would change on a server, and makes those changes.

The server validates, since only it knows its plugins and its `pluginDefaults`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path
from typing import Any

import click

from streams.cli.errors import BadUse
from streams.cli.remote.server import Forbidden, NotFound, Refusal, Server
from streams.flow.limits import MAX_SOURCE_SIZE, Budget
from streams.flow.loading.document import read_documents
from streams.flow.triggers.rings import RING
from streams.terminal import harmless
from streams.user_files.flows import flow_files, read_source

_DOCUMENT_MARKER = re.compile(r"\A\s*---[ \t]*\r?\n")
_ByName = dict[tuple[str, str], str]


@dataclass(frozen=True)
class Change:
    name: tuple[str, str]
    old: str | None
    new: str | None
    revision: int | None = None  # the revision of `old`
    new_dialect: str | None = None  # set if the server would now read the flow in another dialect

    @property
    def action(self) -> str:
        if self.old == self.new and not self.new_dialect:
            return "unchanged"
        return "create" if self.old is None else "delete" if self.new is None else "update"

    def difference(self) -> Iterator[str]:
        old, new = ((text or "").splitlines() for text in (self.old, self.new))
        if self.new_dialect:
            yield f"It becomes a flow of the dialect {self.new_dialect}."
        yield from unified_diff(old, new, "deployed", "local", lineterm="")


def changes_for(server: Server, paths: Iterable[Path], *, prune: bool) -> list[Change]:
    """Deletions come last, so that a failure half way leaves nothing missing."""
    sources, dialects = _valid_sources(server, paths)
    changes = [_change(server, name, source, dialects[name]) for name, source in sources.items()]
    for namespace in sorted({name[0] for name in sources}) if prune else ():
        deployed = ((namespace, each["id"]) for each in server.get(f"/flows/{namespace}"))
        changes += (_change(server, name, None, None) for name in sorted(deployed) if name not in sources)
    return changes


def carry_out(server: Server, changes: Sequence[Change]) -> Iterator[Change]:
    """Yields each change once it is made. The server refuses one if somebody else has changed that flow."""
    for change in changes:
        path, seen = f"/flows/{'/'.join(change.name)}", {"If-Match": f'"{change.revision}"'}
        if change.new is None:
            server.call("DELETE", path, headers=seen)
        elif change.old is None:
            server.send_yaml("POST", "/flows", change.new.encode())
        elif change.action == "update":
            server.send_yaml("PUT", path, change.new.encode(), seen)
        yield change


def _print_warnings(file: Path, verdicts: list[Any]) -> None:
    for warning in (warning for each in verdicts for warning in each.get("warnings") or ()):
        # One file alone cannot tell: a subflow is most likely in the next, which may also undo a ring.
        if not warning.endswith("which is not deployed") and RING not in warning:
            place = "" if warning[:1].isdecimal() else "1:1: warning: "
            click.echo(harmless(f"{file}:{place}{warning}"), err=True)


def _valid_sources(server: Server, paths: Iterable[Path]) -> tuple[_ByName, _ByName]:
    """Returns the source and the dialect of each flow."""
    sources: _ByName = {}
    dialects: _ByName = {}
    origins: dict[tuple[str, str], Path] = {}
    errors: list[str] = []
    if not (files := flow_files(paths)):
        raise BadUse(f"there is no .yaml or .yml file in {', '.join(map(str, paths))}")
    for file in files:
        content = read_source(file)
        try:
            verdicts = server.send_yaml("POST", "/flows/validate", content)
        except Refusal as error:
            errors.append(f"{file}:1:1: error: {error.message}")
            continue
        _print_warnings(file, verdicts)
        if faults := [line for each in verdicts for line in each.get("constraints", "").splitlines()]:
            errors += (f"{file}:{fault}" for fault in faults)
            continue
        for verdict, document in zip(verdicts, read_documents(content, Budget()), strict=True):
            name = verdict["namespace"], verdict["flow"]
            if origins.setdefault(name, file) != file:
                errors.append(f"{file}:1:1: error: the flow `{'.'.join(name)}` is also in {origins[name]}")
            sources[name] = _DOCUMENT_MARKER.sub("", document.source)
            dialects[name] = verdict.get("dialect", "")
    if errors:
        raise BadUse(harmless("\n".join(["nothing has been deployed", *errors])))
    for body in _joined(sources.values()):
        for verdict in server.send_yaml("POST", "/flows/validate", body):
            for warning in (each for each in verdict.get("warnings") or () if RING in each):
                file = origins[verdict["namespace"], verdict["flow"]]
                click.echo(harmless(f"{file}:1:1: warning: {warning}"), err=True)
    return sources, dialects


def _joined(sources: Iterable[str]) -> Iterator[bytes]:
    """Joins the sources into as few request bodies as the server's size limit allows."""
    body = bytearray()
    for source in sources:
        document = f"---\n{source}\n".encode()
        if body and len(body) + len(document) > MAX_SOURCE_SIZE:
            yield bytes(body)
            body.clear()
        body += document
    yield bytes(body)


def _change(server: Server, name: tuple[str, str], new: str | None, dialect: str | None) -> Change:
    try:
        deployed = server.get(f"/flows/{'/'.join(name)}", source=True)
    except NotFound:
        return Change(name, None, new)
    except Forbidden:  # The server names the role that this reading needs, which would not be enough.
        raise BadUse(
            f"nothing has been deployed. It needs the role author on the namespace {name[0]}"
        ) from None
    old, is_same = _DOCUMENT_MARKER.sub("", deployed["source"]), dialect == deployed.get("dialect")
    return Change(name, old, new, deployed["revision"], None if is_same else dialect)
