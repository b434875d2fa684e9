"""The routes, a module for each family."""

from streams.api.routes import (
    actions,
    bulk,
    cluster,
    deploys,
    events,
    executions,
    exports,
    flows,
    kv,
    logs,
    mcp,
    namespace_files,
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
    flows,
    deploys,
    bulk,
    events,
    executions,
    why,
    exports,
    actions,
    starts,
    logs,
    kv,
    namespace_files,
    triggers,
    pools,
    mcp,
)

OPERATIONS = [operation for family in _FAMILIES for operation in family.routes]
