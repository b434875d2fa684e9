"""Which addresses are this machine's own, and which its network's."""

from functools import lru_cache
from ipaddress import ip_address


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@lru_cache(maxsize=64)
def is_private(host: str) -> bool:
    try:
        return not ip_address(host).is_global
    except ValueError:
        return False
