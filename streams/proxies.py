"""Which proxy the environment names for a URL. httpx's own choice fails on a range in `NO_PROXY`."""

import logging
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment

import httpx

_PORTS = {"http": 80, "https": 443}

logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs each URL, and one may hold a secret.


def transport_to(url: httpx.URL | str, verify: ssl.SSLContext | bool = True) -> httpx.HTTPTransport:
    """A client that is given a transport leaves the proxy variables alone."""
    proxy = proxy_for(httpx.URL(url))
    try:
        return httpx.HTTPTransport(verify, proxy=proxy)
    except (ValueError, ImportError, httpx.InvalidURL):  # Their messages would show the proxy's user.
        raise httpx.ProxyError("the proxy variable is not an http:// or https:// URL") from None


def proxy_for(url: httpx.URL) -> str | None:
    variables = getproxies_environment()
    proxy = variables.get(url.scheme) or variables.get("all")
    if not proxy or any(_covers(each, url) for each in variables.get("no", "").replace(",", " ").split()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, url: httpx.URL) -> bool:
    """An entry is `*`, an address, a range, or a domain with those under it. A host may have a port."""
    entry = entry.lower().removeprefix(f"{url.scheme}://")
    with suppress(ValueError):
        return ip_address(url.host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{url.port or _PORTS.get(url.scheme)}").strip("[]").lstrip("*.")
    return entry == "*" or f".{url.host}".endswith(f".{name}")
