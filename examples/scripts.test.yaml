flow: examples.scripts
tests:
  - name: finds the wettest town
    stubs:
      extract:
        files:
          rainfall.csv: |
            town,mm
            Cork,40
            Lisbon,3
      analyse: {run: true}
    expect:
      outputs: {wettest: Cork}

  - name: analyses nothing if the extract fails
    stubs:
      extract: {state: FAILED}
    expect:
      state: FAILED
      tasks: {analyse: null}
