"""The state of the installation."""

from streams.agents.status import ClusterStatus, Letters
from streams.api.call import Call
from streams.api.errors import ApiError
from streams.api.routing import Number, PageSize, Routes

routes = Routes()


@routes.on("GET /cluster")
async def cluster(call: Call) -> ClusterStatus:
    """Describe the replicas, partitions, lag and workers, with a sentence for anything wrong."""
    raise ApiError(503, "No replica reports on itself")


@routes.on("GET /cluster/dead-letters")
async def dead_letters(call: Call, page: Number = 1, size: PageSize = 25) -> Letters:
    """List the recent dead letters, newest first."""
    raise ApiError(503, "No replica reports on itself")
