id: retries
namespace: examples
description: A task fails twice and then works. Try `-i failures=5` to see `errors` run.

inputs:
  - id: failures
    type: INT
    defaults: 2

tasks:
  - id: flaky
    type: io.kestra.plugin.core.execution.Fail
    condition: "{{ taskrun.attemptsCount < inputs.failures }}"
    errorMessage: The service is not answering
    retry:
      type: exponential
      interval: PT0.1S
      maxInterval: PT1S
      maxAttempts: 4

errors:
  - id: alert
    type: io.kestra.plugin.core.log.Log
    level: ERROR
    message: "Gave up on {{ flow.id }}"

finally:
  - id: tidy
    type: io.kestra.plugin.core.log.Log
    message: This runs either way
