"""Brings one namespace at a time.

The server keeps a ledger of the versions that it has been given. So another run brings only what has changed
in Kestra, deletes only what an import brought, and leaves alone what was changed here.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryFile
from threading import Lock
from typing import Any

from streams import exact_json
from streams.cli.importing.sources import Json, Kestra, Source, Versions, side_by_side
from streams.cli.remote.server import NotFound, Refusal, Server

BATCH = 250
BATCH_BYTES = 4 * 2**20

Refusals = dict[str, str]


@dataclass
class Copy:
    source: Source
    server: Server
    namespace: str
    left_out: Collection[str]  # the flows, as NAMESPACE.FLOW, that the user deploys by hand
    advance: Callable[[str, int], None]
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._uploading = Lock()  # Threads must not use one client at the same time.
        self.ledger: defaultdict[str, Versions] = defaultdict(dict, self.server.get(self._route))

    def flows(self, versions: Versions) -> None:
        for name in filter(self._is_left_out, list(self.ledger["flow"])):
            del self.ledger["flow"][name]
        versions = {name: version for name, version in versions.items() if not self._is_left_out(name)}
        self._mirror("flow", versions, self._fetch_flows, f"/flows/{self.namespace}/{{}}")

    def keys(self) -> None:
        self._mirror(
            "key", self.source.keys(self.namespace), self._fetch_keys, f"/namespaces/{self.namespace}/kv/{{}}"
        )

    def files(self) -> None:
        def bring(paths: list[str]) -> Refusals:
            return self._each(self._copy_file, paths)[1]

        self._mirror("file", self.source.files(self.namespace), bring, f"/namespaces/{self.namespace}/files")

    def triggers(self, states: dict[str, Json], *, keeps_switches: bool) -> None:
        """A switch is brought if it has changed in Kestra or, with `keeps_switches`, only if it is new."""
        known, changes = self.ledger["trigger"], []
        here = {each["id"] for each in self.server.get(f"/flows/{self.namespace}")}
        for name, state in states.items():
            flow_id, _, trigger_id = name.partition("/")
            is_news = name not in known if keeps_switches else known.get(name) != _switch(state)
            if flow_id in here:
                change = {"flowId": flow_id, "triggerId": trigger_id, "nextDate": state["nextDate"]}
                changes.append(change | {"disabled": state["disabled"] if is_news else None})
        refusals = self._send("triggers", changes)
        # A flow that is deployed by hand may well lack a trigger that it has in Kestra.
        self._note("trigger", {name: why for name, why in refusals.items() if not self._is_left_out(name)})
        taken = {f"{each['flowId']}/{each['triggerId']}" for each in changes} - refusals.keys()
        before = known if keeps_switches else {}
        self.ledger["trigger"] = {name: before.get(name) or _switch(states[name]) for name in taken}
        self.counts["trigger"] += len(taken)
        self._save()

    def history(self, kestra: Kestra, since: int) -> None:
        for page in kestra.ended(self.namespace, since):
            by_id = {each["id"]: each for each in page}
            missing = self.server.call("POST", f"{self._route}/executions/missing", json=list(by_id))
            found, refusals = self._each(partial(_with_logs, kestra, by_id), missing)
            refusals |= self._send("executions", found)
            self._note("execution", refusals)
            self.counts["execution"] += len(missing) - len(refusals)
            self.advance("executions", len(page))

    @property
    def _route(self) -> str:
        return f"/imports/{self.namespace}"

    def _mirror(
        self, kind: str, theirs: Versions | None, bring: Callable[[list[str]], Refusals], route: str
    ) -> None:
        """`route` deletes one of this kind."""
        if theirs is None:
            return
        ours = self.ledger[kind]
        changed = sorted(name for name, version in theirs.items() if ours.get(name) != version)
        gone = [name for name in ours if name not in theirs]
        if not (changed or gone):
            return
        ours |= dict.fromkeys(
            changed, ""
        )  # If this run is cut short, the next knows what it may have brought.
        self._save()
        try:
            for name in gone:
                with suppress(NotFound):
                    self.server.call(
                        "DELETE", route.format(name), params={"path": name} if kind == "file" else {}
                    )
                del ours[name]
                self.counts["deletion"] += 1
            for start in range(0, len(changed), BATCH):
                self._note(kind, refusals := bring(names := changed[start : start + BATCH]))
                ours |= {name: theirs[name] for name in names if name not in refusals}
                self.counts[kind] += len(names) - len(refusals)
                self.advance(f"{kind}s", len(names))
        finally:
            self._save()

    def _fetch_flows(self, names: list[str]) -> Refusals:
        found, refusals = self._each(partial(flow_of, self.source, self.namespace), names)
        return refusals | self._send("flows", [each for each in found if each["revisions"]])

    def _fetch_keys(self, names: list[str]) -> Refusals:
        found, refusals = self._each(
            lambda name: self.source.key(self.namespace, name) | {"name": name}, names
        )
        return refusals | self._send("keys", found)

    def _copy_file(self, path: str) -> None:
        with TemporaryFile() as content:
            self.source.read_file(self.namespace, path, content)
            content.seek(0)
            upload = {"fileContent": ("file", content)}  # Under its own name, a ZIP would be unpacked.
            with self._uploading:
                route = f"/namespaces/{self.namespace}/files"
                self.server.call("POST", route, params={"path": path}, files=upload)

    def _each(self, fetch: Callable[[str], Any], names: list[str]) -> tuple[list[Any], Refusals]:
        """One that a server refuses does not stop the others."""
        refusals = Refusals()

        def tried(name: str) -> Any:
            try:
                return fetch(name)
            except Refusal as error:
                refusals[name] = error.message
                return None

        return list(filter(None, side_by_side(tried, names))), refusals

    def _send(self, kind: str, items: list[Json]) -> Refusals:
        refusals = Refusals()
        for batch in batches(items):
            try:
                refusals |= post(self.server, f"{self._route}/{kind}", batch) or {}
            except Refusal as error:
                if kind == "triggers":
                    raise
                for each in batch:  # Sent one by one, only those at fault are refused.
                    name = each.get("name") or each["id"]
                    refusals |= self._send(kind, [each]) if len(batch) > 1 else {name: error.message}
        return refusals

    def _is_left_out(self, name: str) -> bool:
        return f"{self.namespace}.{name.partition('/')[0]}" in self.left_out

    def _note(self, kind: str, refusals: Refusals) -> None:
        self.problems += (f"{self.namespace}: the {kind} {name}: {why}" for name, why in refusals.items())

    def _save(self) -> None:
        self.server.call("PUT", self._route, json=self.ledger)


def flow_of(source: Source, namespace: str, flow_id: str) -> Json:
    return {"name": flow_id, "dialect": source.dialect, "revisions": source.revisions(namespace, flow_id)}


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


def _with_logs(kestra: Kestra, executions: dict[str, Json], execution_id: str) -> Json:
    return kestra.whole(executions[execution_id]) | {"logs": kestra.logs(execution_id)}


def _switch(state: Json) -> str:
    return "off" if state["disabled"] else "on"
