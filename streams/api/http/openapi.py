"""The OpenAPI document, made from the routes themselves."""

import inspect
import re
from collections.abc import Callable, Sequence
from importlib.metadata import version
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

import msgspec
from starlette.responses import Response

from streams.api.errors import Error
from streams.api.http.routing import JSON, MULTIPART, PATH_PARTS, Operation
from streams.flow.spec import camel_case

Json = dict[str, Any]

_PART = re.compile(r"\{(\w+)\}")
_PART_SCHEMAS = {part: {"type": "string", "pattern": f"^{each}$"} for part, each in PATH_PARTS.items()}
_FORM = {"type": "object", "additionalProperties": {"type": "string"}}


def document(operations: Sequence[Operation]) -> Json:
    components: Json = {}

    def schema(kind: Any) -> Json:
        [found], named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        components.update(named)
        return found

    paths: Json = {}
    for each in operations:
        path = _PART.sub(lambda part: f"{{{camel_case(part[1])}}}", "/api/v1/{tenant}" + each.path)
        paths.setdefault(path, {})[each.method.lower()] = _describe(each, schema)
    schemes = {scheme: {"type": "http", "scheme": scheme} for scheme in ("basic", "bearer")}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Headrace", "version": version("headrace")},
        "security": [{}, *({scheme: []} for scheme in schemes)],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": schemes},
    }


def _describe(operation: Operation, schema: Callable[[Any], Json]) -> Json:
    in_path = [
        {"name": camel_case(part), "in": "path", "required": True, "schema": _PART_SCHEMAS[part]}
        for part in ["tenant", *_PART.findall(operation.path)]
    ]
    in_query = [
        {"name": each.encode_name, "in": "query", "required": each.required, "schema": _given(each, schema)}
        for each in operation.query
    ]
    result = operation.types["return"]
    if get_origin(result) is Annotated:  # The response is streamed, and the annotation gives its type.
        result = get_args(result)[1]
    success: Json = {"description": "Done"}
    if result is not NoneType:
        success["content"] = {operation.gives: {} if result is Response else {"schema": schema(result)}}
    described = {
        "operationId": camel_case(
            f"{operation.method.lower()}_" + re.sub(r"\W+", "_", operation.path).strip("_")
        ),
        "summary": (inspect.getdoc(operation.handler) or "").partition("\n")[0],
        "tags": [operation.handler.__module__.rpartition(".")[2]],
        "parameters": [*in_path, *in_query, *operation.extras],
        "responses": {
            str(operation.status): success,
            "default": {"description": "Refused", "content": {JSON: {"schema": schema(Error)}}},
        },
    }
    if operation.need:
        described["x-needs"] = operation.need._asdict()
    if operation.takes:
        body = _FORM if operation.takes == MULTIPART else {"type": "string"}
        described["requestBody"] = {"content": {operation.takes: {"schema": body}}}
    elif "body" in operation.types:
        described["requestBody"] = {
            "required": True,
            "content": {JSON: {"schema": schema(operation.types["body"])}},
        }
    return described


def _given(field: msgspec.structs.FieldInfo, schema: Callable[[Any], Json]) -> Json:
    """Returns the schema of a query parameter, which can be left out but cannot be null."""
    if field.default is None:
        return schema(get_args(field.type)[0])
    return schema(field.type) | ({} if field.required else {"default": field.default})
