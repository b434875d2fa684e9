# A trial: one pod, with history and files on its own volume, and one broker without authentication.
mode: single

image:
  repository: registry.example.com/headrace

kafka:
  bootstrapServers: kafka:9092
  topics: {partitions: 4, replication: 1, minInSync: 1, acceptDataLoss: true}

history: {type: sqlite}
storage: {type: local}
