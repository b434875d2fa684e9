flow: examples.orders.report
tests:
  - name: tells the count
    inputs: {parcels: 12}
    expect:
      tasks:
        tell: {logs: [12 parcels are on their way]}
