"""The chat completions of Mistral, DeepSeek, Perplexity and Anthropic."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from streams.tasks import Context, Refused, task
from streams.tasks.families.chat.service import PREFIX, Json, Part, Sampling, Service, format_of
from streams.tasks.http.posting import without_nulls


class TypedMessage(Part):
    type: Literal["SYSTEM", "ASSISTANT", "USER"]
    content: str = ""

    def sent(self) -> Json:
        return {"role": self.type.lower(), "content": self.content}


class Tool(Part):
    name: str
    description: str | None = None
    input_schema: Json | None = None


@dataclass(kw_only=True)
class _NamedModel(Service):
    model_name: str
    messages: list[TypedMessage]
    json_response_schema: str | None = None


@task(PREFIX + "mistral.ChatCompletion")
@dataclass(kw_only=True)
class MistralChat(_NamedModel):
    """Asks one of Mistral's models to answer `messages`."""

    base_url: str = "https://api.mistral.ai/v1"

    def run(self, context: Context) -> Json:
        messages, format_ = [each.sent() for each in self.messages], format_of(self.json_response_schema)
        content, text = self.complete(
            context, model=self.model_name, messages=messages, response_format=format_
        )
        return {"response": content, "raw": text}


@task(PREFIX + "deepseek.ChatCompletion")
@dataclass(kw_only=True)
class DeepSeekChat(_NamedModel):
    """Asks one of DeepSeek's models to answer `messages`."""

    base_url: str = "https://api.deepseek.com/v1"

    def run(self, context: Context) -> Json:
        messages, schema = [each.sent() for each in self.messages], (self.json_response_schema or "").strip()
        if schema:  # The service promises JSON, but takes no schema.
            messages.insert(
                0, {"role": "system", "content": f"Answer only with JSON of this schema:\n{schema}"}
            )
        format_ = {"type": "json_object"} if schema else None
        content, text = self.complete(
            context, model=self.model_name, messages=messages, response_format=format_
        )
        # Kestra makes a list if the schema has an array anywhere, and flows take its first item.
        if content and content.lstrip().startswith("{") and re.search(r'"type"\s*:\s*"array"', schema):
            content = f"[{content}]"
        return {"response": content, "raw": text}


@task(
    PREFIX + "perplexity.ChatCompletion", ignored={"stream": Refused("the answer is given when it is whole")}
)
@dataclass(kw_only=True)
class PerplexityChat(Service, Sampling):
    """Asks one of Perplexity's models to answer `messages`."""

    base_url: str = "https://api.perplexity.ai"
    messages: list[TypedMessage]
    json_response_schema: str | None = None
    max_tokens: int | None = None
    temperature: float | None = 0.2
    top_p: float | None = 0.9
    top_k: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None

    def run(self, context: Context) -> Json:
        content, text = self.complete(
            context,
            **self.sampling(),
            messages=[each.sent() for each in self.messages],
            response_format=format_of(self.json_response_schema),
            max_tokens=self.max_tokens,
            top_k=self.top_k,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
        )
        return {"outputText": content, "rawResponse": text}


@task(PREFIX + "anthropic.ChatCompletion")
@dataclass(kw_only=True)
class AnthropicChat(Service, Sampling):
    """Asks one of Anthropic's models to answer `messages`."""

    base_url: str = "https://api.anthropic.com/v1"
    messages: list[TypedMessage]
    system: str | None = None
    tools: Sequence[Tool] = ()
    max_tokens: int = 1024
    top_k: int | None = None
    prompt_caching: bool = False

    metrics: ClassVar = {
        "input_tokens": "usage.input.tokens",
        "output_tokens": "usage.output.tokens",
        "cache_creation_input_tokens": "usage.cache.creation.tokens",
        "cache_read_input_tokens": "usage.cache.read.tokens",
    }

    def login(self) -> dict[str, str]:
        return {"X-Api-Key": self.api_key.strip(), "Anthropic-Version": "2023-06-01"}

    def run(self, context: Context) -> Json:
        tools = [
            without_nulls(
                name=x.name,
                description=x.description,
                input_schema={"type": "object"} | (x.input_schema or {}),
            )
            for x in self.tools
        ]
        answer, text = self.ask(
            context,
            "messages",
            "stop_reason",
            **self.sampling(),
            messages=[each.sent() for each in self.messages],
            system=self.system,
            tools=tools or None,
            max_tokens=self.max_tokens,
            top_k=self.top_k,
            cache_control={"type": "ephemeral"} if self.prompt_caching else None,
        )
        blocks, usage = answer["content"], answer.get("usage") or {}
        uses = [
            {name: x[name] for name in ("id", "name", "input")} for x in blocks if x["type"] == "tool_use"
        ]
        return without_nulls(
            outputText="".join(each["text"] for each in blocks if each["type"] == "text"),
            toolUses=uses or None,
            stopReason=answer["stop_reason"],
            cacheCreationInputTokens=usage.get("cache_creation_input_tokens"),
            cacheReadInputTokens=usage.get("cache_read_input_tokens"),
            rawResponse=text,
        )
