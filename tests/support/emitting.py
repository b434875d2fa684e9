"""A flow that emits to a topic of its choice, and what came of that."""

EMIT = """
inputs:
  - {id: topic, type: STRING}
  - {id: key, type: STRING, required: false}
  - {id: text, type: STRING, defaults: x}
tasks:
  - {id: out, type: Emit, topic: "{{ inputs.topic }}", key: "{{ inputs.key }}", headers: {n: 1},
     value: {text: "{{ inputs.text }}", big: "{{ 9007199254740993 }}", none: "{{ null }}"}}
errors: [{id: handler, type: Log, message: x}]
"""


def errors_of(engine, ids):
    ended = [engine.end(each) for each in ids]
    assert all(each.runs[-1] in (("out", "SUCCESS"), ("handler", "SUCCESS")) for each in ended)
    return [each.run("out").get("error") for each in ended]
