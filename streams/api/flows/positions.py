"""What a seek or a reprocess of a Kafka trigger would do. The API asks the trigger's cluster itself."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import product
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.engine.records.flows import Revision
from streams.engine.records.positions import Span
from streams.engine.times import to_millis
from streams.flow.model import Flow, Trigger
from streams.flow.properties import PropertyError, parse_instant
from streams.tasks import Cancelled, TaskError
from streams.tasks.triggers.kafka import KAFKA_TRIGGER
from streams.triggers.kafka.call import KafkaCall
from streams.triggers.kafka.context import Standing

RETRY_SECONDS = 2.0

EARLIEST, LATEST = "earliest", "latest"
POINT = "earliest, latest, an offset, or a time such as 2030-01-31T09:00:00Z"

_OFFSET_DIGITS_MAX = 18
_SELECTING = ("topic", "topicPattern")


class Point(NamedTuple):
    """A place in a partition."""

    word: str | None = None
    offset: int | None = None
    time: int | None = None

    @classmethod
    def read(cls, name: str, text: str) -> "Point":
        if (text := text.strip()).lower() in (EARLIEST, LATEST):
            return cls(word=text.lower())
        if text.isdecimal() and len(text) <= _OFFSET_DIGITS_MAX:
            return cls(offset=int(text))
        try:
            if ":" in text:  # Any other number must not pass for seconds since 1970.
                return cls(time=to_millis(parse_instant(text)))
        except PropertyError:
            pass
        raise ApiError(422, f"`{name}` must be {POINT}")

    def offset_in(self, where: Standing) -> int:
        if self.time is not None:
            return where.offsets_at[self.time]
        if self.offset is None:
            return where.oldest if self.word == EARLIEST else where.end
        if not where.oldest <= self.offset <= where.end:
            bounds = f"from {where.oldest} to {where.end}"
            raise ApiError(422, f"The offsets of partition {where.partition} go {bounds}, not {self.offset}")
        return self.offset


class Surveyed(NamedTuple):
    revision: Revision
    trigger: Trigger
    steerings: int
    is_reprocessing: bool
    partitions: list[Standing]
    shown_topics: Mapping[str, str]  # A topic's name may come from a secret.

    def narrowed(self, topic: str | None, numbers: Sequence[int], points: Sequence[Point]) -> "Surveyed":
        found = [each for each in self.partitions if topic in (None, each.topic)]
        if not found:
            raise ApiError(422, f"The trigger reads no topic {topic or 'that exists'}")
        if absent := set(numbers) - {each.partition for each in found}:
            raise ApiError(422, f"The trigger reads no partition {min(absent)}")
        found = [each for each in found if not numbers or each.partition in numbers]
        if len(found) > 1 and any(each.offset is not None for each in points):
            raise ApiError(
                422, "An offset is of one partition, so name that, and its topic if there are several"
            )
        return self._replace(partitions=found)


async def survey(call: Call, namespace: str, flow_id: str, trigger_id: str, *points: Point) -> Surveyed:
    revision = await call.revision(namespace, flow_id)
    trigger = call.flow(revision).trigger(trigger_id)
    if trigger is None:
        raise ApiError(404, f"The flow has no trigger {trigger_id}")
    if trigger.type != KAFKA_TRIGGER:
        raise ApiError(422, "Only a Kafka trigger has positions")
    if not call.may_add_guards:
        raise ApiError(503, "Triggers have positions only once every replica has been upgraded")
    times = [each.time for each in points if each.time is not None]
    deadline = time.monotonic() + RETRY_SECONDS
    while time.monotonic() < deadline:
        # Just after a deploy, the trigger's own replica may move its cursor meanwhile.
        with suppress(Cancelled):
            return await run_in_threadpool(_look, call, revision, trigger, times)
        await asyncio.sleep(RETRY_SECONDS / 20)
    raise ApiError(503, "The trigger has just changed, or no coordinator answers. Try again")


def _look(call: Call, revision: Revision, trigger: Trigger, times: list[int]) -> Surveyed:
    with closing(KafkaCall(call.backend.agents.client, revision, trigger)) as context:
        try:
            found = context.look(times)
        except TaskError as error:
            reason = call.shown(context.vault.seal_text(context.without_secrets(str(error))))
            raise ApiError(503, f"The trigger's partitions cannot be looked at: {reason}") from None
        shown = {each.topic: context.without_secrets(each.topic) for each in found}
        return Surveyed(revision, trigger, context.steerings, context.is_reprocessing, found, shown)


def span_of(where: Standing, start: Point, end: Point, only: Sequence[int] | None) -> Span:
    """It ends at the trigger's position at the latest, since the records after that have yet to run."""
    first, stop = start.offset_in(where), end.offset_in(where)
    if first > stop and not (start.word or end.word):
        raise ApiError(422, "The range ends before it begins")
    stop = max(first, min(stop, where.offset or 0))
    if only is None:
        return Span(offset=first, end=stop)
    if wanted := sorted(each for each in only if first <= each < stop):
        return Span(offset=wanted[0], end=wanted[-1] + 1, only=wanted)
    return Span(offset=first, end=first)


def unmoved(before: Flow, after: Flow) -> Iterator[str]:
    """Warns of each edit by which someone may expect to read a topic again."""
    for old, new in product(before.triggers, after.triggers):
        is_renamed = all(each.id != old.id for each in after.triggers)
        has_same_topics = all(old.properties.get(each) == new.properties.get(each) for each in _SELECTING)
        if old.type == new.type == KAFKA_TRIGGER and has_same_topics and (old.id == new.id or is_renamed):
            for name in ("since", "groupId"):
                if new.properties.get(name) not in (None, old.properties.get(name)):
                    yield (
                        f"The trigger `{new.id}` has another `{name}`, but goes on where the flow is in its "
                        "topics. Only `headrace trigger seek` moves a position"
                    )
