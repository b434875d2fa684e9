flow: examples.monitoring.alert_on_failure
tests:
  - name: tells Slack which execution failed, even if Slack is down at first
    trigger: {executionId: 4NcXhGZ0pbm2TnV1qLr7Ws}
    secrets: {SLACK_WEBHOOK: "https://hooks.example.com/alerts"}
    stubs:
      tell:
        - {state: FAILED, error: 503 Service Unavailable}
        - {state: SUCCESS}
    expect:
      tasks:
        tell:
          attempts: 2
          properties:
            url: https://hooks.example.com/alerts
            executionId: 4NcXhGZ0pbm2TnV1qLr7Ws
