"""`io.kestra.plugin.redis.list.*`."""

import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from math import inf
from typing import Annotated, Any

import msgspec

from streams.flow.unquoted import TextOrAny
from streams.tasks import Context, TaskError, task
from streams.tasks.families.once import Once
from streams.tasks.families.redis.connection import (
    NO_RECEIPT,
    PREFIX,
    Redis,
    SerdeType,
    connect,
    deserialize,
    serialize,
)
from streams.tasks.files.rows import read_rows, write_rows

_PAGE = 1000
_Count = Annotated[int, msgspec.Meta(ge=1)]


@task(PREFIX + "list.ListPush", aliases=[PREFIX + "ListPush"])
def push(
    context: Context,
    *,
    url: str,
    key: str,
    from_: list[TextOrAny] | str,
    serde_type: SerdeType = "STRING",
    batch_size: _Count = 500,
) -> dict[str, Any]:
    """Pushes a list, or the rows of an Ion file, onto the head of a list of Redis: all of them, or none."""
    once = Once(context, "push")

    def send() -> dict[str, Any]:
        rows = read_rows(context, from_.strip()) if isinstance(from_, str) else from_
        values, count = (serialize(row, serde_type) for row in rows), 0
        redis.call("MULTI")
        while batch := list(islice(values, batch_size)):
            redis.call("LPUSH", key, *batch)
            count += len(batch)
        with once.committing(NO_RECEIPT):
            redis.call("EXEC")
        return {"count": count}

    with connect(context, url) as redis:
        return once.run(send)


@task(PREFIX + "list.ListPop", aliases=[PREFIX + "ListPop"])
def pop(
    context: Context,
    *,
    url: str,
    key: str,
    serde_type: SerdeType = "STRING",
    max_records: _Count | None = None,
    max_duration: timedelta | None = None,
    count: _Count = 100,
) -> dict[str, Any]:
    """Takes values from the head of a list of Redis, and stores them as an Ion file."""
    if max_records is None and max_duration is None:
        raise TaskError("give `maxRecords` or `maxDuration`")
    # Values wait in this list until their file is noted, so that the next delivery finds them if need be.
    held = f"{key}:held:{context.identity.idempotency_key}"
    outputs = context.note
    try:
        with connect(context, url) as redis:
            if not outputs:
                deadline = time.monotonic() + (inf if max_duration is None else max_duration.total_seconds())
                _hold(redis, key, held, max_records or inf, deadline, min(count, _PAGE))
                stored = write_rows(context, (deserialize(each, serde_type) for each in _values(redis, held)))
                context.leave_note(noted := {"uri": stored["uri"], "count": stored["size"]})
                outputs = noted
            # A paused worker that wakes may have added to it since it was read.
            redis.call("LTRIM", held, outputs["count"], -1)
            _give_back(redis, held, key)
            return outputs
    except BaseException as failure:
        if outputs and isinstance(failure, TaskError):  # Only the file may have them by now.
            context.log("WARN", f"the values are stored, and the list {held!r} may be left over: {failure}")
            return outputs
        if not context.is_let_go:
            try:
                with connect(None, url) as redis:
                    _give_back(redis, held, key)
            except TaskError as error:
                context.log("WARN", f"any values that were taken are still in the list {held!r}: {error}")
        raise


def _hold(redis: Redis, key: str, held: str, most: float, deadline: float, at_a_time: int) -> None:
    count = redis.call("LLEN", held)
    while (wanted := int(min(at_a_time, most - count))) > 0:
        moved = redis.call_all([["LMOVE", key, held, "LEFT", "RIGHT"]] * wanted)
        if None in moved or time.monotonic() > deadline:
            return
        count += wanted


def _values(redis: Redis, key: str) -> Iterator[bytes]:
    for start in range(0, redis.call("LLEN", key), _PAGE):
        yield from redis.call("LRANGE", key, start, start + _PAGE - 1)


def _give_back(redis: Redis, held: str, key: str) -> None:
    while count := min(redis.call("LLEN", held), _PAGE):
        redis.call_all([["LMOVE", held, key, "RIGHT", "LEFT"]] * count)
