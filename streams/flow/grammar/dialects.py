"""The words that only one dialect has. The rest of the grammar is that of both dialects together.

A word is a type, or a type and a path of keys inside it. In place of a type, `flow`, `task`, `trigger` or
`input` stands for any. A type that ends in a dot is a package. `pluginDefaults` is not here, although Kestra
2.0 lacks it, because a 2.0 flow may use it.
"""

from streams.flow.grammar.tasks import CORE
from streams.pebble import Dialect


def _core(names: str, *keys: str) -> list[str]:
    return [f"{CORE}{name} {key}".strip() for name in names.split() for key in keys or [""]]


_FLAT_HTTP_OPTIONS = (
    "basicAuthPassword", "basicAuthUser", "connectTimeout", "connectionPoolIdleTimeout", "logLevel",
    "maxContentLength", "proxyAddress", "proxyPassword", "proxyPort", "proxyType", "proxyUsername",
    "readIdleTimeout", "readTimeout",
)  # fmt: skip

# fmt: off
DIALECT_WORDS: dict[Dialect, list[str]] = {
    "1.3": [
        "io.kestra.core.",
        *_core("flow.ForEach flow.ForEachItem flow.EachSequential flow.EachParallel"),
        *_core("flow.Template debug.Echo state. storage.LocalFiles log.Fetch trigger.Toggle"),
        *_core("execution.Count execution.Resume"),
        *_core("flow.Pause", "delay", "tasks"),
        *_core("flow.Subflow", "outputs"),
        *_core("kv.PurgeKV", "expiredOnly"),
        *_core("http.Request http.Download http.Trigger", "sslOptions", "allowFailed",
               *(f"options.{name}" for name in _FLAT_HTTP_OPTIONS)),
        *_core("trigger.Flow", "preconditions"),
        *_core("trigger.Schedule", "scheduleConditions", "backfill"),
        "flow listeners", "flow taskDefaults", "flow workerGroup", "flow retry.maxAttempt",
        "task workerGroup", "task retry.maxAttempt", "trigger workerGroup", "trigger conditions",
        "BOOLEAN", "ENUM", "input name", "FILE extension", "MULTISELECT options",
    ],
    "2.0": [
        *_core("flow.Loop flow.PurgeFlows storage.PurgeStorage trigger.McpToolTrigger"),
        *_core("flow.Parallel flow.Dag", "onChildFailure"),
        *_core("log.PurgeLogs", "batchSize", "purgeExecutionLogs", "purgeNonExecutionLogs"),
        *_core("trigger.Flow", "dependsOn", "mode", "minSatisfied", "window"),
        *_core("trigger.Webhook", "fetchType"),
        "flow checks.when", "flow workerSelector", "flow policyRefs", "flow quotas", "flow draft",
        "task workerSelector", "task policyRefs", "trigger workerSelector", "trigger policyRefs",
        "trigger when",
        "FORM", "ION", "JSON jsonSchema",
        "SELECT values.value", "MULTISELECT values.value",
    ],
}
# fmt: on
