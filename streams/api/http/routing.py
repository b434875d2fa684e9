"""Routes from typed functions. One signature gives the parsing, the checks and the OpenAPI document.

After the `Call`, a parameter is a part of the path if the path names it, the body if it is called
`body`, and otherwise a query parameter, spelled in camel case. A route that changes anything
refuses any other query parameter, since a misspelt one could make it do more than was asked.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from msgspec import Meta
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import QueryParams
from starlette.responses import Response

from streams.api.auth.needs import Need, need_of
from streams.api.auth.roles import TENANT
from streams.api.errors import ApiError
from streams.api.http import bodies
from streams.api.http.route_call import Call
from streams.api.limits import PAGE_SIZE_MAX

JSON = "application/json"
YAML = "application/x-yaml"
TEXT = "text/plain"
CSV = "text/csv"
BYTES = "application/octet-stream"
MULTIPART = "multipart/form-data"
EVENTS = "text/event-stream"

_GUARDS = ("If-Match", "If-None-Match", "If-Unmodified-Since")
_ID = "[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
_NAME = "[A-Za-z0-9][A-Za-z0-9._-]*"
# What each part of a path may be.
PATH_PARTS = {
    "tenant": TENANT,
    "execution_id": _ID,
    "namespace": _NAME.replace("*", "{0,149}"),
    "flow_id": _NAME.replace("*", "{0,99}"),
    "trigger_id": _NAME,
    "task_id": _NAME,
    "task_run_id": "[A-Za-z0-9][A-Za-z0-9._-]{0,149}",
    "pool": _NAME.replace("*", "{0,149}"),
    "key": "[^/]+",
    "server": _ID,
    "name": "[^/]+",
    "business_key": "(?s:.+)",  # It may hold a slash or a line break.
    "user": ".+",
    "subpath": ".+",
    "letter": "[0-9]{1,18}",
}
for _part, _pattern in PATH_PARTS.items():
    register_url_convertor(_part, type("Convertor", (PathConvertor,), {"regex": _pattern})())

Number = Annotated[int, Meta(ge=1, lt=2**31)]
PageSize = Annotated[int, Meta(ge=1, le=PAGE_SIZE_MAX)]
Instant = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
NAMES = "x-names"  # the key, in a parameter that stands for many, of the pattern of their names


@dataclass(frozen=True)
class Operation:
    method: str
    path: str  # under /api/v1/{tenant}
    handler: Callable[..., Awaitable[Any]]
    status: int
    takes: str | None  # the body's media type, unless it is JSON
    gives: str
    extras: tuple[Mapping[str, Any], ...]  # OpenAPI parameters that the handler reads itself

    @property
    def pattern(self) -> str:
        return re.sub(r"\{(\w+)\}", r"{\1:\1}", "/api/v1/{tenant}" + self.path)

    @cached_property
    def need(self) -> Need | None:
        return need_of(self.method, self.path)

    @property
    def changes(self) -> bool:
        """Whether it needs more than a viewer, as every route but a webhook does that changes anything."""
        return self.need is not None and self.need.role != "viewer"

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.handler, include_extras=True)

    @cached_property
    def query(self) -> tuple[msgspec.structs.FieldInfo, ...]:
        fields = [
            (name, self.types[name], msgspec.NODEFAULT if each.default is each.empty else each.default)
            for name, each in inspect.signature(self.handler).parameters.items()
            if name not in ("call", "body") and f"{{{name}}}" not in self.path
        ]
        return msgspec.structs.fields(msgspec.defstruct("Query", fields, rename="camel", kw_only=True))

    async def answer(self, call: Call) -> Response:
        request = call.request
        bodies.check_query_is_text(request)
        if self.changes or self.need is None:
            self._check_query(request.query_params)
        self._check_unsupported(request.query_params)
        for guard in _GUARDS if self.changes else ():
            if guard in request.headers and all(each["name"] != guard for each in self.extras):
                raise ApiError(422, f"This route does not honour the header `{guard}`, so nothing was done")
        arguments = {name: value for name, value in request.path_params.items() if name != "tenant"}
        for field in self.query:
            if given := request.query_params.getlist(field.encode_name):
                arguments[field.name] = _converted(field, given)
            elif field.required:
                raise ApiError(400, f"The query parameter `{field.encode_name}` is required")
        if "body" in self.types:
            body = bodies.text(await bodies.read(request), request.headers.get("content-type"))
            arguments["body"] = body if self.takes else bodies.from_json(body, self.types["body"])
        result = await self.handler(call, **arguments)
        if isinstance(result, Response):
            return result
        if result is None:
            return Response(status_code=self.status)
        return Response(await call.encode(result), self.status, media_type=JSON)

    def _check_unsupported(self, given: QueryParams) -> None:
        for extra in self.extras:
            for value in given.getlist(extra["name"]) if extra.get("deprecated") else ():
                if value not in extra["schema"]["enum"]:
                    raise ApiError(422, f"Headrace does not support `{extra['name']}={value}`")

    def _check_query(self, given: QueryParams) -> None:
        fields = {each.encode_name: each for each in self.query}
        extras = [each for each in self.extras if each["in"] == "query"]
        for name, value in given.multi_items():
            if name in fields:
                if fields[name].default != () and len(set(given.getlist(name))) > 1:
                    raise ApiError(422, f"The query parameter `{name}` is given more than one value")
                if fields[name].default is None and not value.strip():  # A variable was likely unset.
                    raise ApiError(422, f"The query parameter `{name}` is empty. Fill it in or leave it out")
                continue
            if not any(re.fullmatch(each.get(NAMES, each["name"]), name) for each in extras):
                known = ", ".join([*fields, *(each["name"] for each in extras if not each.get("deprecated"))])
                raise ApiError(
                    422, f"There is no query parameter `{name}`. This route takes {known or 'none'}"
                )


class Routes(list[Operation]):
    """A family of routes. The first that fits a request answers it."""

    def on(
        self,
        route: str,
        *,
        status: int = 200,
        takes: str | None = None,
        gives: str = JSON,
        extras: tuple[Mapping[str, Any], ...] = (),
    ) -> Callable[[Handler], Handler]:
        """Adds a route, written `METHOD /path`. It also needs a row in the table of `auth/needs.py`."""
        method, path = route.split()

        def add(handler: Handler) -> Handler:
            self.append(Operation(method, path, handler, status, takes, gives, extras))
            return handler

        return add


def header(name: str, description: str) -> Mapping[str, Any]:
    return {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}


def unsupported(name: str, *harmless: str) -> Mapping[str, Any]:
    """Declares a query parameter of Kestra's that is accepted only with a value that asks for nothing."""
    return {"name": name, "in": "query", "deprecated": True, "schema": {"enum": ["", *harmless]}}


def named_by(pattern: str, name: str, description: str) -> Mapping[str, Any]:
    """Declares all the query parameters whose names fit the pattern."""
    schema = {"type": "object", "additionalProperties": {"type": "string"}}
    return {"name": name, "in": "query", "description": description, "schema": schema, NAMES: pattern}


def _converted(field: msgspec.structs.FieldInfo, given: list[str]) -> Any:
    try:
        return msgspec.convert(given if field.default == () else given[0], field.type, strict=False)
    except msgspec.ValidationError as error:
        raise ApiError(422, f"The query parameter `{field.encode_name}` is wrong: {error}") from None
