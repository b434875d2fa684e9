"""The holds that keep imported flows from running until their cut-over.

Only a hold with the import's reason says that Kestra is in charge. One for maintenance may cover flows that
were cut over long ago, and Kestra's old positions must not replace theirs.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress

from streams.cli.errors import BadUse
from streams.cli.importing.sources import Json
from streams.cli.remote.server import Conflict, NotFound, Server
from streams.engine.records.holds import IMPORT_REASON as REASON


def is_within(namespace: str, parent: str) -> bool:
    return f"{namespace}.".startswith(f"{parent}.")


class Holds:
    def __init__(self, server: Server, in_kestra: Collection[str]) -> None:
        self._server = server
        self._holds = self._closed()
        self._with_flows = {*in_kestra, *server.get("/flows/distinct-namespaces")}

    def is_live(self, namespace: str, in_kestra: Iterable[str]) -> bool:
        """Whether it has flows that no import holds. While one holds some, only those of Kestra count."""
        free = self._free(namespace, (each["id"] for each in self._server.get(f"/flows/{namespace}")))
        return bool(free.intersection(in_kestra) if self.of_import(namespace) else free)

    def of_import(self, namespace: str) -> list[Json]:
        return [it for it in self._holds if _is_of_import(it, namespace)]

    def add(self, namespace: str, flow_ids: Iterable[str]) -> None:
        """Holds them one by one if the namespace's hold would cover other flows, or it has another hold."""
        is_parent = any(each.startswith(f"{namespace}.") for each in self._with_flows)
        is_taken = any(it.get("namespace") == namespace and not it.get("flowId") for it in self._holds)
        for flow_id in {each if is_parent or is_taken else None for each in self._free(namespace, flow_ids)}:
            try:
                hold = self._server.call("PUT", _route(namespace, flow_id), json={"reason": REASON})
            except Conflict:
                now = self._closed()
                if not any(it.get("flowId") == flow_id and _is_of_import(it, namespace) for it in now):
                    raise
                raise BadUse(f"Another import has just begun on {namespace}. Let it end first.") from None
            self._holds.append(hold)

    def release(self, namespace: str) -> list[Json]:
        """Releases what an import has held, and returns the other holds that still cover the namespace."""
        for each in self.of_import(namespace):
            route = _route(namespace, each.get("flowId"))
            with suppress(NotFound):  # Another cut-over has released it.
                self._server.call("DELETE", route, params={"ifId": each["id"]})
            self._holds.remove(each)
        return [each for each in self._holds if _reaches(each, namespace)]

    def _closed(self) -> list[Json]:
        return [each for each in self._server.get("/holds", counts=False) if not each.get("perSecond")]

    def _free(self, namespace: str, flow_ids: Iterable[str]) -> set[str]:
        held = {it.get("flowId") for it in self._holds if it["reason"] == REASON and _reaches(it, namespace)}
        return set() if None in held else set(flow_ids) - held


def _is_of_import(hold: Json, namespace: str) -> bool:
    return (hold.get("namespace"), hold["reason"]) == (namespace, REASON)


def _reaches(hold: Json, namespace: str) -> bool:
    held = hold.get("namespace")
    return held in (None, namespace) or (not hold.get("flowId") and is_within(namespace, str(held)))


def _route(namespace: str, flow_id: str | None) -> str:
    return "/".join(filter(None, ("/holds", namespace, flow_id)))
