# SECRET_SLACK_WEBHOOK=$(printf %s "$WEBHOOK_URL" | base64) headrace dev --flows examples/data
id: alert_on_failure
namespace: examples.monitoring
description: Tells Slack whenever a flow of examples.data, or of a namespace under it, fails.

tasks:
  - id: tell
    type: io.kestra.plugin.slack.notifications.SlackExecution
    url: "{{ secret('SLACK_WEBHOOK') }}"
    executionId: "{{ trigger.executionId }}"
    retry:
      type: constant
      interval: PT30S
      maxAttempts: 3

triggers:
  - id: failed
    type: io.kestra.plugin.core.trigger.Flow
    states: [FAILED]
    conditions:
      - type: io.kestra.plugin.core.condition.ExecutionNamespace
        namespace: examples.data
        comparison: PREFIX
