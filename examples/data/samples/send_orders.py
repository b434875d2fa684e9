"""python send_orders.py BROKER [TOPIC]: sends orders.json, a record for each order. Creates the topic."""

import json
import sys
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

cluster = {"bootstrap.servers": sys.argv[1]}
topic = sys.argv[2] if len(sys.argv) > 2 else "orders"

admin = AdminClient(cluster)
if topic not in admin.list_topics(timeout=30).topics:
    admin.create_topics([NewTopic(topic, num_partitions=2)])[topic].result()

producer = Producer(cluster | {"enable.idempotence": True})
for order in json.loads(Path(__file__).with_name("orders.json").read_text()):
    producer.produce(topic, key=order["country"], value=json.dumps(order))
if unsent := producer.flush(30):
    sys.exit(f"{unsent} orders were not sent")
