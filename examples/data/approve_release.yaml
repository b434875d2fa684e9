# headrace run examples/data/approve_release.yaml
# It asks at a terminal. Without one it waits, for `headrace execution resume` if it runs on a server.
id: approve_release
namespace: examples.data
description: Makes a model the live one only if a person agrees within three days.

inputs:
  - id: model
    type: STRING
    defaults: churn-v7

tasks:
  - id: review
    type: io.kestra.plugin.core.flow.Pause
    pauseDuration: P3D
    behavior: CANCEL
    onResume:
      - id: approved
        type: BOOL
      - id: reason
        type: STRING
        defaults: no reason given

  - id: decide
    type: io.kestra.plugin.core.flow.If
    condition: "{{ outputs.review.onResume.approved }}"
    then:
      - id: release
        type: io.kestra.plugin.core.kv.Set
        key: live_model
        value: "{{ inputs.model }}"
    else:
      - id: refused
        type: io.kestra.plugin.core.log.Log
        level: WARN
        message: "{{ inputs.model }} was refused: {{ outputs.review.onResume.reason }}"
