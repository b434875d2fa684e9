"""`io.kestra.plugin.serdes.parquet.*`: between Parquet and Ion, a group of rows at a time."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, Any, Literal

import msgspec

from streams.storage.extras import require_extra
from streams.tasks import Context, Inline, TaskError, task
from streams.tasks.families.serdes.avro import IGNORED, Records, Source
from streams.tasks.families.serdes.avro_values import Schema
from streams.tasks.files.damage import reading
from streams.tasks.files.rows import write_rows

MAX_GROUP_BYTES = 128 * 2**20  # A group is held in memory until it is written.

_PREFIX = "io.kestra.plugin.serdes.parquet."
_BATCH_ROWS = 1000
_Bytes = Annotated[int, msgspec.Meta(ge=1)]
# Arrow's names for Avro's types. A logical type goes before the type that it is stored as.
_ARROW_NAMES = {
    "null": "null",
    "boolean": "bool",
    "int": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
    "string": "string",
    "enum": "string",
    "uuid": "string",
    "bytes": "binary",
    "fixed": "binary",
    "date": "date32",
    "time-millis": "time32[ms]",
    "time-micros": "time64[us]",
    "local-timestamp-millis": "timestamp[ms]",
    "local-timestamp-micros": "timestamp[us]",
}


@task(_PREFIX + "IonToParquet", aliases=[_PREFIX + "ParquetWriter"], ignored=IGNORED)
def ion_to_parquet(
    context: Context,
    *,
    source: Annotated[Source, Inline],
    compression_codec: Literal["UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"] = "GZIP",
    parquet_version: Literal["V1", "V2"] = "V2",
    row_group_size: _Bytes = MAX_GROUP_BYTES,
    page_size: _Bytes = 2**20,
    dictionary_page_size: _Bytes = 2**20,
) -> dict[str, Any]:
    """Converts Ion to Parquet. `schema` is an Avro schema; without it, one is inferred."""
    require_extra("parquet", "pyarrow")
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    records = Records(context, source)
    schema = pa.schema(_arrow_type(records.schema, records.named, ()))
    options = {
        "compression": "NONE" if compression_codec == "UNCOMPRESSED" else compression_codec,
        "data_page_version": "2.0" if parquet_version == "V2" else "1.0",
        "data_page_size": page_size,
        "dictionary_pagesize_limit": dictionary_page_size,
    }
    rows, group, group_bytes = iter(records), [], 0
    with (
        context.create(uri := context.new_uri(".parquet")) as file,
        ParquetWriter(file, schema, **options) as writer,
    ):
        while batch := list(islice(rows, _BATCH_ROWS)):
            group.append(pa.RecordBatch.from_pylist(batch, schema))
            if (group_bytes := group_bytes + group[-1].nbytes) >= min(row_group_size, MAX_GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(group))
                group, group_bytes = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
    return {"uri": uri, "size": records.size}


def _arrow_type(schema: Schema, named: dict[str, Schema], around: tuple[str, ...]) -> Any:
    """`around` names the records that hold this type."""
    import pyarrow as pa

    if isinstance(schema, list):
        if len(branches := [each for each in schema if each != "null"]) > 1:
            raise TaskError("a column of Parquet has one type, so a union in `schema` can only add null")
        return _arrow_type(branches[0] if branches else "null", named, around)
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    match schema.get("logicalType"), schema["type"]:
        case "decimal", _:
            digits = schema["precision"]
            return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, schema.get("scale", 0))
        case "timestamp-millis" | "timestamp-micros" as name, _:
            return pa.timestamp("ms" if name.endswith("millis") else "us", "UTC")
        case _, "array":
            return pa.list_(_arrow_type(schema["items"], named, around))
        case _, "map":
            return pa.map_(pa.string(), _arrow_type(schema["values"], named, around))
        case _, "record":
            if schema["name"] in around:
                raise TaskError(f"in Parquet, the record {schema['name']} cannot hold itself")
            inside = (*around, schema["name"])
            kinds = {each["name"]: each["type"] for each in schema["fields"]}
            return pa.struct(
                pa.field(
                    name,
                    _arrow_type(kind, named, inside),
                    kind == "null" or (isinstance(kind, list) and "null" in kind),
                )
                for name, kind in kinds.items()
            )
    return pa.type_for_alias(_ARROW_NAMES.get(schema.get("logicalType")) or _ARROW_NAMES[schema["type"]])


@task(_PREFIX + "ParquetToIon", aliases=[_PREFIX + "ParquetReader"])
def parquet_to_ion(context: Context, *, from_: str) -> dict[str, Any]:
    """Converts Parquet to Ion."""
    require_extra("parquet", "pyarrow")
    from pyarrow.parquet import ParquetFile

    def rows() -> Iterator[dict[str, Any]]:
        with reading(from_, "Parquet"):
            # Spark's old timestamps hold microseconds, and in nanoseconds the year 9999 would overflow.
            table = ParquetFile(file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us")
            if len(set(names := table.schema_arrow.names)) < len(names):
                raise ValueError("two of its columns have one name")
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                for values in zip(*map(_values, batch.columns), strict=True):
                    yield dict(zip(names, values, strict=True))

    with context.open(from_) as file:
        return write_rows(context, rows())


def _values(column: Any) -> list[Any]:
    """Python's times have no nanoseconds, so a time that needs them becomes text."""
    import pyarrow as pa

    def in_microseconds(kind: Any) -> Any:
        return (
            pa.timestamp("us", kind.tz)
            if pa.types.is_timestamp(kind)
            else pa.type_for_alias(str(kind).replace("ns", "us"))
        )

    try:
        exact = column.cast(_retyped(column.type, in_microseconds))
    except pa.ArrowInvalid:
        exact = column.cast(_retyped(column.type, lambda _: pa.string()))
    values: list[Any] = exact.to_pylist(maps_as_pydicts="strict")
    return values


def _retyped(kind: Any, replace: Callable[[Any], Any]) -> Any:
    """The type with each of its parts that counts nanoseconds replaced."""
    import pyarrow as pa

    if "[ns" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(each.with_type(_retyped(each.type, replace)) for each in kind)
    if pa.types.is_map(kind):
        return pa.map_(_retyped(kind.key_type, replace), _retyped(kind.item_type, replace))
    return pa.large_list(_retyped(kind.value_type, replace)) if pa.types.is_nested(kind) else replace(kind)
