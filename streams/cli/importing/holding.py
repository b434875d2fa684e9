"""The holds that keep imported flows from running until their cut-over."""

from collections.abc import Collection, Iterable

from streams.cli.importing.sources import Json
from streams.cli.remote.server import Server

REASON = "Imported from Kestra, and not yet cut over"


def is_within(namespace: str, parent: str) -> bool:
    return f"{namespace}.".startswith(f"{parent}.")


class Holds:
    def __init__(self, server: Server, in_kestra: Collection[str]) -> None:
        self._server = server
        self._holds: list[Json] = [each for each in server.get("/holds") if not each.get("perSecond")]
        self._with_flows = {*in_kestra, *server.get("/flows/distinct-namespaces")}

    def is_live(self, namespace: str, in_kestra: Collection[str]) -> bool:
        """Whether its flows may run here. While an import holds it, only those of Kestra count."""
        here = (each["id"] for each in self._server.get(f"/flows/{namespace}"))
        free = {each for each in here if not self._covers(namespace, each)}
        return bool(free.intersection(in_kestra) if self.of_import(namespace) else free)

    def of_import(self, namespace: str) -> list[Json]:
        return [it for it in self._holds if it.get("namespace") == namespace and it["reason"] == REASON]

    def add(self, namespace: str, flow_ids: Iterable[str]) -> None:
        """A namespace's hold covers those below it. So if they have flows, its own are held one by one."""
        is_parent = any(each.startswith(f"{namespace}.") for each in self._with_flows)
        own = {each.get("flowId") for each in self._holds if each.get("namespace") == namespace}
        wanted = {flow_id if is_parent else None for flow_id in flow_ids}
        for flow_id in () if None in own else wanted - own:
            self._holds.append(self._server.call("PUT", _route(namespace, flow_id), json={"reason": REASON}))

    def release(self, namespace: str) -> list[Json]:
        """Releases what an import has held, and returns the other holds that still cover the namespace."""
        for each in self.of_import(namespace):
            self._server.call("DELETE", _route(namespace, each.get("flowId")), params={"ifId": each["id"]})
            self._holds.remove(each)
        return [each for each in self._holds if _reaches(each, namespace)]

    def _covers(self, namespace: str, flow_id: str) -> bool:
        return any(_reaches(it, namespace) and it.get("flowId") in (None, flow_id) for it in self._holds)


def _reaches(hold: Json, namespace: str) -> bool:
    held = hold.get("namespace")
    return held in (None, namespace) or (not hold.get("flowId") and is_within(namespace, str(held)))


def _route(namespace: str, flow_id: str | None) -> str:
    return "/".join(filter(None, ("/holds", namespace, flow_id)))
