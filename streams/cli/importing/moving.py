"""An import, and the cut-over that ends it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import click

from streams.cli.errors import BadUse
from streams.cli.importing.copying import Copy
from streams.cli.importing.holding import Holds
from streams.cli.importing.sources import Json, Kestra, Source
from streams.cli.importing.threads import meanwhile
from streams.cli.remote.server import Server
from streams.engine.records.holds import IMPORT_REASON as REASON
from streams.engine.records.holds import scope_text
from streams.terminal import counted, harmless


@dataclass
class Move:
    source: Source
    server: Server
    namespaces: Sequence[str]
    left_out: Collection[str]
    history_since: int | None  # None brings no history.
    advance: Callable[[str, int], None]

    def __post_init__(self) -> None:
        self._holds = Holds(self.server, self.source.with_flows)

    def bring(self) -> list[str]:
        """Returns what could not be brought."""
        return [problem for each in self.namespaces for problem in self._bring(self._copy(each))]

    def cut_over(self, kestra: Kestra) -> list[str]:
        """Releases nothing unless Kestra has stopped, and all of it has been brought since."""
        live = {each for each in self.namespaces if self._holds.is_live(each, kestra.flows(each))}
        held = [each for each in self.namespaces if each not in live or self._holds.of_import(each)]
        copies = {each: self._copy(each, is_last=True) for each in self.namespaces}
        if mixed := [each for each in held if each in live and not copies[each].was_caught_up]:
            raise BadUse(
                f"Some imported flows of {mixed[0]} run here already, so it cannot catch up. "
                "Release its others with `headrace hold remove`."
            )
        if obstacles := [line for each in held for line in _obstacles(kestra, copies[each])]:
            raise BadUse(harmless("\n".join(["nothing has been cut over", *obstacles])))
        problems = [problem for each in copies.values() for problem in self._bring(each)]
        problems += [line for each in sorted(live) if each not in held for line in _run_twice(kestra, each)]
        # A trigger that somebody switched on meanwhile may have fired after its position was read.
        if problems := problems or [line for each in held for line in _obstacles(kestra, copies[each])]:
            return [*problems, "Nothing has been cut over."]
        for namespace in filter(kestra.with_flows.__contains__, held):
            copies[namespace].note_caught_up()
            others = self._holds.release(namespace)
            if wider := [each for each in others if each["reason"] == REASON]:
                problems.append(
                    f"{namespace}: it is not cut over, since the hold on {_scope(wider[0])} covers it. "
                    "Cut over all that this covers, and run no plain import before that"
                )
                continue
            still = "".join(f", but the hold on {_scope(each)} stays: {each['reason']}" for each in others)
            _say(f"{namespace}: cut over{still}")
            for state in self._triggers_here(namespace):
                if state.get("disabled") or state.get("disabledIn"):
                    _say(f"{namespace}: the trigger {state['flowId']}/{state['triggerId']} stays off")
        return problems

    def _copy(self, namespace: str, *, is_last: bool = False) -> Copy:
        return Copy(self.source, self.server, namespace, self.left_out, self.advance, is_last)

    def _bring(self, copy: Copy) -> list[str]:
        namespace = copy.namespace
        flows = self.source.flows(namespace)
        is_live = self._holds.is_live(namespace, flows)
        if is_live and flows and not copy.ledger:
            hold = _hold_command(namespace)
            copy.problems.append(f"{namespace}: it has flows here already. To import it, first run `{hold}`")
        elif is_live:
            _say(f"{namespace}: it runs here, so its flows, files, keys and triggers are left alone")
        else:
            self._holds.add(namespace, flows)
        kestra, since = self.source if isinstance(self.source, Kestra) else None, self.history_since
        # History waits mostly for Kestra, and the rest for the server.
        with meanwhile(copy.history(kestra, since) if kestra and since is not None else ()):
            if not is_live:
                copy.files()
                copy.keys()
                copy.flows(flows)
                if flows and kestra:
                    copy.triggers(kestra.triggers(namespace))
        for each in copy.remarks:
            _say(each)
        if +copy.counts or not is_live:
            done = ", ".join(counted(count, kind) for kind, count in sorted(copy.counts.items()) if count)
            _say(f"{namespace}: {done or 'nothing new'}")
        return copy.problems

    def _triggers_here(self, namespace: str) -> list[Json]:
        found = self.server.search("/triggers/search", None, **{"filters[namespace][EQUALS]": namespace})
        return [each["state"] for each in found]


def _obstacles(kestra: Kestra, copy: Copy) -> Iterator[str]:
    if (namespace := copy.namespace) not in kestra.with_flows:
        return
    if "trigger" not in copy.ledger:
        yield f"{namespace}: it has not been imported. Do that while its triggers are still on in Kestra"
        return
    found = defaultdict[str, list[str]](list)
    enabled = kestra.enabled_flows(namespace)
    for name, state in kestra.triggers(namespace).items():
        if _is_on(name, state, enabled):
            found["switch these triggers off in Kestra"].append(name)
        elif state["isAtWork"]:
            found["let these triggers stop in Kestra, or press Restart on them"].append(name)
        if state["backfills"]:
            found["let the backfills of these end in Kestra, or delete them"].append(name)
    found["let these executions end in Kestra, or kill them"] = kestra.unfinished(namespace)
    yield from (f"{namespace}: {what}: {', '.join(names)}" for what, names in found.items() if names)


def _run_twice(kestra: Kestra, namespace: str) -> Iterator[str]:
    """Names the triggers that are still on in Kestra, of a namespace that runs here."""
    enabled = kestra.enabled_flows(namespace)
    if on := [name for name, state in kestra.triggers(namespace).items() if _is_on(name, state, enabled)]:
        yield (
            f"{namespace}: it has no hold, and these triggers are on in Kestra too: {', '.join(on)}. "
            f"Run `{_hold_command(namespace)}`, switch them off in Kestra, and cut over again"
        )


def _is_on(name: str, state: Json, enabled_flows: set[str]) -> bool:
    return name.partition("/")[0] in enabled_flows and not (state["disabled"] or state["offInSource"])


def _hold_command(namespace: str) -> str:
    return f"headrace hold add namespace {namespace} --reason '{REASON}'"


def _scope(hold: Json) -> str:
    return scope_text(hold.get("tenant"), hold.get("namespace"), hold.get("flowId"))


def _say(line: str) -> None:
    click.echo(harmless(line))
