"""What the runtime needs from a log. Apache Kafka and memory both provide it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Protocol, TypeVar

from msgspec import Struct

from streams.runtime.registry import SchemaRegistry

T = TypeVar("T")
Headers = list[tuple[str, bytes]]

# A broker's default limit is 1 MiB for a batch; this leaves room for a key, headers and framing.
RECORD_BYTES_MAX = 990_000
# A poll takes no more than this, and a loop stops fetching while its backlog is this large.
POLL_BYTES_MAX = 8_000_000
# With this header, a sender says that nobody waits for what comes of its record.
CAN_WAIT = ("can-wait", b"true")
# A record with this partition is for a user's topic, whose name has no prefix. Its key picks the partition.
OUTSIDE = -1


class Record(Struct, gc=False):
    """A record on its way to a topic, or, with an offset and a time, read from one."""

    topic: str
    partition: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    offset: int = -1
    time: int = 0

    def header(self, name: str) -> bytes | None:
        for found, value in self.headers:
            if found == name:
                return value
        return None


class Reader(Protocol):
    """Reads committed records from fixed partitions, outside any group."""

    # The next offset of each partition. It passes transaction markers, which no record shows.
    positions: dict[int, int]

    def poll(self, timeout: float, limit: int = 10_000) -> list[Record]: ...

    def close(self) -> None: ...


class Owner(Protocol):
    """Is told, during a member's poll, of the partitions that it gains and loses."""

    def assigned(self, partitions: Iterable[int]) -> None: ...

    def revoked(self, partitions: Iterable[int]) -> None: ...


class Member(Protocol):
    """A replica as a member of an agent's consumer group. A new partition gives no records until `seek`."""

    positions: dict[int, int]

    def poll(self, timeout: float, limit: int) -> list[Record]: ...

    def seek(self, partition: int, offset: int | None) -> None:
        """Reads on from an offset, or from the oldest record."""

    def pause(self, partition: int) -> None:
        """Gives no more of the partition's records until the next `seek`."""

    def commit(
        self, records: Sequence[Record], rows: Sequence[Record], offsets: Mapping[int, int]
    ) -> dict[int, int]:
        """Writes outputs, changelog rows and input offsets, all or none, unless this member is stale.

        Returns the offset after the last row of each changelog partition.
        """

    def close(self) -> None: ...


class Log(Protocol):
    """Topics and groups go by their plain names; the log adds the installation's prefix."""

    @property
    def schemas(self) -> SchemaRegistry | None: ...

    def now(self) -> int:
        """Returns milliseconds since 1970, by the broker's clock once anything has been written."""

    def skew(self) -> int:
        """Returns how many milliseconds this machine's clock is ahead of the broker's."""

    def partitions(self, topic: str) -> int: ...

    def identity(self, topic: str) -> str:
        """Returns an id that differs between clusters, and after a topic is deleted and made again."""

    def ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        """Returns the offsets after everything written so far, open transactions included."""

    def stable_end(self, topic: str, partition: int) -> int:
        """Returns the offset up to which a reader can read without waiting for a transaction to end."""

    def offset_at(self, topic: str, partition: int, time: int) -> int:
        """Returns the offset of the first record appended at or after the time, or else the end."""

    def write(self, records: Sequence[Record]) -> None:
        """Returns once the log has the records. It is not a transaction, and any thread may call it."""

    def check_outside(self, record: Record) -> None:
        """Raises Unwritable unless a member can expect to commit this record for a user's topic."""

    def reader(self, topic: str, positions: Mapping[int, int | None]) -> Reader:
        """Reads each partition from its position, or from the oldest record."""

    def join(self, group: str, topic: str, owner: Owner) -> Member: ...

    def settle(self, group: str, topic: str, partition: int) -> None:
        """Returns once no earlier owner of the partition can still commit."""

    def in_background(self, work: Callable[[], T]) -> Future[T]: ...

    def close(self) -> None: ...
