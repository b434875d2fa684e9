"""The flow format as a JSON Schema, for editors.

It describes shapes and not the rules between fields, and it never asks for a plugin's property, which
`pluginDefaults` may supply: so it refuses less than the loader does.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from streams.flow.grammar.flow import FLOW, Grammar
from streams.flow.grammar.meanings import meaning_of
from streams.flow.grammar.shapes import Family, Field, Labels, ListOf, MapOf, Shape, Template, Type, Value
from streams.flow.properties import struct_fields
from streams.flow.spec import BY_TYPE, Refused, TaskSpec

Schema = dict[str, Any]
Place = tuple[str, ...]  # a type or a part of a flow, and the keys below it

_SCALAR = ["string", "number", "boolean"]  # YAML's `5` and `true` are accepted as text.
_JSON_TYPES: Mapping[Any, list[str]] = {
    str: _SCALAR,
    bool: ["boolean"],
    int: ["integer"],
    float: ["number"],
    Decimal: ["number"],
    list: ["array"],
    dict: ["object"],
}


def flow_schema(specs: Mapping[str, TaskSpec]) -> Schema:
    writer = _Writer(Grammar(specs))
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Flow"}
    return {**header, **writer.shape(FLOW, ("flow",)), "definitions": writer.definitions}


class _Writer:
    def __init__(self, grammar: Grammar) -> None:
        self.definitions: dict[str, Schema] = {}
        self._grammar = grammar
        self._struct_names: dict[type, str] = {}

    def shape(self, shape: Shape, place: Place, *, may_have_defaults: bool = False) -> Schema:
        properties = {name: self._field(field, (*place, name)) for name, field in shape.fields.items()}
        for old, current in shape.old_spellings.items():
            properties[old] = properties[current] | {"description": f"Deprecated: use `{current}`."}
        for name, reason in shape.ignored.items():
            verdict = "Not supported" if isinstance(reason, Refused) else "Has no effect"
            properties[name] = {"description": f"{verdict}: {reason}."}
        required = [
            name
            for name, field in shape.fields.items()
            if field.required
            and name not in shape.old_spellings.values()
            and (not may_have_defaults or name in ("id", "type"))
        ]
        schema = {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }
        return schema | ({"description": shape.description} if shape.description else {})

    def _field(self, field: Field, place: Place) -> Schema:
        schema = self._type(field.type, place)
        if field.filled and isinstance(field.type, ListOf):
            schema["minItems"] = 1
        if description := field.description or meaning_of(*place):
            schema["description"] = description
        if field.default is not None:
            schema["default"] = msgspec.to_builtins(field.default, enc_hook=str)
        return schema

    def _type(self, type_: Type, place: Place) -> Schema:
        match type_:
            case Value():
                limits = {
                    "minimum": type_.minimum,
                    "maxLength": type_.max_length,
                    "pattern": type_.pattern and f"^{type_.pattern}$",
                }
                return self._annotation(type_.annotation, place) | {
                    key: limit for key, limit in limits.items() if limit is not None
                }
            case Template():
                plain = {} if type_.annotation is str else self._annotation(type_.annotation, place)
                text = {"type": "string", "pattern": r"\{[{%]"} if "enum" in plain else {"type": "string"}
                return {"anyOf": [plain, text]} if plain else {}
            case ListOf():
                return {"type": "array", "items": self._type(type_.item, place)}
            case MapOf():
                return {"type": "object", "additionalProperties": self._type(type_.item, place)}
            case Labels():
                pair = {"type": "object", "required": ["key", "value"]}
                return {"type": ["object", "array"], "additionalProperties": {"type": _SCALAR}, "items": pair}
            case Shape():
                return self.shape(type_, place)
            case Family():
                if type_.noun not in self.definitions:
                    self.definitions[type_.noun] = {}  # Members refer back to their family.
                    self.definitions[type_.noun] = self._family(type_)
                return {"allOf": [{"$ref": f"#/definitions/{type_.noun}"}]}

    def _family(self, family: Family) -> Schema:
        """`if` and `then` let an editor report the faults of the one type that is meant."""
        names = self._grammar.names(family)
        shapes = {shape.name: shape for name in names if (shape := self._grammar.member(family, name))}
        is_plugin = family.noun in ("task", "trigger", "condition")
        cases = [
            _case(
                [shape.name, *shape.old_names],
                self.shape(shape, (shape.name if is_plugin else family.noun,), may_have_defaults=is_plugin),
            )
            for shape in shapes.values()
        ]
        return {
            "type": "object",
            "required": ["type"],
            "properties": {"type": {"enum": names, "description": meaning_of(family.noun, "type")}},
            "allOf": cases,
        }

    def _annotation(self, annotation: Any, place: Place) -> Schema:
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated and (structs := (getattr(arguments[-1], "extra", None) or {}).get(BY_TYPE)):
            cases = [_case([name], self._struct(each, (name,))) for name, each in structs().items()]
            kind = {"description": meaning_of(*place, "type")}
            return {"type": "object", "properties": {"type": kind}, "allOf": cases}
        if origin is Annotated:
            return self._annotation(arguments[0], place)
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin in (Union, UnionType):
            members = [self._annotation(each, place) for each in arguments if each is not NoneType]
            return {} if {} in members else members[0] if len(members) == 1 else {"anyOf": members}
        if _is_struct(origin):
            return self._struct(origin, place)
        if origin in (list, Sequence) and any(map(_is_struct, arguments)):
            return {"type": "array", "items": self._type(Template(arguments[0]), place)}
        if isinstance(origin, type) and issubclass(origin, Enum):
            return {"enum": list(origin.__members__)}
        if getattr(origin, "__module__", "") == "datetime":
            return {"type": ["string", "number"]}
        return {"type": _JSON_TYPES[origin]} if origin in _JSON_TYPES else {}

    def _struct(self, struct: type[msgspec.Struct], place: Place) -> Schema:
        """Many types share one, so it is written once. It allows other keys, which templates may make."""
        name = self._struct_names.setdefault(struct, f"{struct.__name__}{len(self._struct_names)}")
        if name not in self.definitions:
            described = self.definitions[name] = {"properties": {}}
            for key, each in struct_fields(struct).items():
                default = None if each.default is msgspec.NODEFAULT else each.default
                field = Field(Template(each.type), "", default=default)
                described["properties"][key] = self._field(field, (*place, key))
        return {"type": "object", "allOf": [{"$ref": f"#/definitions/{name}"}]}


def _case(types: list[str], then: Schema) -> Schema:
    return {"if": {"properties": {"type": {"enum": types}}, "required": ["type"]}, "then": then}


def _is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)
