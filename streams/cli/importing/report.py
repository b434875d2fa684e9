"""The dry run: what would run as it is, and what the rest needs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from streams.cli.importing.copying import batches, flow_of, post
from streams.cli.importing.sources import Json, Source
from streams.cli.importing.threads import side_by_side
from streams.cli.remote.server import Server
from streams.terminal import counted

_SECTIONS = {
    "plugins": "Plugins to add with `headrace plugins install`:",
    "errors": "Errors to correct:",
    "missingSecrets": "Secrets that are named, and that the server's API lacks:",
    "secrets": "Secrets that are named, and there:",
    "differences": "Differences that may show, as Compatibility in the manual describes them:",
    "positions": "Triggers whose positions do not come over:",
    "calls": "Namespaces that others call, and that must be cut over no later than those:",
}


class Report:
    """The server checks the flows, since only it knows its plugins, defaults and secrets."""

    def __init__(self, source: Source, server: Server, namespaces: Iterable[str]) -> None:
        self.flows: dict[str, Json] = {}
        self._counts: Counter[str] = Counter()
        for namespace in namespaces:
            fetched = side_by_side(partial(flow_of, source, namespace), source.flows(namespace))
            found, keys = list(filter(None, fetched)), source.keys(namespace) or {}
            for batch in batches(each | {"revisions": each["revisions"][-1:]} for each in found):
                for name, checked in post(server, f"/imports/{namespace}/check", batch).items():
                    checked["positions"] = [it for it in checked["positions"] if it.get("key") not in keys]
                    self.flows[f"{namespace}.{name}"] = checked
            self._counts.update(
                flow=len(found),
                revision=sum(len(each["revisions"]) for each in found),
                file=len(source.files(namespace) or ()),
                key=len(keys),
            )

    @property
    def blocked(self) -> int:
        return sum(bool(it["errors"] or it["plugins"] or it["missingSecrets"]) for it in self.flows.values())

    def lines(self) -> Iterator[str]:
        for section, heading in _SECTIONS.items():
            flows = defaultdict[str, list[str]](list)
            for name, checked in sorted(self.flows.items()):
                for each in checked[section]:
                    if section == "positions":
                        flows[each["reason"]].append(f"{name}/{each['triggerId']}")
                    elif section != "secrets" or each not in checked["missingSecrets"]:
                        flows[each].append(name)
            if flows:
                yield heading
            for each, names in sorted(flows.items(), key=lambda item: (-len(item[1]), item[0])):
                yield f"{len(names):6}  {each}\n          {', '.join(names)}"
        yield f"Kestra has {', '.join(counted(count, kind) for kind, count in self._counts.items())}."
        yield f"Flows that run as they are: {len(self.flows) - self.blocked:,} of {len(self.flows):,}."
        yield "This was a dry run: nothing has changed."
