"""Sends a stored file, a ZIP or a table. As an attachment, none can run with this server's origin."""

import csv
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response, StreamingResponse

from streams import exact_json
from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.api.http.routing import BYTES, CSV
from streams.api.limits import BULK_MAX
from streams.history import Page

CHUNK_BYTES = 2**18

_HEADERS = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


async def download(call: Call, uri: str) -> Response:
    return _sent(await run_in_threadpool(call.files.open, call.tenant, uri))


async def download_zip(files: Iterable[tuple[str, IO[bytes]]]) -> Response:
    """Packs the files on disk first, so that a failure gets its status. It closes each one."""

    def pack() -> IO[bytes]:
        packed = TemporaryFile()  # noqa: SIM115
        with ZipFile(packed, "w", ZIP_DEFLATED) as archive:
            for name, file in files:
                with file, archive.open(name, "w", force_zip64=True) as member:
                    shutil.copyfileobj(file, member)
        return packed

    return _sent(await run_in_threadpool(pack))


async def download_csv(call: Call, page: Page[Any], columns: Sequence[str]) -> Response:
    """Sends a row for each result. A column is a field of its JSON, or a dotted path to one."""
    if page.total > BULK_MAX:
        raise ApiError(422, f"More than the limit of {BULK_MAX:,} rows match. Narrow the filters")
    shown = await call.encode(page.results)

    def table() -> str:
        writer = csv.writer(text := StringIO())
        writer.writerow(columns)
        writer.writerows([_cell(row, column) for column in columns] for row in exact_json.decode(shown))
        return text.getvalue()

    return Response(await run_in_threadpool(table), headers=_HEADERS, media_type=CSV)


def _cell(value: Any, column: str) -> str:
    for name in column.split("."):
        if (value := value.get(name)) is None:
            return ""
    if not isinstance(value, str):
        return exact_json.encode(value).decode()
    return f"'{value}" if value.startswith(_FORMULA_STARTS) else value  # A spreadsheet would run a formula.


def _sent(file: IO[bytes]) -> Response:
    headers = _HEADERS | {"Content-Length": str(file.seek(0, os.SEEK_END))}
    file.seek(0)
    chunks: Iterator[bytes] = iter(lambda: file.read(CHUNK_BYTES), b"")
    return StreamingResponse(chunks, headers=headers, media_type=BYTES, background=BackgroundTask(file.close))
