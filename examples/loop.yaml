id: loop
namespace: examples
description: Works through a range of numbers, four at a time.

inputs:
  - id: count
    type: INT
    defaults: 12
    min: 1

tasks:
  - id: each
    type: io.kestra.plugin.core.flow.ForEach
    values: "{{ range(1, inputs.count) }}"
    concurrencyLimit: 4
    tasks:
      - id: wait
        type: io.kestra.plugin.core.flow.Sleep
        duration: PT0.2S

      - id: square
        type: io.kestra.plugin.core.debug.Return
        format: "{{ (taskrun.value | number) * (taskrun.value | number) }}"

outputs:
  - id: last
    type: INT
    value: "{{ outputs.square[inputs.count ~ ''].value }}"
