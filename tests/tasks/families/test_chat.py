"""Language models, with a stand-in on loopback. Every type has a public default, which no test may call."""

import json
from decimal import Decimal

import pytest

from tests.support.http_server import answering

SCHEMA = {"type": "object", "properties": {"tasks": {"type": "array"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "response", "strict": True, "schema": SCHEMA}}
USAGE = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
CHOICE = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": '{"tasks": []}'}}
COMPLETION = {"id": "c1", "object": "chat.completion", "model": "m", "choices": [CHOICE], "usage": USAGE}
TYPED, SENT = [{"type": "USER", "content": "Hi"}], [{"role": "user", "content": "Hi"}]


@pytest.fixture
def ask(worker):
    def ask(name, answer=COMPLETION, status=200, **properties):
        with answering((status, json.dumps(answer))) as server:
            login = {"baseUrl": f"{server.url}/v1/", "apiKey": "sk-0123456789\n"}
            server.outcome = worker.run(f"io.kestra.plugin.{name}", login | properties)
        return server

    return ask


def test_openai_gets_only_what_the_flow_has_set(ask, worker):
    system = {"role": "System", "content": "Be brief"}
    asked = ask(
        "openai.ChatCompletion", model="m", messages=[system], prompt="Hi", maxTokens=9, temperature=0
    )
    [(path, headers)] = asked.requests
    assert (path, headers["Authorization"]) == ("/v1/chat/completions", "Bearer sk-0123456789")
    messages = [system | {"role": "system"}, *SENT]
    assert asked.received == [
        {"model": "m", "messages": messages, "max_completion_tokens": 9, "temperature": 0}
    ]
    assert (asked.outcome.outputs, worker.logs) == (COMPLETION, [])
    assert [(each.name, each.value) for each in worker.metrics][-1] == ("usage.total.tokens", 7)


def test_functions_become_tools_and_a_schema_a_format(ask):
    mood = {"name": "mood", "type": "string", "enumValues": ["good"], "required": True}
    properties = {"model": "m", "prompt": "Hi", "functions": [{"name": "note", "parameters": [mood]}]}
    [sent] = ask(
        "openai.ChatCompletion", **properties, functionCall="note", jsonResponseSchema=SCHEMA
    ).received
    schema = {
        "type": "object",
        "properties": {"mood": {"type": "string", "enum": ["good"]}},
        "required": ["mood"],
    }
    assert sent["tools"] == [{"type": "function", "function": {"name": "note", "parameters": schema}}]
    assert sent["tool_choice"] == {"type": "function", "function": {"name": "note"}}
    assert sent["response_format"] == FORMAT


@pytest.mark.parametrize(
    ("properties", "error"),
    [
        ({}, "give `messages` or `prompt`"),
        ({"prompt": "Hi", "functionCall": "note"}, "not among the `functions`"),
        ({"prompt": "Hi", "jsonResponseSchema": "{"}, "`jsonResponseSchema` is not a JSON object"),
        ({"prompt": "Hi", "apiKey": "sk-a\nsk-b"}, "one line"),
    ],
)
def test_a_bad_request_is_not_sent(ask, properties, error):
    asked = ask("openai.ChatCompletion", model="m", **properties)
    assert error in asked.outcome.error and "sk-" not in asked.outcome.error and not asked.received


@pytest.mark.parametrize("status", [401, 200])
def test_a_refusal_is_shown_without_the_key(ask, status):
    asked = ask("openai.ChatCompletion", {"error": "bad key sk-0123456789"}, status, model="m", prompt="Hi")
    assert asked.outcome.error == f'the service answered {status} {{"error": "bad key ******"}}'


def test_an_answer_that_is_cut_short_says_so(ask, worker):
    ask("openai.ChatCompletion", {"choices": [CHOICE | {"finish_reason": "length"}]}, model="m", prompt="Hi")
    assert "cut short" in worker.messages("WARN")[0]


def test_a_response_has_its_text_and_sources_and_takes_a_stored_image(ask, worker):
    text = {"type": "output_text", "text": "A cat", "annotations": [{"url": "https://e.org"}]}
    answer = {"id": "r1", "output": [{"type": "reasoning"}, {"type": "message", "content": [text]}]}
    image = {"type": "input_image", "image_url": worker.store("abc", "kestra:///given/a.png")}
    asked = ask("openai.Responses", answer, model="m", input=[{"role": "user", "content": [image]}])
    assert asked.received[0]["input"][0]["content"] == [image | {"image_url": "data:image/png;base64,YWJj"}]
    outputs = {"responseId": "r1", "outputText": "A cat", "sources": ["https://e.org"], "rawResponse": answer}
    assert (asked.requests[0][0], asked.outcome.outputs) == ("/v1/responses", outputs)
    assert ask("openai.Responses", answer, model="m", input="[1] Hi").received[0]["input"] == "[1] Hi"


def test_the_services_that_share_the_api_have_their_own_outputs(ask):
    given, content = {"messages": TYPED, "jsonResponseSchema": json.dumps(SCHEMA)}, '{"tasks": []}'
    mistral = ask("mistral.ChatCompletion", modelName="m", **given)
    assert mistral.received == [{"model": "m", "messages": SENT, "response_format": FORMAT}]
    assert mistral.outcome.outputs == {"response": content, "raw": json.dumps(COMPLETION)}

    perplexity = ask("perplexity.ChatCompletion", model="m", **given)
    assert perplexity.received == [
        mistral.received[0] | {"temperature": Decimal("0.2"), "top_p": Decimal("0.9")}
    ]
    assert perplexity.outcome.outputs == {"outputText": content, "rawResponse": json.dumps(COMPLETION)}

    deepseek = ask("deepseek.ChatCompletion", modelName="m", **given)
    [sent] = deepseek.received
    assert (
        sent["response_format"] == {"type": "json_object"}
        and json.dumps(SCHEMA) in sent["messages"][0]["content"]
    )
    assert deepseek.outcome.outputs["response"] == f"[{content}]"


def test_anthropic_has_its_own_api(ask):
    use = {"id": "t1", "name": "note", "input": {"a": 1}}
    answer = {
        "content": [{"type": "text", "text": "Ok"}, {"type": "tool_use", **use}],
        "stop_reason": "tool_use",
    }
    asked = ask(
        "anthropic.ChatCompletion", answer, model="m", messages=TYPED, system="S", tools=[{"name": "note"}]
    )
    [(path, headers)], tools = asked.requests, [{"name": "note", "input_schema": {"type": "object"}}]
    assert (path, headers["x-api-key"], headers["anthropic-version"]) == (
        "/v1/messages",
        "sk-0123456789",
        "2023-06-01",
    )
    assert asked.received == [
        {"model": "m", "messages": SENT, "system": "S", "tools": tools, "max_tokens": 1024}
    ]
    outputs = {
        "outputText": "Ok",
        "toolUses": [use],
        "stopReason": "tool_use",
        "rawResponse": json.dumps(answer),
    }
    assert asked.outcome.outputs == outputs
