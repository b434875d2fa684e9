"""The log on Apache Kafka. Only this package imports confluent-kafka."""
