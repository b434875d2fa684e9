from confluent_kafka import Producer


def leave_open(cluster, topic, partition):
    """Writes one record in a transaction, and gives the producer that has yet to end it."""
    producer = Producer(cluster.producer_config() | {"transactional.id": f"{cluster.prefix}open"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(cluster.prefix + topic, b"{}", b"key", partition=partition)
    producer.flush()
    return producer
