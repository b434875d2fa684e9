"""The state of the installation. A caller is shown only what is their tenant's, or their namespaces'."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from streams.api.http.route_call import Call
from streams.api.http.routing import Number, PageSize, Routes
from streams.flow.masking import MASK
from streams.ops.status.model import ClusterStatus, Letter, Letters

routes = Routes()


@routes.on("GET /cluster")
async def cluster(call: Call) -> ClusterStatus:
    """Describe the replicas, partitions, lag and workers, with a sentence for anything wrong."""
    return await asyncio.to_thread(call.backend.collector.status, _scope(call), _namespaces(call))


@routes.on("GET /cluster/dead-letters")
async def dead_letters(call: Call, page: Number = 1, size: PageSize = 25) -> Letters:
    """List the recent dead letters, newest first."""
    letters = (
        await asyncio.to_thread(call.backend.collector.letters, _scope(call)) if call.allows(None) else []
    )
    return Letters(
        results=[_shown(call, each) for each in letters[(page - 1) * size : page * size]], total=len(letters)
    )


@routes.on("GET /cluster/dead-letters/{letter}")
async def dead_letter(call: Call, letter: str) -> Letter:
    """Get one dead letter, with its whole value."""
    return _shown(call, await asyncio.to_thread(call.backend.collector.letter, int(letter), _scope(call)))


@routes.on("POST /cluster/dead-letters/{letter}/retry")
async def retry_dead_letter(
    call: Call, letter: str, again: bool = False, if_retries: int | None = None
) -> Letter:
    """Send a dead letter's record to its topic again. A second time needs `again`."""
    return await asyncio.to_thread(
        call.backend.collector.retry, int(letter), again=again, if_retries=if_retries
    )


def _shown(call: Call, letter: Letter) -> Letter:
    """A record is raw: it may have a webhook's key, or the headers of its request."""
    is_author = call.caller and call.caller.may("author", letter.tenant)
    return letter if is_author else replace(letter, value=MASK, shortened=False)


def _scope(call: Call) -> str | None:
    return None if call.sees_every_tenant else call.tenant


def _namespaces(call: Call) -> Callable[[str], bool] | None:
    return None if call.scope.is_whole else call.allows
