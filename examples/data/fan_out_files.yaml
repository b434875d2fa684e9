# headrace run examples/data/fan_out_files.yaml
id: fan_out_files
namespace: examples.data
description: Converts each shop's CSV export, two at a time, and joins them into one file of JSON lines.

tasks:
  - id: export
    type: io.kestra.plugin.scripts.shell.Script
    taskRunner:
      type: io.kestra.plugin.core.runner.Process
    outputFiles: ["*.csv"]
    script: |
      for shop in bergen cork ghent lisbon turku; do
        printf 'shop,item,sold\n%s,tea,12\n%s,coffee,30\n' $shop $shop > $shop.csv
      done

  - id: each_file
    type: io.kestra.plugin.core.flow.ForEach
    values: "{{ outputs.export.outputFiles | keys }}"
    concurrencyLimit: 2
    tasks:
      - id: convert
        type: io.kestra.plugin.serdes.csv.CsvToIon
        from: "{{ outputs.export.outputFiles[taskrun.value] }}"

  - id: join
    type: io.kestra.plugin.core.storage.Concat
    files: "{{ outputs.convert | jq('.[].uri') }}"

  - id: to_json
    type: io.kestra.plugin.serdes.json.IonToJson
    from: "{{ outputs.join.uri }}"

outputs:
  - id: rows
    type: INT
    value: "{{ outputs.to_json.size }}"
  - id: sales
    type: FILE
    value: "{{ outputs.to_json.uri }}"
