"""What the types of every service share: the request, its metrics and its errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar

import msgspec

from streams import exact_json
from streams.tasks import Context
from streams.tasks.http.posting import Options, Post, bearer, json_object, without_nulls

Json = dict[str, Any]

PREFIX = "io.kestra.plugin."

_PATIENT = Options(read_idle_timeout=timedelta(minutes=10))  # Nothing comes until the answer is whole.
_METRICS = {
    "prompt_tokens": "usage.prompt.tokens",
    "completion_tokens": "usage.completion.tokens",
    "total_tokens": "usage.total.tokens",
}


class Part(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


@dataclass(kw_only=True)
class Service:
    api_key: str
    base_url: str = "https://api.openai.com/v1"

    metrics: ClassVar[Mapping[str, str]] = _METRICS  # by their names in an answer's `usage`

    def login(self) -> dict[str, str]:
        return bearer(self.api_key)

    def ask(self, context: Context, path: str, wanted: str, **request: Any) -> tuple[Json, str]:
        """Returns the answer, which must have the key `wanted`, and its text."""
        post = Post(f"{self.base_url.strip().rstrip('/')}/{path}", without_nulls(**request), self.login())
        answer = post.send(context, "the service", _PATIENT)
        try:
            read = exact_json.decode(answer.text, type=Json)
        except (ValueError, RecursionError):
            read = {}
        if answer.status != 200 or not read.get(wanted):
            raise post.refusal(context, "the service", answer)
        for name, count in (read.get("usage") or {}).items():
            if name in self.metrics and count is not None:
                context.metric(self.metrics[name], count)
        reasons = (each.get("finish_reason") for each in read.get("choices", ()))
        if {*reasons, read.get("stop_reason"), read.get("status")} & {"length", "max_tokens", "incomplete"}:
            context.log("WARN", "the answer is cut short, as by the limit on its tokens")
        return read, answer.text

    def complete(self, context: Context, **request: Any) -> tuple[str | None, str]:
        """Returns the content of the first choice, and the text of the whole answer."""
        answer, text = self.ask(context, "chat/completions", "choices", **request)
        return answer["choices"][0]["message"].get("content"), text


def format_of(schema: str | None) -> Json | None:
    if not schema:
        return None
    described = {"name": "response", "strict": True, "schema": json_object(schema, "jsonResponseSchema")}
    return {"type": "json_schema", "json_schema": described}


@dataclass(kw_only=True)
class Sampling:
    model: str
    temperature: float | None = None
    top_p: float | None = None

    def sampling(self) -> Json:
        return {"model": self.model, "temperature": self.temperature, "top_p": self.top_p}
