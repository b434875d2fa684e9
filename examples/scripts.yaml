id: scripts
namespace: examples
description: A shell script writes a file, and a Python script reads it and returns a value.

pluginDefaults:
  - type: io.kestra.plugin.scripts
    values:
      taskRunner:
        type: io.kestra.plugin.core.runner.Process

tasks:
  - id: extract
    type: io.kestra.plugin.scripts.shell.Commands
    outputFiles: [rainfall.csv]
    commands:
      - printf 'town,mm\nBergen,21\nLisbon,3\nCork,12\n' > rainfall.csv

  - id: analyse
    type: io.kestra.plugin.scripts.python.Script
    inputFiles:
      rainfall.csv: "{{ outputs.extract.outputFiles['rainfall.csv'] }}"
    script: |
      import csv, json

      with open("rainfall.csv") as file:
          wettest = max(csv.DictReader(file), key=lambda row: int(row["mm"]))
      print(f"{wettest['town']} had {wettest['mm']} mm")
      print("::" + json.dumps({"outputs": {"town": wettest["town"]}}) + "::")

outputs:
  - id: wettest
    type: STRING
    value: "{{ outputs.analyse.vars.town }}"
