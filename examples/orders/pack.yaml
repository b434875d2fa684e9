id: pack
namespace: examples.orders
description: There are two packing benches, so further executions wait in a queue.

concurrency:
  limit: 2
  behavior: QUEUE

inputs:
  - id: order
    type: STRING
    defaults: sample

tasks:
  - id: wrap
    type: io.kestra.plugin.core.flow.Sleep
    duration: PT0.3S

  - id: label
    type: io.kestra.plugin.core.log.Log
    message: "Packed {{ inputs.order }}"
