"""What all records share. Times are milliseconds since 1970."""

from msgspec import Struct

MAIN_TENANT = "main"


class Part(Struct, rename="camel", omit_defaults=True, kw_only=True, gc=False):
    """A structure inside a record or a row."""


class Row(Part, tag=True, kw_only=True):
    """A value in a table."""


class Message(Part, tag=True, kw_only=True):
    """A record on a topic. `topics.yaml` says which."""

    @property
    def key(self) -> str:
        raise NotImplementedError

    @property
    def route(self) -> str:
        return self.key


def flow_key(tenant: str, namespace: str, flow_id: str) -> str:
    return f"{tenant}:{namespace}:{flow_id}"
