id: hello
namespace: examples
description: Builds a greeting from an input, and logs it.

inputs:
  - id: name
    type: STRING
    defaults: world

tasks:
  - id: greet
    type: io.kestra.plugin.core.output.OutputValues
    values:
      greeting: "Hello, {{ inputs.name }}!"

  - id: say
    type: io.kestra.plugin.core.log.Log
    message: "{{ outputs.greet.values.greeting }}"
