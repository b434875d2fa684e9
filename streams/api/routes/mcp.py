"""The address of an MCP server, which is every flow whose McpToolTrigger names it."""

from pkgutil import resolve_name

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from streams.api.errors import ApiError
from streams.api.http import bodies
from streams.api.http.route_call import Call
from streams.api.http.routing import JSON, Routes
from streams.api.mcp.tools import tools_of
from streams.storage import StorageError
from streams.storage.extras import require_extra

routes = Routes()


@routes.on("POST /mcp/{server}", takes=JSON)
async def answer_mcp(call: Call, server: str) -> Response:
    """Answer one message of MCP's streamable HTTP: list the server's tools, or call one."""
    tools = await tools_of(call, server)
    try:
        require_extra("mcp", "mcp")
    except StorageError as error:
        raise ApiError(501, f"Headrace cannot serve MCP: {error}") from None
    # The SDK takes a second to import, which must not hold up other requests.
    exchange = await run_in_threadpool(resolve_name, "streams.api.mcp.exchange:Exchange")
    response: Response = exchange(call, server, tools, await bodies.read(call.request))
    return response
