flow: examples.orders.dispatch
tests:
  - name: packs every order, and has them reported
    expect:
      outputs: {parcels: 4}
      started:
        - {flow: examples.orders.pack, inputs: {order: A-17}}
        - {flow: examples.orders.pack, inputs: {order: B-4}}
        - {flow: examples.orders.pack, inputs: {order: C-92}}
        - {flow: examples.orders.pack, inputs: {order: D-8}}
        - flow: examples.orders.report
          tasks:
            tell: {logs: [4 parcels are on their way]}

  - name: fails if one order cannot be packed
    stubs:
      pack: {state: SUCCESS}
      pack[C-92]: {state: FAILED}
    expect:
      state: FAILED
      tasks:
        pack[B-4]: SUCCESS
        pack[C-92]: FAILED
