"""What each route needs of its caller."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from streams.api.auth.roles import Role


class Need(NamedTuple):
    """The least role, and what it must be granted on.

    A route that needs it on a namespace serves a caller who has it on any, and keeps to those.
    """

    role: Role
    on: Literal["namespace", "tenant", "installation"] = "namespace"


# Each line is a pattern of methods and paths, in which `{}` is any part that a route names.
TABLE: Mapping[Need | None, str] = {
    # A webhook's key is its credential.
    None: """
        (GET|POST|PUT) /executions/webhook/{}/{}/{}(/{})?
    """,
    Need("viewer"): """
        GET /cluster(/dead-letters)?
        GET /concurrency-limit/search
        GET /events/{}/({}/{}|expired)
        GET /executions(/search|/histogram|/export/by-query/csv|/by-key/{}/{}/{})?
        GET /executions/(namespaces|namespaces/{}/flows|flows/{}/{})
        GET /executions/{}(/flow|/graph|/why|/replays|/follow|/file|/file/metas)?
        POST /executions/latest
        GET /flows/(search|source|distinct-namespaces|export/by-query(/csv)?|{})
        GET /flows/{}/{}(/outline|/graph|/dependencies|/revisions|/tasks/{}|/slots|/keys)?
        POST /flows/(graph|export/by-ids|validate(/task|/trigger)?)
        GET /holds
        GET /(inbox|overview|schemas/flow)
        GET /kv
        GET /logs/(search|{}(/download|/follow)?)
        GET /metrics/{}
        GET /namespaces/(search|{}(/dependencies)?)
        GET /namespaces/{}/kv(/inheritance|/{})?
        GET /namespaces/{}/files(/directory|/stats|/search|/revisions|/export)?
        POST /namespaces/autocomplete
        GET /outputs/(executions/{}|(tasks/)?{}(/{})?)
        GET /triggers/(search|export/by-query/csv|{}/{})
        GET /triggers/{}/{}/{}/(ticks|positions|seek|reprocess)
    """,
    # A dead letter tells no namespace, and a pool is shared by all.
    Need("viewer", "tenant"): """
        GET /cluster/dead-letters/{}
        GET /pools(/{})?
    """,
    Need("approver"): """
        POST /executions/({}/(actions/)?resume|resume/by-(ids|query))
    """,
    Need("operator"): """
        (POST|DELETE) /events/{}/{}/{}
        POST /executions/{}/{}
        POST /executions/{}/(actions/)?(pause|restart|replay|replay-with-inputs|unqueue|force-run)
        POST /executions/{}/(actions/)?(state|change-status|labels|migrate)
        POST /executions/(pause|restart|replay|unqueue|force-run|change-status|labels|migrate)/by-(ids|query)
        DELETE /executions/({}/(actions/)?kill|kill/by-(ids|query))
        (PUT|DELETE) /holds/{}(/{})?
        POST /mcp/{}
        (PUT|DELETE) /namespaces/{}/kv(/{})?
        PUT /triggers(/set-disabled|/backfill/(create|pause|unpause))?
        POST /triggers/backfill/delete
        POST /triggers/(set-disabled|unlock|backfill/(pause|unpause|delete))/by-(triggers|query)
        POST /triggers/{}/{}/{}/(unlock|seek|reprocess|reprocess/cancel)
    """,
    Need("operator", "tenant"): """
        (PUT|DELETE) /holds
        (PUT|DELETE) /pools/{}
    """,
    # A test file and a template may show what only those who can deploy a flow may see.
    Need("author"): """
        DELETE /executions/({}|by-(ids|query))
        GET /executions/{}/test
        POST /executions/{}/(actions/)?eval(/{})?
        POST /flows(/bulk|/import|/{}|/(disable|enable)/by-(ids|query))?
        (PUT|DELETE) /flows/{}/{}
        DELETE /flows/delete/by-(ids|query)
        DELETE /logs/{}(/{})?
        (POST|PUT|DELETE) /namespaces(/{})?
        (POST|PUT|DELETE) /namespaces/{}/files(/directory)?
    """,
    Need("admin"): """
        GET /audit
        (GET|POST|DELETE) /tokens(/{})?
        (GET|PUT) /imports/{}
        POST /imports/{}/(check|flows|keys|triggers|executions(/missing|/files)?)
    """,
    Need("admin", "installation"): """
        POST /cluster/dead-letters/{}/retry
        DELETE /sessions/{}
    """,
}
_ROWS = [
    (re.compile(line.strip()), need) for need, lines in TABLE.items() for line in lines.strip().splitlines()
]


def declared(method: str, path: str) -> list[Need | None]:
    """Returns the need of each row that names the route. There should be one."""
    route = f"{method} {re.sub(r'{[a-z_]+}', '{}', path)}"
    return [need for pattern, need in _ROWS if pattern.fullmatch(route)]


def need_of(method: str, path: str) -> Need | None:
    """A route that the table lacks is closed to all but the installation's admins."""
    return next(iter(declared(method, path)), Need("admin", "installation"))
