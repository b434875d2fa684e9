"""An execution as a flow test."""

from contextlib import closing
from datetime import datetime

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from streams.api.call import Call
from streams.api.errors import ApiError
from streams.api.lookup import find_head
from streams.api.routing import YAML, Routes
from streams.engine.times import to_millis

routes = Routes()


@routes.on("GET /executions/{execution_id}/test", gives=YAML)
async def export_test(call: Call, execution_id: str) -> Response:
    """Get a test file for `headrace test`, with the execution's task results as stubs and no secret."""
    from streams.replay.export import Unexportable, export
    from streams.replay.partition import Past

    found = await find_head(call, execution_id)
    state = found.execution.state
    if not found.is_over:
        raise ApiError(409, f"The execution is {state.current}. Export it once it has ended.")

    def test_file() -> str:
        with closing(Past(call.installation)) as past:
            return export(
                past, execution_id, to_millis(datetime.fromisoformat(state.start_date)), found.sequence
            )

    try:
        return Response(await run_in_threadpool(test_file), media_type=YAML)
    except Unexportable as error:
        raise ApiError(409, str(error)) from None
