"""`io.kestra.plugin.serdes.avro.*`: between Avro's container files and Ion, a row at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from streams import exact_json
from streams.tasks import Context, Inline, Refused, TaskError, task
from streams.tasks.families.serdes.avro_inference import infer_schema
from streams.tasks.families.serdes.avro_values import NULL_WORDS, Fitter, Schema, Spellings
from streams.tasks.families.serdes.csv_reading import BAD_LINES_LOGGED
from streams.tasks.files.damage import reading
from streams.tasks.files.rows import read_rows, write_rows

IGNORED = {"numberOfRowsToScan": "a schema is inferred from all the rows"}

_PREFIX = "io.kestra.plugin.serdes.avro."


@dataclass(kw_only=True)
class Source(Spellings):
    """An Ion file, and the Avro schema that its rows must fit."""

    from_: str
    schema: str | None = None
    infer_all_fields: bool = False
    on_bad_lines: Literal["ERROR", "WARN", "SKIP"] = "ERROR"


class Records:
    """The rows of a source, fitted to its schema. `size` counts those that have been given out."""

    def __init__(self, context: Context, source: Source) -> None:
        from fastavro import parse_schema
        from fastavro.schema import SchemaParseException, UnknownType

        self._context, self._source = context, source
        self.size = 0
        self.named: dict[str, Schema] = {}
        # Without a schema, text such as the country code NA is null only if the flow asks for that.
        by_default = NULL_WORDS if source.schema is not None or source.infer_all_fields else []
        null_words = by_default if source.null_values is None else source.null_values
        inferred = infer_schema(read_rows(context, source.from_)) if source.schema is None else None
        try:
            self.written: Schema = inferred or exact_json.decode((source.schema or "").removeprefix("\ufeff"))
            self.schema: Schema = parse_schema(self.written, self.named)
            if not isinstance(self.schema, dict) or self.schema["type"] != "record":
                raise ValueError("its type must be `record`")
            self._fit = Fitter(source, null_words, self.named).of(self.schema)
        except (SchemaParseException, UnknownType, ValueError, KeyError, TypeError, AttributeError) as error:
            raise TaskError(f"`schema` is not an Avro schema: {type(error).__name__}: {error}") from None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        context, policy, skipped = self._context, self._source.on_bad_lines, 0
        for number, row in enumerate(read_rows(context, self._source.from_), 1):
            try:
                record = self._fit(row)
            except ValueError as error:
                fault = f"row {number} does not fit the schema: {error}"
                if policy == "ERROR":
                    raise TaskError(fault) from None
                if policy == "WARN" and skipped < BAD_LINES_LOGGED:
                    context.log("WARN", f"{fault}, so it is skipped")
                skipped += 1
            else:
                self.size += 1
                yield record
        if skipped:
            context.log("WARN" if policy == "WARN" else "INFO", f"Bad rows skipped: {skipped:,}")


@task(_PREFIX + "IonToAvro", aliases=[_PREFIX + "AvroWriter"], ignored=IGNORED)
def ion_to_avro(context: Context, *, source: Annotated[Source, Inline]) -> dict[str, Any]:
    """Converts Ion to Avro. Without a `schema`, one is inferred."""
    import fastavro

    records = Records(context, source)
    for each in (each for kind in records.named.values() for each in kind.get("fields", ())):
        if not re.fullmatch(r"[^\W\d]\w*", each["name"]):
            raise TaskError(
                f"Avro has no field name such as {each['name']!r}; give a `schema` with it in `aliases`"
            )
    with context.create(uri := context.new_uri(".avro")) as file:
        fastavro.writer(file, records.written, records)
    return {"uri": uri, "size": records.size}


@task(
    _PREFIX + "AvroToIon",
    aliases=[_PREFIX + "AvroReader"],
    ignored={"onBadLines": Refused("a damaged file always fails the task", lambda value: value == "ERROR")},
)
def avro_to_ion(context: Context, *, from_: str) -> dict[str, Any]:
    """Converts Avro to Ion."""
    import fastavro

    def rows() -> Iterator[Any]:
        with reading(from_, "Avro"):
            if not fastavro.is_avro(file):
                raise ValueError("it does not begin as an Avro file does")
            file.seek(0)
            yield from fastavro.reader(file)

    with context.open(from_) as file:
        return write_rows(context, rows())
