"""One request, answered by the MCP SDK. No session is kept, so any replica can take the next."""

import logging
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from streams import exact_json
from streams.api.errors import as_api_error
from streams.api.http import bodies
from streams.api.http.route_call import Call
from streams.api.limits import BODY_BYTES_MAX
from streams.api.mcp.schemas import description_of
from streams.api.mcp.tools import Tool, run_tool

logging.getLogger("mcp").setLevel(logging.WARNING)  # It logs the start and the end of every request.

_VERSION = version("headrace")


class Exchange(Response):
    """`tools` are those that can be called. The request's body has been read already."""

    def __init__(self, call: Call, server: str, tools: Sequence[Tool], body: bytes) -> None:
        self._call = call
        self._tools = tools
        self._body = body
        self._server = Server(server, version=_VERSION, on_list_tools=self._list, on_call_tool=self._run)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request", "body": self._body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        manager = StreamableHTTPSessionManager(
            self._server, json_response=True, stateless=True, max_request_body_size=BODY_BYTES_MAX
        )
        async with manager.run():
            await manager.handle_request(scope, receive_again, send)

    async def _list(self, _context: object, _parameters: object) -> types.ListToolsResult:
        described = {tool.name: description_of(tool.flow, tool.trigger) for tool in self._tools}
        return types.ListToolsResult(
            tools=[types.Tool.model_validate(_plain(it)) for it in described.values()]
        )

    async def _run(self, _context: object, parameters: types.CallToolRequestParams) -> types.CallToolResult:
        if not (named := [tool for tool in self._tools if tool.name == parameters.name]):
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {parameters.name}")
        try:
            # The SDK has rounded long fractions, so the arguments are read again.
            arguments = bodies.from_json(self._body.decode(), dict[str, Any])["params"].get("arguments")
            outputs = await run_tool(self._call, named, arguments or {})
        except Exception as error:
            return types.CallToolResult(content=[_text(str(as_api_error(error)))], is_error=True)
        exact = exact_json.encode(outputs).decode()
        return types.CallToolResult(content=[_text(exact)], structured_content=_plain(outputs))


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text)


def _plain(value: Any) -> Any:
    """Makes a float of each Decimal, which the SDK would write as text."""
    return msgspec.json.decode(exact_json.encode(value))
