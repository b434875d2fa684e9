flow: examples.checkout.order
tests:
  - name: an order that is paid in its last second is not refunded
    trigger: &order {value: {orderId: A-1, amount: 40}}
    stubs:
      charge: &ok {outputs: {code: 200}}
    events:
      - {at: PT23H59M59S, name: payment-confirmed, key: A-1, body: {paymentId: P-1}}
    expect:
      tasks:
        paid: {outputs: {body: {paymentId: P-1}}}
        refund: null
        outcome: {properties: {topic: outcomes, key: A-1, value: {orderId: A-1, outcome: paid}}}

  - name: a payment that comes while the gateway is down is kept
    trigger: *order
    stubs:
      charge: [{state: FAILED, outputs: {code: 500}}, {state: FAILED, error: No answer}, *ok]
    events:
      - {name: payment-confirmed, key: A-1}
    expect:
      tasks:
        charge: {attempts: 3}
        outcome: {properties: {value: {outcome: paid}}}

  - name: neither a late payment nor another order's prevents the refund
    trigger: *order
    stubs: {charge: *ok, refund: *ok}
    events:
      - {at: PT1H, name: payment-confirmed, key: B-2}
      - {at: P1DT1S, name: payment-confirmed, key: A-1}
    expect:
      state: WARNING
      tasks:
        paid: FAILED
        refund: SUCCESS
        outcome: {properties: {value: {outcome: refunded}}}

  - name: a declined card is not tried again, and not refunded
    trigger: *order
    stubs:
      charge: {state: FAILED, outputs: {code: 402}}
    expect:
      state: WARNING
      tasks:
        charge: {attempts: 1}
        paid: null
        refund: SKIPPED
        outcome: {properties: {value: {outcome: declined}}}

  - name: a gateway that never answers leaves the order unsettled
    trigger: *order
    stubs:
      charge: &silent {state: FAILED, error: No answer}
      refund: *silent
    expect:
      state: FAILED
      tasks:
        charge: {attempts: 8}
        refund: FAILED
        outcome: {properties: {value: {outcome: unsettled}}}
