"""`io.kestra.plugin.core.storage.*`: tasks on stored files, none of which holds a file in memory."""

import codecs
import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

from streams.pebble import TemplateError, from_ion, is_true
from streams.storage import MissingFile, execution_uri
from streams.storage.executions import delete_all_but_values
from streams.storage.uris import open_to_flows
from streams.tasks import Context, Inline, TaskError, Unrendered, task
from streams.tasks.core import batches
from streams.tasks.files.ion import encode_row, is_binary_ion
from streams.tasks.files.lines import MAX_LINE_LENGTH, encode_line, extension_of, read_lines
from streams.tasks.files.local import InputFiles, find_outputs, store_output_files, write_input_files
from streams.tasks.files.text import known_charset_and_zone

_NEW = "io.kestra.plugin.core.storage."
_OLD = "io.kestra.core.tasks.storages."
_REVERSED_AT_ONCE = 4 * 2**20
_LINE_OVERHEAD = 64


@task(_NEW + "Write")
def write(context: Context, *, content: str, extension: str = ".tmp") -> dict[str, Any]:
    """Stores text as a file."""
    with context.create(uri := context.new_uri(extension)) as file:
        file.write(content.encode())
    return {"uri": uri}


@task(_NEW + "Concat", aliases=[_OLD + "Concat"])
def concat(
    context: Context, *, files: list[str], separator: str = "", extension: str = ".tmp"
) -> dict[str, Any]:
    """Joins files into one, with the separator after each."""
    binary = {each for each in files if is_binary_ion(context, each)}
    as_text = binary if separator or binary != set(files) else ()  # Binary Ion cannot stand beside text.
    with context.create(uri := context.new_uri(extension)) as target:
        for each in files:
            if each in as_text:
                target.writelines(map(encode_line, read_lines(context, each)))
            else:
                with context.open(each) as source:
                    context.copy(source, target)
            target.write(separator.encode())
    return {"uri": uri}


@task(_NEW + "Size", aliases=[_OLD + "Size"])
def size(context: Context, *, uri: str) -> dict[str, Any]:
    """Gives a file's size in bytes."""
    return {"size": context.services.files.size(context.identity.tenant, uri)}


@task(_NEW + "Delete", aliases=[_OLD + "Delete"])
def delete(context: Context, *, uri: str, error_on_missing: bool = False) -> dict[str, Any]:
    """Deletes a file."""
    deleted = context.services.files.delete(context.identity.tenant, open_to_flows(uri))
    if error_on_missing and not deleted:
        raise MissingFile(uri)
    return {"uri": uri, "deleted": deleted}


@task(_NEW + "PurgeCurrentExecutionFiles", aliases=[_NEW + "PurgeExecution", _OLD + "PurgeExecution"])
def purge_current_execution_files(context: Context) -> dict[str, Any]:
    """Deletes all of this execution's files, those of its FILE inputs included."""
    who = context.identity
    folder = execution_uri(who.namespace, who.flow_id, who.execution_id)
    return {"uris": delete_all_but_values(context.services.files, who.tenant, folder)}


@task(_NEW + "LocalFiles", aliases=[_OLD + "LocalFiles"])
def local_files(
    context: Context, *, inputs: InputFiles | None = None, outputs: Sequence[str] = ()
) -> dict[str, Any]:
    """Writes files to the working directory, and moves files from it to the storage."""
    write_input_files(context, inputs)
    return {"uris": store_output_files(context, find_outputs(context, outputs))}


@task(_NEW + "Split", aliases=[_OLD + "Split"])
def split(context: Context, *, from_: str, batch: Annotated[batches.Batch, Inline]) -> dict[str, Any]:
    """Cuts a file into several, between lines."""
    prefix, suffix = context.new_uri("") + "-", extension_of(from_)
    count = batches.split(context, from_, batch, lambda number: f"{prefix}{number}{suffix}")
    return {"uris": [f"{prefix}{number}{suffix}" for number in range(count)]}


@task(_NEW + "Reverse", aliases=[_OLD + "Reverse"], rules=[known_charset_and_zone])
def reverse(context: Context, *, from_: str, separator: str = "\n", charset: str = "UTF-8") -> dict[str, Any]:
    """Writes a file's lines from last to first."""
    try:
        encode_line("", charset=charset)
    except LookupError:
        raise TaskError(f"{charset!r} is not a known charset, such as UTF-8 or ISO-8859-1") from None
    encoder = codecs.getincrementalencoder(charset)("surrogateescape")
    lines = read_lines(context, from_, charset)
    with (context.scratch_dir / "blocks").open("w+b") as spool:
        sizes = [
            spool.write("".join(line + separator for line in reversed(block)).encode(errors="surrogatepass"))
            for block in batches.in_blocks(lines, lambda line: len(line) + _LINE_OVERHEAD, _REVERSED_AT_ONCE)
        ]
        with context.create(uri := context.new_uri(extension_of(from_))) as target:
            for size in reversed(sizes):
                context.check_cancelled()
                start = spool.seek(-size, io.SEEK_CUR)
                target.write(encoder.encode(spool.read(size).decode(errors="surrogatepass")))
                spool.seek(start)
    return {"uri": uri}


@task(_NEW + "FilterItems", aliases=[_OLD + "FilterItems"])
def filter_items(
    context: Context,
    *,
    from_: str,
    filter_condition: Annotated[str, Unrendered],
    filter_type: Literal["INCLUDE", "EXCLUDE"] = "INCLUDE",
    error_or_null_behavior: Literal["FAIL", "INCLUDE", "EXCLUDE"] = "FAIL",
) -> dict[str, Any]:
    """Keeps or drops the items of an Ion file by a condition on their fields."""

    def is_kept(number: int, item: dict[str, Any]) -> bool:
        try:
            return is_true(context.render(filter_condition, item)) == (filter_type == "INCLUDE")
        except TemplateError as error:
            if error_or_null_behavior == "FAIL":
                raise TaskError(f"`filterCondition` fails on line {number}: {error}") from None
            return error_or_null_behavior == "INCLUDE"

    lines = _item_lines(context, from_)
    return _write_items(context, ((line, is_kept(number, _item(number, line))) for number, line in lines))


@task(_NEW + "DeduplicateItems", aliases=[_OLD + "DeduplicateItems"])
def deduplicate_items(context: Context, *, from_: str, expr: Annotated[str, Unrendered]) -> dict[str, Any]:
    """Keeps the last item of an Ion file for each key."""
    last_line: dict[bytes, int] = {}  # The keys are digests, so that long ones cost no memory.
    for number, line in _item_lines(context, from_):
        try:
            key = context.render(expr, _item(number, line))
        except TemplateError as error:
            raise TaskError(f"`expr` fails on line {number}: {error}") from None
        last_line[hashlib.blake2b(encode_line(key), digest_size=16).digest()] = number
    kept = set(last_line.values())
    outputs = _write_items(context, ((line, number in kept) for number, line in _item_lines(context, from_)))
    return {**outputs, "numKeys": len(kept)}


def _item_lines(context: Context, uri: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(read_lines(context, uri), 1) if line.strip())


def _item(number: int, line: str) -> dict[str, Any]:
    try:
        item = from_ion(line)
    except TemplateError as error:
        raise TaskError(f"line {number} is not Ion or JSON: {error}") from None
    if not isinstance(item, dict):
        raise TaskError(f"line {number} is not a map; the file must hold one Ion or JSON object on each line")
    return item


def _write_items(context: Context, verdicts: Iterable[tuple[str, bool]]) -> dict[str, Any]:
    from amazon.ion.simpleion import loads

    processed = dropped = 0
    with context.create(uri := context.new_uri(".ion")) as file:
        for line, is_kept in verdicts:
            processed += 1
            if not is_kept:
                dropped += 1
            elif context.identity.dialect == "1.3":
                file.write(encode_line(line))
            else:
                rows = loads(encode_line(line), single_value=False, text_buffer_size_limit=MAX_LINE_LENGTH)
                file.writelines(encode_row(context, row) for row in rows)
    return {"uri": uri, "processedItemsTotal": processed, "droppedItemsTotal": dropped}
