id: approval
namespace: examples
description: Waits for a person. `headrace run` asks at the terminal; a server waits for `execution resume`.

tasks:
  - id: review
    type: io.kestra.plugin.core.flow.Pause
    onResume:
      - id: copies
        type: INT
        defaults: 1

  - id: print
    type: io.kestra.plugin.core.log.Log
    message: "Printing {{ outputs.review.onResume.copies }} copies"
