"""An import may write only while its hold says that Kestra is in charge."""

from collections.abc import Iterable

from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.engine.records.base import flow_key
from streams.engine.records.holds import IMPORT_REASON, scopes_of


async def check_held(call: Call, namespace: str, flow_ids: Iterable[str] = ()) -> None:
    """Each of the flows must be held. So must some part of the namespace, unless it has no flows."""
    catalog, prefix = call.installation.catalog, flow_key(call.tenant, namespace, "")
    holds = catalog.holds(None, await call.backend.agents.catalog_end())
    held = {each.scope for each in holds if each.is_of_import}
    if held.intersection(scopes_of(prefix)):
        return
    is_live = not any(each.startswith(prefix) for each in held) and any(
        each.flow.startswith(prefix) for each in catalog.flows(catalog.offset)
    )
    if is_live or any(prefix + each not in held for each in flow_ids):
        raise ApiError(
            409,
            f"The hold '{IMPORT_REASON}' on {namespace} is gone, so an import may not change it. "
            "Another run may have cut it over meanwhile",
        )
