# headrace run examples/orders/dispatch.yaml --flows examples/orders
id: dispatch
namespace: examples.orders
description: Calls `pack` for every order at once, and waits for them all.

tasks:
  - id: orders
    type: io.kestra.plugin.core.flow.ForEach
    values: [A-17, B-4, C-92, D-8]
    concurrencyLimit: 0
    tasks:
      - id: pack
        type: io.kestra.plugin.core.flow.Subflow
        namespace: examples.orders
        flowId: pack
        inputs:
          order: "{{ taskrun.value }}"

outputs:
  - id: parcels
    type: INT
    value: "{{ outputs.pack | length }}"
