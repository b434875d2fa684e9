flow: examples.data.order_events
tests:
  - name: flags a large order
    trigger: {offset: 41, value: {id: 17, amount: 2500}}
    stubs:
      flag: {state: SUCCESS}
    expect:
      tasks:
        received: {logs: [Order 17 at offset 41]}
        flag:
          properties: {key: large_order_17}

  - name: lets a small one pass
    trigger: {offset: 42, value: {id: 18, amount: 999}}
    expect:
      tasks: {flag: SKIPPED}
