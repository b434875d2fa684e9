flow: examples.data.api_to_duckdb
tests:
  - name: reports the best country once the API answers
    inputs: {url: "https://shop.example.com/orders.json"}
    stubs:
      extract:
        - {state: FAILED, error: 502 Bad Gateway}
        - outputs:
            uri:
              $file: '[{"country": "NO", "amount": 5}, {"country": "IE", "amount": 3}, {"country": "IE", "amount": 4}]'
      load: {run: true}
    expect:
      outputs: {best_country: IE}
      tasks:
        extract:
          attempts: 2
          properties: {uri: "https://shop.example.com/orders.json"}

  - name: gives up after five attempts, and raises the alert
    inputs: {url: "https://shop.example.com/orders.json"}
    stubs:
      extract: {state: FAILED}
      alert_on_failure/tell: {state: SUCCESS}
    expect:
      state: FAILED
      tasks:
        extract: {attempts: 5}
        load: null
      started:
        - flow: examples.monitoring.alert_on_failure
