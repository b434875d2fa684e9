"""A small JSON map that the API keeps in a tenant's storage, for what has no other place."""

from collections.abc import Callable
from typing import Any, NamedTuple

from streams import exact_json
from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.api.limits import BODY_BYTES_MAX


class Notes(NamedTuple):
    """Its methods block on storage."""

    call: Call
    uri: str

    def read(self) -> dict[str, Any]:
        return _decoded(self.call.files.read(self.call.tenant, self.uri))

    def change(self, changed: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """No other change comes between the read and the write, on any replica."""

        def rewritten(stored: bytes | None) -> bytes | None:
            content = exact_json.encode(notes := changed(_decoded(stored)))
            if len(content) > BODY_BYTES_MAX:
                raise ApiError(413, f"{self.uri} would be over the limit of {BODY_BYTES_MAX:,} bytes")
            return content if notes else None

        self.call.files.rewrite(self.call.tenant, self.uri, rewritten)


def _decoded(stored: bytes | None) -> dict[str, Any]:
    notes: dict[str, Any] = exact_json.decode(stored or b"{}")
    return notes
