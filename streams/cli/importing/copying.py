"""Brings one namespace at a time.

The server keeps a ledger of the versions that it has been given. So another run brings only what has changed
in Kestra, deletes only what an import brought, and leaves alone what was changed here. It also has the
version that each thing got here, which shows what has been changed on both sides.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, BinaryIO

from streams import exact_json
from streams.cli.importing.sources import Json, Kestra, Source, Versions, files_in, files_of
from streams.cli.importing.threads import one_ahead, side_by_side
from streams.cli.remote.server import NotFound, Refusal, Server

BATCH = 250
BATCH_BYTES = 4 * 2**20
SAVE_SECONDS = 10  # A run that is killed loses this much of its work.

CAUGHT_UP = "caughtUp"  # This is in the ledger once a cut-over has only the holds left to release.

Refusals = dict[str, str]


@dataclass
class Copy:
    source: Source
    server: Server
    namespace: str
    left_out: Collection[str]  # the flows, as NAMESPACE.FLOW, that the user deploys by hand
    advance: Callable[[str, int], None]
    is_last: bool  # A cut-over follows.
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._calling = Lock()  # Threads must not use one client at the same time.
        self._route = f"/imports/{self.namespace}"
        self.ledger: defaultdict[str, Versions] = defaultdict(dict, self.server.get(self._route))
        self.was_caught_up = self.ledger.pop(CAUGHT_UP, None) is not None

    def flows(self, versions: Versions) -> None:
        for name in filter(self._is_left_out, list(self.ledger["flow"])):
            del self.ledger["flow"][name]
        self._mirror(
            "flow",
            {name: version for name, version in versions.items() if not self._is_left_out(name)},
            lambda: {it["id"]: str(it["revision"]) for it in self._call("GET", f"/flows/{self.namespace}")},
            partial(flow_of, self.source, self.namespace),
            lambda name: self._call("DELETE", f"/flows/{self.namespace}/{name}"),
        )

    def keys(self) -> None:
        route = f"/namespaces/{self.namespace}/kv"
        self._mirror(
            "key",
            self.source.keys(self.namespace),
            lambda: {each["key"]: each["updateDate"] for each in self._call("GET", route)},
            lambda name: self.source.key(self.namespace, name) | {"name": name},
            lambda name: self._call("DELETE", f"{route}/{name}"),
        )

    def files(self) -> None:
        route = f"/namespaces/{self.namespace}/files"
        self._mirror(
            "file",
            self.source.files(self.namespace),
            partial(
                files_in, lambda route, /, **query: self._call("GET", route, params=query), self.namespace
            ),
            partial(self._copy_file, partial(self.source.read_file, self.namespace), route),
            lambda path: self._call("DELETE", route, params={"path": path}),
        )

    def triggers(self, states: dict[str, Json]) -> None:
        """A switch is brought if it has changed in Kestra or, at a cut-over, only if it is new."""
        known, changes = self.ledger["trigger"], []
        here = {each["id"] for each in self._call("GET", f"/flows/{self.namespace}")}
        for name, state in states.items():
            flow_id, _, trigger_id = name.partition("/")
            is_news = name not in known if self.is_last else known.get(name) != _switch(state)
            if flow_id in here:
                change = {"flowId": flow_id, "triggerId": trigger_id, "nextDate": state["nextDate"]}
                changes.append(change | {"disabled": state["disabled"] if is_news else None})
        refusals = Refusals()
        for batch in batches(changes):
            refusals |= self._post("triggers?cutOver=true" if self.is_last else "triggers", batch)
        # A flow that is deployed by hand may well lack a trigger that it has in Kestra.
        self._note("trigger", {name: why for name, why in refusals.items() if not self._is_left_out(name)})
        sent = {f"{each['flowId']}/{each['triggerId']}" for each in changes}
        taken = sent - refusals.keys()
        # A cut-over would take a trigger that the ledger has dropped for new, and so switch it off.
        kept = {name: known[name] for name in known.keys() & (sent if self.is_last else refusals)}
        self.ledger["trigger"] = {name: _switch(states[name]) for name in taken} | kept
        self.counts["trigger"] += len(taken)
        self._save()

    def history(self, kestra: Kestra, since: int) -> Iterator[None]:
        """Yields after each page."""

        def missing(page: list[Json]) -> dict[str, Json]:
            self.advance("executions", len(page))
            by_id = {each["id"]: each for each in page}
            return {name: by_id[name] for name in self._post("executions/missing", list(by_id))}

        def copy_file(execution_id: str, uri: str) -> None:
            with suppress(NotFound):  # Kestra has purged it.
                read = partial(kestra.read_execution_file, execution_id)
                self._copy_file(read, f"{self._route}/executions/files", uri)

        def fetch(page: dict[str, Json]) -> tuple[list[Json], Refusals]:
            """The files go first, so that an execution that history has does not lack them."""
            found, refusals = _each(lambda name: kestra.whole(page[name]), page)
            owners = {uri: owner for each in found for uri, owner in files_of(each).items()}
            self._note("file", _each(lambda uri: copy_file(owners[uri], uri), owners)[1])
            return kestra.with_logs(found), refusals

        for found, unread in one_ahead(fetch, map(missing, kestra.ended(self.namespace, since))):
            refusals = self._send("executions", found)
            self._note("execution", unread | refusals)
            self.counts["execution"] += len(found) - len(refusals)
            yield

    def note_caught_up(self) -> None:
        self.ledger[CAUGHT_UP] = {}
        self._save()

    def _mirror(
        self,
        kind: str,
        theirs: Versions | None,
        list_here: Callable[[], Versions],
        fetch: Callable[[str], Json | None],
        delete: Callable[[str], None],
    ) -> None:
        """`fetch` returns what is to be sent in a batch, if anything is."""
        if theirs is None:
            return
        ours, as_brought = self.ledger[kind], self.ledger[f"{kind} here"]
        changed = sorted(name for name, version in theirs.items() if ours.get(name) != version)
        gone = [name for name in ours if name not in theirs]
        here = list_here() if ours and (changed or gone or self.is_last) else {}
        if self.is_last:
            deleted = [name for name in ours if name not in here and ours[name] == theirs.get(name)]
            self._remark(kind, deleted, "it was deleted here, and stays so, though Kestra has it")
        if not (changed or gone):
            return
        edited = {name for name in ours if name in here and as_brought.get(name, here[name]) != here[name]}
        if kind == "flow":
            why = "It has been changed here, and deleted in Kestra"
            self._note(kind, {name: why for name in gone if name in edited})
            gone = [name for name in gone if name not in edited]
        # What a run that was cut short has brought only seems to have been edited.
        edited = {name for name in edited if ours[name]}
        # If this run is cut short, the next knows what it may have brought.
        ours |= dict.fromkeys(changed, "")
        self._save()
        for name in gone:
            with suppress(NotFound):
                delete(name)
            del ours[name]
            as_brought.pop(name, None)
            self.counts["deletion"] += 1
        self._remark(kind, edited.intersection(gone), "it was changed here, but is deleted, as in Kestra")
        groups = [changed[start : start + BATCH] for start in range(0, len(changed), BATCH)]
        for names, (found, refusals) in zip(groups, one_ahead(partial(_each, fetch), groups), strict=True):
            refusals.update(self._send(f"{kind}s", found))
            self._note(kind, refusals)
            taken = [name for name in names if name not in refusals]
            self._remark(kind, edited.intersection(taken), "it was changed on both sides, and Kestra's wins")
            for name in taken:
                ours[name] = theirs[name]
                as_brought.pop(name, None)
            self.counts[kind] += len(taken)
            self.advance(f"{kind}s", len(names))
            if time.monotonic() > self._saved_at + SAVE_SECONDS:
                self._save()
        as_brought |= {
            name: it for name, it in list_here().items() if ours.get(name) and name not in as_brought
        }
        self._save()

    def _copy_file(self, read: Callable[[str, BinaryIO], None], route: str, path: str) -> None:
        with TemporaryFile() as content:
            read(path, content)
            content.seek(0)
            upload = {"fileContent": ("file", content)}  # Under its own name, a ZIP would be unpacked.
            self._call("POST", route, params={"path": path}, files=upload)

    def _send(self, kind: str, items: list[Json]) -> Refusals:
        refusals = Refusals()
        for batch in batches(items):
            try:
                refusals |= self._post(kind, batch)
            except Refusal as error:
                for each in batch:  # Sent one by one, only those at fault are refused.
                    name = each.get("name") or each["id"]
                    refusals |= self._send(kind, [each]) if len(batch) > 1 else {name: error.message}
        return refusals

    def _post(self, kind: str, body: Any) -> Any:
        with self._calling:
            return post(self.server, f"{self._route}/{kind}", body)

    def _call(self, method: str, route: str, **request: Any) -> Any:
        with self._calling:
            return self.server.call(method, route, **request)

    def _is_left_out(self, name: str) -> bool:
        return f"{self.namespace}.{name.partition('/')[0]}" in self.left_out

    def _note(self, kind: str, refusals: Refusals) -> None:
        self.problems += [f"{self.namespace}: the {kind} {name}: {why}" for name, why in refusals.items()]

    def _remark(self, kind: str, names: Iterable[str], remark: str) -> None:
        self.remarks += [f"{self.namespace}: the {kind} {name}: {remark}" for name in sorted(names)]

    def _save(self) -> None:
        self._call("PUT", self._route, json=self.ledger)
        self._saved_at = time.monotonic()


def flow_of(source: Source, namespace: str, flow_id: str) -> Json | None:
    """Returns None for a flow that is only a draft."""
    revisions = source.revisions(namespace, flow_id)
    return {"name": flow_id, "dialect": source.dialect, "revisions": revisions} if revisions else None


def post(server: Server, route: str, body: Any) -> Any:
    """Keeps every digit of a number, which httpx's own encoder would not."""
    return server.call(
        "POST", route, content=exact_json.encode(body), headers={"Content-Type": "application/json"}
    )


def batches(items: Iterable[Json]) -> Iterator[list[Json]]:
    batch, total = list[Json](), 0
    for item in items:
        size = len(exact_json.encode(item))
        if batch and (len(batch) == BATCH or total + size > BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def _each(fetch: Callable[[str], Json | None], names: Iterable[str]) -> tuple[list[Json], Refusals]:
    """One that a server refuses does not stop the others."""
    refusals = Refusals()

    def tried(name: str) -> Json | None:
        try:
            return fetch(name)
        except Refusal as error:
            refusals[name] = error.message
            return None

    return list(filter(None, side_by_side(tried, names))), refusals


def _switch(state: Json) -> str:
    return "off" if state["disabled"] else "on"
