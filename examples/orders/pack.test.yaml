flow: examples.orders.pack
tests:
  - name: labels the order
    inputs: {order: A-17}
    expect:
      tasks:
        label: {logs: [Packed A-17]}
