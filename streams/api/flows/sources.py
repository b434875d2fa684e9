"""The YAML of flows: the files in a request, and changes to a source that keep its comments."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import Request

from streams.api.errors import ApiError
from streams.api.http import bodies
from streams.api.limits import BODY_BYTES_MAX
from streams.flow.limits import MAX_DEPTH, MAX_SOURCE_SIZE


class FlowFile(NamedTuple):
    name: str | None  # A body that is not a form has none.
    text: str


async def flow_files(request: Request) -> list[FlowFile]:
    """Returns the body or else each part of its form, and of a ZIP each YAML file."""
    content_type = request.headers.get("content-type", "")
    if not content_type.lower().startswith("multipart/form-data"):
        return [FlowFile(None, bodies.text(await bodies.read(request), content_type))]
    async with bodies.form(request) as form:
        if files := await run_in_threadpool(_files_of, form):
            return files
    raise ApiError(422, "The form holds no flow. Send YAML files, or a ZIP of them")


def with_value(source: str, key: str, value: str) -> str:
    """Sets a top-level key of each flow to a piece of YAML. What cannot be read is left to the loader."""
    pieces, end = list[str](), 0
    with suppress(yaml.YAMLError):
        for start, stop, after in _places(source, key) if len(source) <= MAX_SOURCE_SIZE else ():
            pieces += source[end:start], f"{key}: {value}{after}"
            end = stop
    return "".join(pieces) + source[end:]


def _places(source: str, key: str) -> Iterator[tuple[int, int, str]]:
    """Yields the span of the key and its value in each document, or else a place for them and a separator."""
    depth, top = 0, list[yaml.NodeEvent]()
    for event in yaml.parse(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        if isinstance(event, yaml.NodeEvent) and depth <= 1:
            top.append(event)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            return
        if isinstance(event, yaml.DocumentEndEvent):
            (root, *entries), top = top, []
            if isinstance(root, yaml.MappingStartEvent) and entries:
                yield _place(source, key, entries, bool(root.flow_style))


def _place(source: str, key: str, entries: list[Any], is_in_braces: bool) -> tuple[int, int, str]:
    for name, value in zip(entries[::2], entries[1::2], strict=True):
        if getattr(name, "value", None) == key:
            start = name.start_mark.index
            return start, start + len(source[start : value.end_mark.index].rstrip()), ""
    first, line_end = entries[0].start_mark, "\r\n" if "\r\n" in source else "\n"
    return first.index, first.index, ", " if is_in_braces else line_end + " " * first.column


def _files_of(form: FormData) -> list[FlowFile]:
    files, room = [], BODY_BYTES_MAX
    for name, content, content_type in _contents(form):
        if (room := room - len(content)) < 0:
            raise ApiError(413, f"The flows are over the limit of {BODY_BYTES_MAX:,} bytes in all")
        files.append(FlowFile(name, bodies.text(content, content_type, f"The file `{name}`")))
    return files


def _contents(form: FormData) -> Iterator[tuple[str, bytes, str | None]]:
    for field, part in form.multi_items():
        if isinstance(part, str):
            yield field, part.encode(), None
        elif bodies.is_zip(part):
            with bodies.zip_files(part.file) as (archive, members):
                for each in members:
                    # macOS adds a hidden twin of each file, which is not YAML.
                    if each.filename.lower().endswith((".yml", ".yaml")) and "/._" not in f"/{each.filename}":
                        with archive.open(each) as file:
                            yield each.filename, file.read(BODY_BYTES_MAX + 1), None
        else:
            yield part.filename or field, part.file.read(BODY_BYTES_MAX + 1), part.content_type
