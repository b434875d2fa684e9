"""A Kafka trigger's positions. A GET of `seek` or `reprocess` shows what the POST would do."""

from typing import Annotated, Any

from msgspec import Meta

from streams.api.errors import ApiError
from streams.api.flows.failed_records import failed_offsets
from streams.api.flows.positions import EARLIEST, LATEST, POINT, Point, Surveyed, span_of, survey
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import Routes
from streams.api.routes.triggers import Reprocess, Serial, reprocess_of
from streams.engine.records.base import Part
from streams.engine.records.positions import Span, SteerPositions

routes = Routes()

FAILED_MAX = 10_000  # records of one reprocess of those that failed

PointText = Annotated[str, Meta(description=POINT)]
_PATH = "/triggers/{namespace}/{flow_id}/{trigger_id}"


class PartitionPosition(Part, kw_only=True):
    topic: str
    partition: int
    offset: int | None  # the next to be read; None until the trigger has chosen where to begin
    oldest: int
    end: int
    lag: int


class PartitionRange(Part, kw_only=True):
    topic: str
    partition: int
    start: int | None
    end: int
    count: int  # of offsets, some of which may hold no record. A seek that goes back has a negative one.


class Sought(Part, kw_only=True):
    repeated: int
    skipped: int
    partitions: list[PartitionRange]


class Reprocessed(Part, kw_only=True):
    count: int
    partitions: list[PartitionRange]
    reprocess: Reprocess | None = None  # None in a preview, and if there is nothing to run


@routes.on(f"GET {_PATH}/positions")
async def list_positions(
    call: Call, namespace: str, flow_id: str, trigger_id: str
) -> list[PartitionPosition]:
    """Show where a Kafka trigger stands in each partition."""
    found = await survey(call, namespace, flow_id, trigger_id)
    return [
        PartitionPosition(
            topic=found.shown_topics[each.topic],
            partition=each.partition,
            offset=each.offset,
            oldest=each.oldest,
            end=each.end,
            lag=each.lag,
        )
        for each in found.partitions
    ]


@routes.on(f"GET {_PATH}/seek")
@routes.on(f"POST {_PATH}/seek")
async def seek(
    call: Call,
    namespace: str,
    flow_id: str,
    trigger_id: str,
    to: PointText,
    topic: str | None = None,
    partition: tuple[Serial, ...] = (),
    if_steerings: Serial | None = None,
) -> Sought:
    """Move a Kafka trigger's positions, back or forward. A GET only shows what that would do."""
    point = Point.read("to", to)
    found = (await survey(call, namespace, flow_id, trigger_id, point)).narrowed(topic, partition, [point])
    offsets = {each.name: point.offset_in(each) for each in found.partitions}
    if call.request.method == "POST":
        await _steer(call, found, if_steerings, seek=offsets)
    ranges = [
        PartitionRange(
            topic=found.shown_topics[each.topic],
            partition=each.partition,
            start=each.offset,
            end=offsets[each.name],
            count=0 if each.offset is None else offsets[each.name] - each.offset,
        )
        for each in found.partitions
    ]
    return Sought(
        repeated=sum(max(0, -each.count) for each in ranges),
        skipped=sum(max(0, each.count) for each in ranges),
        partitions=ranges,
    )


@routes.on(f"GET {_PATH}/reprocess")
@routes.on(f"POST {_PATH}/reprocess")
async def reprocess(
    call: Call,
    namespace: str,
    flow_id: str,
    trigger_id: str,
    start: PointText | None = None,
    end: PointText | None = None,
    failed: bool = False,
    topic: str | None = None,
    partition: tuple[Serial, ...] = (),
    if_steerings: Serial | None = None,
) -> Reprocessed:
    """Run the records from `start` to before `end` again, or those that `failed`. A GET only counts them."""
    if start is None and not failed:
        raise ApiError(422, "Say where the range starts, or ask for the records that failed")
    points = Point.read("start", start or EARLIEST), Point.read("end", end or LATEST)
    found = (await survey(call, namespace, flow_id, trigger_id, *points)).narrowed(topic, partition, points)
    only = await failed_offsets(call, found) if failed else None
    spans: dict[str, Span] = {}
    result = Reprocessed(count=0, partitions=[])
    for each in found.partitions:
        span = span_of(each, *points, None if only is None else only[each.topic, each.partition])
        if span.left:
            spans[each.name], shown = span, found.shown_topics[each.topic]
            result.count += span.left
            result.partitions.append(
                PartitionRange(
                    topic=shown, partition=each.partition, start=span.offset, end=span.end, count=span.left
                )
            )
    if failed and result.count > FAILED_MAX:
        raise ApiError(
            422,
            f"{result.count:,} records have failed, and one reprocess takes {FAILED_MAX:,}. Narrow the range",
        )
    if spans and call.request.method == "POST":
        result.reprocess = await _steer(call, found, if_steerings, reprocess=spans)
    return result


@routes.on(f"POST {_PATH}/reprocess/cancel")
async def cancel_reprocess(
    call: Call, namespace: str, flow_id: str, trigger_id: str, if_steerings: Serial | None = None
) -> Reprocess | None:
    """Drop what is left of a reprocess. The executions that it has started go on."""
    command = SteerPositions(
        namespace=namespace, flow_id=flow_id, trigger_id=trigger_id, if_steerings=if_steerings, cancel=True
    )
    return reprocess_of(call.accept(await call.ask(command)).cursor)


async def _steer(call: Call, found: Surveyed, if_steerings: int | None, **changes: Any) -> Reprocess | None:
    namespace, flow_id = names_of(found.revision)
    command = SteerPositions(
        namespace=namespace,
        flow_id=flow_id,
        trigger_id=found.trigger.id,
        if_revision=found.revision.revision,
        if_steerings=found.steerings if if_steerings is None else if_steerings,
        **changes,
    )
    return reprocess_of(call.accept(await call.ask(command)).cursor)
