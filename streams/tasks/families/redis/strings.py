"""`io.kestra.plugin.redis.string.*`."""

from datetime import datetime, timedelta
from decimal import Decimal
from math import ceil
from typing import Any

import msgspec

from streams import exact_json
from streams.flow.unquoted import TextOrAny
from streams.tasks import Context, TaskError, task
from streams.tasks.families.once import Once
from streams.tasks.families.redis.connection import (
    NO_RECEIPT,
    PREFIX,
    Command,
    Redis,
    SerdeType,
    connect,
    deserialize,
    serialize,
)


class Expiry(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    expiration_duration: timedelta | None = None
    expiration_date: datetime | None = None

    def words(self) -> list[str | int]:
        """The options of SET that ask for it."""
        if self.expiration_duration is None:
            return ["PXAT", ceil(self.expiration_date.timestamp() * 1000)] if self.expiration_date else []
        if self.expiration_date or not self.expiration_duration:
            raise TaskError("give an `expirationDuration` above zero, or an `expirationDate`, but not both")
        return ["PX", ceil(self.expiration_duration / timedelta(milliseconds=1))]


class SetOptions(Expiry):
    must_not_exist: bool = False
    must_exist: bool = False
    keep_ttl: bool = False

    def words(self) -> list[str | int]:
        expiry = super().words()
        if (self.keep_ttl and expiry) or (self.must_exist and self.must_not_exist):
            raise TaskError("`keepTtl` excludes an expiration, and `mustExist` excludes `mustNotExist`")
        flags = {"NX": self.must_not_exist, "XX": self.must_exist, "KEEPTTL": self.keep_ttl}
        return [*expiry, *(word for word, is_set in flags.items() if is_set)]


@task(PREFIX + "string.Get", aliases=[PREFIX + "Get"])
def get(
    context: Context, *, url: str, key: str, serde_type: SerdeType = "STRING", failed_on_missing: bool = False
) -> dict[str, Any]:
    """Reads a key of Redis."""
    with connect(context, url) as redis:
        stored = redis.call("GET", key)
    if stored is None and failed_on_missing:
        raise TaskError(f"Redis has no key {key!r}")
    return {"key": key} | ({} if stored is None else {"data": deserialize(stored, serde_type)})


@task(PREFIX + "string.Set", aliases=[PREFIX + "Set"])
def set_(
    context: Context,
    *,
    url: str,
    key: str,
    value: TextOrAny,
    serde_type: SerdeType = "STRING",
    options: SetOptions | None = None,
    get: bool = False,
) -> dict[str, Any]:
    """Writes a key of Redis."""
    command: Command = ["SET", key, serialize(value, serde_type), *(options.words() if options else ())]
    once = Once(context, "command")

    def swap() -> dict[str, Any]:
        [old] = _commit(once, redis, [[*command, "GET"]])
        return {} if old is None else {"oldValue": deserialize(old, "STRING")}

    with connect(context, url) as redis:
        if get:  # A repeat would give the new value as the old one.
            return once.run(swap)
        redis.call(*command)
    return {}


@task(PREFIX + "string.Increment")
def increment(
    context: Context, *, url: str, key: str, amount: Decimal = Decimal(1), options: Expiry | None = None
) -> dict[str, Any]:
    """Adds to the number at a key of Redis."""
    expiry = options.words() if options else []
    then: list[Command] = (
        [["PEXPIRE" if expiry[0] == "PX" else "PEXPIREAT", key, expiry[1]]] if expiry else []
    )
    once = Once(context, "command")

    def add() -> dict[str, Any]:
        # INCRBY refuses a key that holds a fraction, and INCRBYFLOAT would round a long whole number.
        is_whole = amount == int(amount) and b"." not in (redis.call("GET", key) or b"")
        command: Command = ["INCRBY", key, int(amount)] if is_whole else ["INCRBYFLOAT", key, f"{amount:f}"]
        total = _commit(once, redis, [command, *then])[0]
        return {"key": key, "value": total if isinstance(total, int) else exact_json.decode(total)}

    with connect(context, url) as redis:
        return once.run(add)


@task(PREFIX + "string.Delete", aliases=[PREFIX + "Delete"])
def delete(context: Context, *, url: str, keys: list[str], failed_on_missing: bool = False) -> dict[str, Any]:
    """Deletes keys of Redis."""
    once = Once(context, "command")
    with connect(context, url) as redis:
        outputs = once.run(lambda: {"count": _commit(once, redis, [["DEL", *keys]])[0] if keys else 0})
    if failed_on_missing and outputs["count"] < len(set(keys)):
        raise TaskError(f"only {outputs['count']} of the {len(set(keys))} keys were there to delete", outputs)
    return outputs


@task(PREFIX + "string.Ttl")
def ttl(context: Context, *, url: str, key: str) -> dict[str, Any]:
    """Gives the seconds until a key of Redis expires: -1 if it never does, and -2 if there is no such key."""
    with connect(context, url) as redis:
        return {"key": key, "ttl": redis.call("TTL", key)}


def _commit(once: Once, redis: Redis, commands: list[Command]) -> list[Any]:
    redis.call_all([["MULTI"], *commands])
    with once.committing(NO_RECEIPT):
        answers: list[Any] = redis.call("EXEC")
    return answers
