flow: examples.data.approve_release
tests:
  - name: releases an approved model
    inputs: {model: churn-v8}
    stubs:
      release: {state: SUCCESS}
    actions:
      - {at: P1D, do: resume, inputs: {approved: true}}
    expect:
      tasks:
        release:
          properties: {key: live_model, value: churn-v8}

  - name: says why a model was refused
    actions:
      - {at: PT1H, do: resume, inputs: {approved: false, reason: it drifts}}
    expect:
      tasks:
        release: null
        refused: {logs: ["churn-v7 was refused: it drifts"]}

  - name: is cancelled if nobody answers in three days
    expect:
      state: CANCELLED
      tasks: {release: null}
