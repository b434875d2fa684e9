# python3 -m http.server 8000 -b 127.0.0.1 -d examples/data/samples &
# headrace run examples/data/api_to_duckdb.yaml -i url=http://127.0.0.1:8000/orders.json
id: api_to_duckdb
namespace: examples.data
description: Loads orders from an API that sometimes fails into a DuckDB file, and reports the best country.

inputs:
  - id: url
    type: URI

tasks:
  - id: extract
    type: io.kestra.plugin.core.http.Download
    uri: "{{ inputs.url }}"
    retry:
      type: exponential
      interval: PT0.2S
      maxInterval: PT30S
      maxAttempts: 5

  - id: load
    type: io.kestra.plugin.jdbc.duckdb.Queries
    inputFiles:
      orders.json: "{{ outputs.extract.uri }}"
    outputDbFile: true
    fetchType: FETCH_ONE
    sql: |
      CREATE TABLE orders AS SELECT * FROM read_json('orders.json');
      SELECT country, sum(amount) AS revenue FROM orders GROUP BY country ORDER BY revenue DESC;

outputs:
  - id: best_country
    type: STRING
    value: "{{ outputs.load.outputs[0].row.country }}"
  - id: database
    type: FILE
    value: "{{ outputs.load.databaseUri }}"
