# headrace dev --flows examples/checkout --config examples/checkout/config.json
# python examples/checkout/gateway.py
# docs/guides/events.md shows what to send, and explains each part.
id: order
namespace: examples.checkout
description: Charges each order once, waits for its payment, refunds it if none comes, and writes one outcome.

variables:
  kafka: 127.0.0.1:9092
  gateway: http://127.0.0.1:9000

tasks:
  # A record that does not fit its trigger runs the flow's own `errors`. So the refund is in this block.
  - id: payment
    type: io.kestra.plugin.core.flow.Sequential
    allowFailure: true # An order that has been refunded or declined ends in WARNING, and is not restarted.
    tasks:
      - id: charge
        type: io.kestra.plugin.core.http.Request
        uri: "{{ vars.gateway }}/charges"
        method: POST
        headers:
          Idempotency-Key: "{{ taskrun.id }}" # Every attempt has the same key.
        body: "{{ trigger.value | toJson }}"
        retry:
          type: exponential
          interval: PT1S
          maxInterval: PT1M
          maxAttempts: 8
          when: "{{ error.code != 402 }}"

      - id: paid
        type: headrace.WaitForEvent
        name: payment-confirmed
        key: "{{ trigger.value.orderId }}"
        timeout: "{{ trigger.value.payWithin ?? 'P1D' }}"

    errors:
      # A charge that got no answer may have been made. Only a 402 shows that it was not.
      - id: refund
        type: io.kestra.plugin.core.http.Request
        runIf: "{{ (outputs.charge.code ?? 0) != 402 }}"
        uri: "{{ vars.gateway }}/refunds"
        method: POST
        headers:
          Idempotency-Key: "{{ execution.id }}-refund" # After a restart, a handler has a new `taskrun.id`.
        body: "{{ trigger.value | toJson }}"
        retry:
          type: exponential
          interval: PT1S
          maxInterval: PT10M
          maxDuration: P7D

    finally:
      - id: outcome
        type: headrace.Emit
        topic: outcomes
        key: "{{ trigger.value.orderId }}"
        value:
          orderId: "{{ trigger.value.orderId }}"
          outcome: >-
            {%- if outputs.paid.date is defined %}paid
            {%- elseif (outputs.charge.code ?? 0) == 402 %}declined
            {%- elseif (outputs.refund.code ?? 0) == 200 %}refunded
            {%- else %}unsettled{% endif %}

  - id: settled
    type: io.kestra.plugin.core.execution.Fail
    condition: "{{ (tasks.refund.state ?? '') == 'FAILED' }}"
    errorMessage: The order may have been charged, and the gateway has not confirmed its refund.

triggers:
  - id: orders
    type: io.kestra.plugin.kafka.RealtimeTrigger
    topic: orders
    groupId: checkout
    valueDeserializer: JSON
    properties:
      bootstrap.servers: "{{ vars.kafka }}"
      auto.offset.reset: earliest
    deduplicationKey: "{{ trigger.value.orderId }}"

  - id: payments
    type: io.kestra.plugin.kafka.RealtimeTrigger
    topic: payments
    groupId: checkout
    valueDeserializer: JSON
    properties:
      bootstrap.servers: "{{ vars.kafka }}"
      auto.offset.reset: earliest
    event:
      name: payment-confirmed
      key: "{{ trigger.value.orderId }}"
      eventId: "{{ trigger.value.paymentId }}"
      body: "{{ trigger.value }}"
