"""`io.kestra.plugin.openai.*`."""

import mimetypes
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from streams.tasks import Context, TaskError, task
from streams.tasks.families.chat.service import PREFIX, Json, Part, Sampling, Service, format_of
from streams.tasks.files.uri_or_text import names_a_file
from streams.tasks.http.posting import without_nulls

IMAGE_BYTES_MAX = 50 * 2**20

_IGNORED = {"clientTimeout": "Kestra does not act on it either; use the task's `timeout`"}


class RoleMessage(Part):
    role: str
    content: str = ""
    name: str | None = None


class Parameter(Part):
    name: str
    type: str
    description: str | None = None
    enum_values: Sequence[str] = ()
    required: bool = False


class Function(Part):
    name: str
    description: str | None = None
    parameters: Sequence[Parameter] = ()

    def sent(self) -> Json:
        properties = {
            each.name: without_nulls(
                type=each.type, description=each.description, enum=each.enum_values or None
            )
            for each in self.parameters
        }
        required = [each.name for each in self.parameters if each.required]
        schema = {"type": "object", "properties": properties, "required": required}
        function = without_nulls(name=self.name, description=self.description, parameters=schema)
        return {"type": "function", "function": function}


@task(PREFIX + "openai.ChatCompletion", ignored=_IGNORED)
@dataclass(kw_only=True)
class OpenAiChat(Service, Sampling):
    """Asks a model to answer `messages`, then `prompt`. With `baseUrl`, any server of this API will do."""

    messages: Sequence[RoleMessage] = ()
    prompt: str | None = None
    functions: Sequence[Function] = ()
    function_call: str = "auto"
    json_response_schema: str | None = None
    max_tokens: int | None = None
    n: int | None = None
    stop: list[str] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[str, int] | None = None
    prompt_caching: bool = False
    user: str | None = None

    def run(self, context: Context) -> Json:
        messages = [without_nulls(role=x.role.lower(), content=x.content, name=x.name) for x in self.messages]
        messages += [] if self.prompt is None else [{"role": "user", "content": self.prompt}]
        if not messages:
            raise TaskError("give `messages` or `prompt`")
        answer, _ = self.ask(
            context,
            "chat/completions",
            "choices",
            **self.sampling(),
            messages=messages,
            tools=[each.sent() for each in self.functions] or None,
            tool_choice=self._tool_choice(),
            response_format=format_of(self.json_response_schema),
            max_completion_tokens=self.max_tokens,
            n=self.n,
            stop=self.stop or None,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            logit_bias=self.logit_bias,
            prompt_cache_retention="24h" if self.prompt_caching else None,
            user=self.user,
        )
        return {name: answer.get(name) for name in ("id", "object", "model", "choices", "usage")}

    def _tool_choice(self) -> Json | str | None:
        if self.function_call.lower() in ("auto", "none"):
            return self.function_call.lower() if self.functions else None
        if all(each.name != self.function_call for each in self.functions):
            raise TaskError(f"`functionCall` is {self.function_call}, which is not among the `functions`")
        return {"type": "function", "function": {"name": self.function_call}}


@task(PREFIX + "openai.Responses", ignored=_IGNORED)
@dataclass(kw_only=True)
class OpenAiResponse(Service, Sampling):
    """Asks a model through the Responses API. `input` is text, or a list of messages."""

    input: list[Json] | str
    text: Json | None = None
    tools: list[Json] | None = None
    tool_choice: Literal["NONE", "AUTO", "REQUIRED"] | None = None
    parallel_tool_calls: bool | None = None
    reasoning: dict[str, str] | None = None
    max_output_tokens: int | None = None
    store: bool = True
    previous_response_id: str | None = None
    prompt_id: str | None = None
    prompt_variables: dict[str, str] | None = None
    prompt_caching: bool = False
    user: str | None = None

    metrics: ClassVar = {
        "input_tokens": "usage.prompt.tokens",
        "output_tokens": "usage.completion.tokens",
        "total_tokens": "usage.total.tokens",
    }

    def run(self, context: Context) -> Json:
        for message in () if isinstance(self.input, str) else self.input:
            for part in message["content"] if isinstance(message.get("content"), list) else ():
                _embed_image(context, part)
        answer, _ = self.ask(
            context,
            "responses",
            "output",
            **self.sampling(),
            input=self.input,
            text=self.text,
            tools=self.tools,
            tool_choice=self.tool_choice and self.tool_choice.lower(),
            parallel_tool_calls=self.parallel_tool_calls,
            reasoning=self.reasoning,
            max_output_tokens=self.max_output_tokens,
            store=self.store,
            previous_response_id=self.previous_response_id or None,
            prompt=without_nulls(id=self.prompt_id, variables=self.prompt_variables)
            if self.prompt_id
            else None,
            prompt_cache_retention="24h" if self.prompt_caching else None,
            user=self.user,
        )
        texts, sources = [], list[str]()
        for item in answer["output"]:
            texts += [item["arguments"]] if item["type"] == "function_call" else []
            for part in item["content"] if item["type"] == "message" else ():
                texts.append(part.get("text") or part.get("refusal", ""))
                sources += (each["url"] for each in part.get("annotations") or () if "url" in each)
        outputs = {"responseId": answer.get("id"), "outputText": "\n".join(texts), "sources": sources}
        return outputs | {"rawResponse": answer}


def _embed_image(context: Context, part: Json) -> None:
    """Replaces the URI of a stored image by its content."""
    if not names_a_file(context, uri := str(part.get("image_url"))):
        return
    if not (kind := part.pop("mimeType", None) or mimetypes.guess_type(uri)[0]):
        raise TaskError(f"the kind of the image {uri} is not known; give it a `mimeType`")
    with context.open(context.host.file_uri(uri, None)) as file:
        if len(content := file.read(IMAGE_BYTES_MAX + 1)) > IMAGE_BYTES_MAX:
            raise TaskError(f"the image {uri} is over the limit of {IMAGE_BYTES_MAX >> 20} MiB")
    part["image_url"] = f"data:{kind};base64,{b64encode(content).decode()}"
