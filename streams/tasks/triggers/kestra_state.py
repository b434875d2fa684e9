"""The key in which one of Kestra's triggers lists what it has seen, as `headrace import` brings it."""

from streams.storage import KvEntry


def default_state_key(namespace: str, flow_id: str, trigger_id: str) -> str:
    return f"{namespace}_{flow_id}_{trigger_id}"


def is_imported_state(entry: KvEntry) -> bool:
    """Kestra stores the list as bytes, and its API gives those as text."""
    return entry.description == "trigger state" and isinstance(entry.value, str)
