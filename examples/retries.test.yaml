flow: examples.retries
tests:
  - name: works at the third attempt
    expect:
      tasks:
        flaky: {state: SUCCESS, attempts: 3}
        alert: null
        tidy: SUCCESS

  - name: gives up after four
    inputs: {failures: 5}
    expect:
      state: FAILED
      tasks:
        flaky: {state: FAILED, attempts: 4}
        alert: {logs: [Gave up on retries]}
        tidy: SUCCESS
