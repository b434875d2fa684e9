"""Kestra's routes that Headrace does not serve. Each gets a 501 that says why, or what to use instead."""

import re
from collections.abc import Collection, Mapping

_ANY = "[A-Z]+"
_PART = "[^/]+"
_BELOW = "(/.*)?"
_ENTERPRISE_FAMILIES = (
    "apps|assets|auditlogs|auths|banners|bindings|case-templates|cases|credentials|groups|instance"
    "|invitations?|kill-switches|license|license-info|me|notifications|policies|promotion-targets"
    "|quota-limits|reusable-inputs|roles|security-integrations|service-accounts|setup|tenant-access|tenants"
    "|tests|users|worker-selectors"
)

_OTHER_EDITION = "This is a route of Kestra's Enterprise Edition, which Headrace does not have"
_EDITOR = "This route serves Kestra's own editor, which Headrace does not have"

# Each pattern is a method and a path, without the tenant.
_REASONS: Mapping[str, str] = {
    f"GET /executions/{_PART}/follow-dependencies": (
        "Follow each execution by itself. A search by `triggerExecutionId` finds those that one has started"
    ),
    f"GET /executions/{_PART}/file/preview": "Files have no preview. Download one from /executions/{id}/file",
    f"POST /executions/{_PART}(/actions)?/resume-from-breakpoint": "Headrace has no breakpoints. Use a Pause",
    f"POST /executions/{_PART}/({_PART}|actions/resume)/validate": (
        "Inputs are checked by the start or the resume itself, which changes nothing if one is wrong"
    ),
    f"GET /executions/(distinct-field-values|namespaces/{_PART}/flows/{_PART}/average-duration)": (
        "Headrace does not sum up executions in this way. Use /executions/search or /executions/histogram"
    ),
    f"GET /metrics/(names|tasks|aggregates)/{_PART}/.+": (
        "Metrics are kept for each execution, at /metrics/{id}, and are not summed up for a flow"
    ),
    "GET /flows/deprecated": "Deprecated words are among the `warnings` of /flows/validate",
    f"DELETE /flows/{_PART}/{_PART}/revisions": "Old revisions are removed by the task PurgeFlows",
    f"POST /flows/(expressions|source/replace/{_PART})": _EDITOR,
    f"PUT /concurrency-limit/{_PART}/{_PART}": (
        "The count of a flow's running executions is exact, so it cannot be set. Kill or unqueue one instead"
    ),
    f"POST /triggers/{_PART}/{_PART}/{_PART}/restart": (
        "A trigger that fails is tried again by itself. To stop and start one, disable and enable it"
    ),
    f"DELETE /triggers/(delete/by-{_PART}|{_PART}/{_PART}/{_PART})": (
        "A trigger's state cannot be deleted, since it would handle old events again. Unlock or disable it"
    ),
    f"{_ANY} /(secrets|namespaces/{_PART}/(inherited-)?secrets){_BELOW}": (
        "Secrets come from the workers' environment and --secrets-dir. The API neither lists nor sets them"
    ),
    f"{_ANY} /namespaces/{_PART}/(inherited-variables|(inherited-)?plugindefaults){_BELOW}": (
        "A namespace has no variables or plugin defaults. Use its KV store, or the configuration file"
    ),
    f"{_ANY} /(plugins|pebble){_BELOW}": f"{_EDITOR}. `headrace plugins list` shows the installed types",
    f"{_ANY} /(ai|blueprints){_BELOW}": _EDITOR,
    f"{_ANY} /(dashboards|stats){_BELOW}": "Headrace has no dashboards. Use its metrics, or history",
    f"{_ANY} /templates{_BELOW}": "Headrace has no templates of tasks. Use a Subflow",
    f"{_ANY} /mcp-servers{_BELOW}": "MCP servers need no setting up. A McpToolTrigger names its own",
    f"{_ANY} /(configs/login|basicAuth|basicAuthValidationErrors|login|logout)": (
        "Log in at /session. Credentials come from --basic-auth, --access-file and /tokens"
    ),
    "POST /flows/((hashes|promote)/by-ids|policies/preview)": _OTHER_EDITION,
    f"{_ANY} /flows/{_PART}/{_PART}/(promote|promotions){_BELOW}": _OTHER_EDITION,
    f"{_ANY} /namespaces/{_PART}/(credentials|policies|reusable-inputs){_BELOW}": _OTHER_EDITION,
    f"{_ANY} /({_ENTERPRISE_FAMILIES}){_BELOW}": _OTHER_EDITION,
}
_ROUTES = re.compile("|".join(f"(?P<row{number}>{each})" for number, each in enumerate(_REASONS)))
_SEEMS_TO_HAVE_A_TENANT = re.compile("/plugins/(triggers|schemas/[^/]+)|/instance/metrics/[A-Z_]+")
_SENTENCES = {f"row{number}": each for number, each in enumerate(_REASONS.values())}


def reason(method: str, path: str, families: Collection[str]) -> str | None:
    """Says why a path under `/api/v1` is not served, if it is one of Kestra's.

    Some have no tenant, but a tenant may have any name: `families` are the words that follow one.
    """
    _, *words = path.split("/", 3)
    has_tenant = len(words) > 1 and words[1] in families and not _SEEMS_TO_HAVE_A_TENANT.fullmatch(path)
    for each in [words[1:]] if has_tenant else [words[1:], words]:
        if found := _ROUTES.fullmatch(f"{method} /{'/'.join(each)}"):
            return _SENTENCES[str(found.lastgroup)]
    return None
