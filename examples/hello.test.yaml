# headrace test examples
flow: examples.hello
tests:
  - name: greets the world by default
    expect:
      tasks:
        say: {logs: ["Hello, world!"]}

  - name: greets whoever is named
    inputs: {name: Ada}
    expect:
      tasks:
        greet:
          outputs: {values: {greeting: "Hello, Ada!"}}
