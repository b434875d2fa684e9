"""Kafka's Java partitioner, which librdkafka has too but does not offer to callers."""

from functools import lru_cache
from struct import unpack_from

_MIX = 0x5BD1E995
_SEED = 0x9747B28C
_WORD = 0xFFFFFFFF


@lru_cache(maxsize=1 << 14)
def murmur2(key: str) -> int:
    """The key's hash, made positive: its partition is this modulo the partition count."""
    data = key.encode()
    words, rest = divmod(len(data), 4)
    digest = _SEED ^ len(data)
    for word in unpack_from(f"<{words}I", data):
        word = word * _MIX & _WORD
        digest = (digest * _MIX ^ (word ^ word >> 24) * _MIX) & _WORD
    if rest:
        digest = (digest ^ int.from_bytes(data[-rest:], "little")) * _MIX & _WORD
    digest = (digest ^ digest >> 13) * _MIX & _WORD
    return (digest ^ digest >> 15) & 0x7FFFFFFF
