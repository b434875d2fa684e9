"""What a webhook of the dialect 2.0 makes of a body besides text: a file, the parts of a form, or Base64."""

import base64
import io
from typing import IO, Any

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.http import bodies
from streams.api.http.route_call import Call
from streams.flow.vault import quoted
from streams.storage import input_uri


async def read_webhook(
    call: Call, execution: tuple[str, str, str], fetch_type: str
) -> tuple[bytes, dict[str, Any]]:
    """Returns the body if it is to be read as text, and else the trigger's variables that stand for it."""
    request = call.request
    content_type = request.headers.get("content-type", "")

    async def stored(name: str, content: IO[bytes]) -> str:
        uri = input_uri(*execution, "webhook", name)
        await run_in_threadpool(bodies.store, call.installation.services.files, call.tenant, uri, content)
        return uri

    if fetch_type == "NONE":
        return b"", {}
    if fetch_type == "FETCH" and content_type.lower().startswith("multipart/form-data"):
        parts: list[dict[str, Any]] = []
        fields: dict[str, list[str]] = {}
        async with bodies.form(request) as form:
            for name, part in form.multi_items():
                if isinstance(part, str):
                    fields.setdefault(name, []).append(part)
                    continue
                described = {"filename": part.filename, "contentType": part.content_type, "size": part.size}
                parts.append(
                    {"name": name, **described, "uri": await stored(f"part-{len(parts)}", part.file)}
                )
        return b"", quoted({"parts": parts, "formFields": fields})
    body = await bodies.read(request)
    if fetch_type == "STORE" and body:
        return b"", {"uri": await stored("body", io.BytesIO(body))}
    try:
        bodies.text(body, content_type)
    except ApiError:
        if content_type.lower().startswith(("text/", "application/json")):
            raise
        return b"", {"body": base64.b64encode(body).decode()}
    return body, {}
