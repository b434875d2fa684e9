"""What an alert says of an execution, whichever service carries it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from streams.flow.unquoted import TextOrAny
from streams.pebble import to_text
from streams.tasks import Context, TaskError

ERROR_CHARACTERS_MAX = 1000
VALUE_CHARACTERS_MAX = 100

_COLOUR_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Fact(NamedTuple):
    title: str
    text: str
    link: str | None = None


class Report(NamedTuple):
    execution_id: str
    flow: Fact
    state: str
    severity: Literal["error", "warning", "info"]
    facts: list[Fact]
    message: str  # the flow's own words

    @property
    def title(self) -> str:
        return f"{self.flow.text} is {self.state}"

    @property
    def details(self) -> dict[str, str]:
        return {title: text for title, text, _ in self._all_facts}

    @property
    def text(self) -> str:
        lines = (f"{title}: {text} {link or ''}".rstrip() for title, text, link in self._all_facts)
        return "\n".join(filter(None, [self.message, *lines]))

    @property
    def html(self) -> str:
        def row(title: str, text: str, link: str | None) -> str:
            shown = f'<a href="{escape(link)}">{text}</a>' if link else text
            return f"<tr><th align=left>{title}</th><td>{shown}</td></tr>"

        safe = self.escaped(escape)
        return f"<p>{safe.message}</p><table>{''.join(row(*each) for each in safe._all_facts)}</table>"

    def escaped(self, escape: Callable[[str], str]) -> "Report":
        """A copy in which no text is a service's markup."""
        flow, *facts = (
            Fact(escape(title), escape(text), link) for title, text, link in (self.flow, *self.facts)
        )
        return self._replace(flow=flow, facts=facts, message=escape(self.message))

    @property
    def _all_facts(self) -> list[Fact]:
        return [self.flow, Fact("State", self.state), *self.facts]


def cut(text: str, length: int) -> str:
    """Fits text to a service's limit, past which it would refuse the alert. Many count as UTF-16 does."""
    units = text.encode("utf-16-le", "replace")
    return text if len(units) <= 2 * length else units[: 2 * length - 2].decode("utf-16-le", "ignore") + "…"


@dataclass(kw_only=True)
class Alert:
    execution_id: str | None = None
    custom_message: str | None = None
    custom_fields: dict[str, TextOrAny] | None = None

    def report(self, context: Context) -> Report:
        own_id = context.identity.execution_id if self.execution_id is None else self.execution_id.strip()
        if (execution := context.history.execution(own_id)) is None:
            raise TaskError(f"there is no execution {own_id!r}")
        state, causes = execution["state"], context.history.causes(own_id) or _failing(execution)
        facts = [
            Fact("Execution", own_id),
            Fact("Started", state["startDate"]),
            Fact("Duration", state.get("duration", "")),
            *_cause_facts(context, causes),
            *(Fact(title, to_text(value)) for title, value in (self.custom_fields or {}).items()),
        ]
        flow = Fact("Flow", _flow_name(execution), _link(context, execution, own_id))
        by_title = {each.title: each for each in facts}  # A custom field replaces a fact of its title.
        facts, current = [each for each in by_title.values() if each.text], state["current"]
        is_bad = causes or current in ("FAILED", "KILLED")
        severity: Any = "warning" if current == "WARNING" else "error" if is_bad else "info"
        return Report(own_id, flow, current, severity, facts, self.custom_message or "")


def _failing(execution: dict[str, Any]) -> list[dict[str, Any]]:
    """The cause of an execution that has not ended, since it is running its `errors`."""
    runs = execution.get("taskRunList") or () if execution["state"]["current"] == "RUNNING" else ()
    owner = {
        "executionId": execution["id"],
        "namespace": execution["namespace"],
        "flowId": execution["flowId"],
    }
    failed = [run for run in runs if run["state"]["current"] == "FAILED"]
    return [owner | {"taskId": run["taskId"], "taskRunId": run["id"]} for run in failed[-1:]]


def _cause_facts(context: Context, causes: list[dict[str, Any]]) -> list[Fact]:
    if not causes:
        return []
    root = causes[-1]
    link = _link(context, root, root["executionId"])
    values = [
        _shown(context, value, VALUE_CHARACTERS_MAX) for each in causes for value in each.get("values", ())
    ]
    task = root.get("taskId", "")
    return [
        Fact("Failed subflow", _flow_name(root) if len(causes) > 1 else "", link),
        Fact("Failed task", task, link and f"{link}?taskRunId={root.get('taskRunId')}"),
        Fact("Loop value", ", ".join(values)),
        Fact("Cause", _shown(context, root.get("error", ""), ERROR_CHARACTERS_MAX)),
    ]


def _shown(context: Context, text: str, length: int) -> str:
    """Cleans and shortens text. An alert leaves the installation, so secrets are masked."""
    return context.shorten(context.vault.mask(_COLOUR_CODES.sub("", text)), length)


def _flow_name(owner: dict[str, Any]) -> str:
    return f"{owner['namespace']}.{owner['flowId']}"


def _link(context: Context, owner: dict[str, Any], execution_id: str) -> str | None:
    server = context.variables.get("kestra", {}).get("url")
    page = f"/ui/{context.identity.tenant}/executions/{owner['namespace']}/{owner['flowId']}/{execution_id}"
    return server.rstrip("/") + quote(page) if server else None
