flow: examples.loop
tests:
  - name: squares each number
    inputs: {count: 5}
    expect:
      outputs: {last: 25}
      tasks:
        square[3]: {outputs: {value: "9"}}

  - name: takes four at a time
    stopAt: PT0.1S
    expect:
      state: RUNNING
      tasks:
        wait[4]: RUNNING
        wait[5]: null
