flow: examples.approval
tests:
  - name: is still waiting after a week
    stopAt: P7D
    expect:
      state: PAUSED
      tasks: {print: null}

  - name: prints as many copies as the reviewer asks for
    actions:
      - {at: PT2H, do: resume, inputs: {copies: 3}}
    expect:
      tasks:
        print: {logs: [Printing 3 copies]}
