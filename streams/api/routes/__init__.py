"""The routes, a module for each family."""

from streams.api.routes import (
    actions,
    bulk,
    bulk_flows,
    bulk_triggers,
    cluster,
    deploys,
    events,
    executions,
    exports,
    flows,
    graphs,
    kv,
    logs,
    mcp,
    namespace_files,
    namespaces,
    outputs,
    pools,
    slots,
    starts,
    triggers,
    views,
    webhooks,
    why,
)

# A path with a fixed word comes before one that has a name in that place.
_FAMILIES = (
    webhooks,  # Routes are tried in turn, and these are called the most.
    cluster,
    views,
    slots,
    graphs,
    bulk_flows,
    flows,
    deploys,
    bulk,
    events,
    executions,
    why,
    exports,
    actions,
    outputs,
    starts,
    logs,
    kv,
    namespace_files,
    namespaces,
    bulk_triggers,
    triggers,
    pools,
    mcp,
)

OPERATIONS = [operation for family in _FAMILIES for operation in family.routes]
