"""An execution as a flow test."""

from datetime import datetime

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from streams.api.errors import ApiError
from streams.api.executions.lookup import find_head
from streams.api.http.route_call import Call
from streams.api.http.routing import YAML, Routes
from streams.engine.times import to_millis

routes = Routes()


@routes.on("GET /executions/{execution_id}/test", gives=YAML)
async def export_test(call: Call, execution_id: str) -> Response:
    """Get a test file for `headrace test`, with the execution's task results as stubs and no secret."""
    from streams.ops.log_replay.export import Unexportable, export

    found = await find_head(call, execution_id)
    state = found.execution.state
    if not found.is_over:
        raise ApiError(409, f"The execution is {state.current}. Export it once it has ended.")

    created = to_millis(datetime.fromisoformat(state.start_date))
    try:
        text = await run_in_threadpool(export, call.installation, execution_id, created, found.sequence)
    except Unexportable as error:
        raise ApiError(409, str(error)) from None
    return Response(text, media_type=YAML)
