# For a Strimzi cluster `events` in the release's namespace, with simple authorization and a TLS listener on
# 9093 that takes SCRAM-SHA-512. First make a user for each role, whose Secrets these values then find by name:
#
#   headrace topics acls --prefix headrace. --format strimzi --strimzi-cluster events | kubectl apply -f -

image:
  repository: registry.example.com/headrace

kafka:
  bootstrapServers: events-kafka-bootstrap:9093
  prefix: headrace.
  tls: {enabled: true, caSecret: events-cluster-ca-cert}
  sasl: {mechanism: SCRAM-SHA-512}

history: {secret: headrace-history}
storage: {type: s3, url: "s3://example-headrace/storage", secret: headrace-storage}
encryption: {secret: headrace-encryption}
credentials: {secret: headrace-credentials}

config:
  url: https://headrace.example.com

workers:
  default:
    keda: {enabled: true}
  reports:
    slots: 4
    drainSeconds: 600
    keda: {enabled: true, minReplicas: 0}

ingress: {enabled: true, host: headrace.example.com, tlsSecret: headrace-tls}

monitoring:
  serviceMonitor: true
  alerts: true
  dashboard: true
  prometheusUrl: http://prometheus-operated.monitoring:9090
