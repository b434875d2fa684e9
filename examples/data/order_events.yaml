# ENV_ORDERS_KAFKA=127.0.0.1:9092 headrace dev --flows examples/data
# python examples/data/samples/send_orders.py 127.0.0.1:9092
id: order_events
namespace: examples.data
description: Runs once for each record of a Kafka topic, and flags the large orders.

tasks:
  - id: received
    type: io.kestra.plugin.core.log.Log
    message: "Order {{ trigger.value.id }} at offset {{ trigger.offset }}"

  - id: flag
    type: io.kestra.plugin.core.kv.Set
    runIf: "{{ trigger.value.amount >= 1000 }}"
    key: "large_order_{{ trigger.value.id }}"
    value: "{{ trigger.value }}"
    ttl: P7D

triggers:
  - id: orders
    type: io.kestra.plugin.kafka.RealtimeTrigger
    topic: "{{ envs.orders_topic ?? 'orders' }}"
    groupId: order-events
    valueDeserializer: JSON
    properties:
      bootstrap.servers: "{{ envs.orders_kafka }}"
      auto.offset.reset: earliest
    conditions:
      - type: io.kestra.plugin.core.condition.Expression
        expression: "{{ envs.orders_kafka is defined }}"
