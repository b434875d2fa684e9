id: report
namespace: examples.orders
description: Starts by itself whenever `dispatch` has succeeded.

inputs:
  - id: parcels
    type: INT
    defaults: 0

tasks:
  - id: tell
    type: io.kestra.plugin.core.log.Log
    message: "{{ inputs.parcels }} parcels are on their way"

triggers:
  - id: dispatched
    type: io.kestra.plugin.core.trigger.Flow
    inputs:
      parcels: "{{ trigger.outputs.parcels }}"
    preconditions:
      id: upstream
      flows:
        - namespace: examples.orders
          flowId: dispatch
          states: [SUCCESS]
