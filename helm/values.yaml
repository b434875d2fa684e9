# docs/guides/helm.md explains these. values.schema.json refuses a set-up that would lose data.

# distributed: a workload for each role. single: every role in one pod, which may use SQLite and its own disk.
mode: distributed

image:
  repository: headrace  # none is published: build it from the Dockerfile
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# In a user's or a Secret's name, {role} stands for the pod's role, or for `setup` in the hook job.
kafka:
  bootstrapServers: kafka:9092
  prefix: ""
  properties: {}  # librdkafka's
  tls:
    enabled: false
    caSecret: ""  # the system's authorities, if empty
    caKey: ca.crt
    clientSecret: ""  # for mutual TLS
    certificateKey: tls.crt
    privateKeyKey: tls.key
  sasl:
    mechanism: ""  # PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512
    username: headrace-{role}
    secret: headrace-{role}
    passwordKey: password
  topics:
    partitions: 12  # fixed once the topics exist
    replication: 3
    minInSync: 2
    acceptDataLoss: false  # allows fewer copies, as for a trial on one broker

history:
  type: postgresql  # or sqlite, in single mode
  secret: headrace-history
  urlKey: url  # holds postgresql://USER:PASSWORD@HOST/DATABASE

storage:
  type: claim  # or s3; or local, in single mode
  claim: headrace-storage  # an existing ReadWriteMany claim
  url: ""  # s3://bucket/prefix
  secret: ""  # of AWS_* variables; leave it empty for the service account's identity

encryption:
  secret: headrace-encryption
  keysKey: keys  # holds one or more of `openssl rand -base64 32`, apart by commas

credentials:
  secret: headrace-credentials  # the API needs one of the first two keys in it, unless `access` has a provider
  basicAuthKey: basic-auth  # USER:PASSWORD
  tokensKey: tokens  # NAME:TENANT:read|write:SECRET, apart by spaces
  clientSecretKey: oidc-client-secret  # of the provider at which people sign in, if its client has one

# The access file. A change reaches the API without a restart.
access:
  providers: []  # such as {issuer: "https://login.example.com", clientId: headrace, scopes: [email], userClaim: email}
  grants: []  # such as {role: author, tenant: main, namespace: company.team, groups: [data]}
  configMap: ""  # an existing one with the key access.yaml, in place of those two

flowSecrets:
  secret: ""  # each of its keys is a secret('KEY') to the flows of the tenant main
  scoped: {}  # a Secret for each TENANT or TENANT/NAMESPACE, such as {marketing: ads, main/company.prod: prod}

# Secrets from Vault's KV engine, version 2. Workers, triggers and the API log in.
vault:
  address: ""  # such as https://vault.example.com:8200
  mount: secret
  path: headrace  # PATH/TENANT and PATH/TENANT/NAMESPACE are secrets with a field for each key
  namespace: ""  # Vault's own
  caSecret: ""  # a Secret with the key ca.crt
  login: kubernetes  # or appRole, or token
  loginMount: ""  # where that method is enabled, if not under its own name
  role: headrace  # the Kubernetes role's name, or the AppRole's id
  audience: vault  # of the service account's token
  secret: ""  # a Secret whose key `credential` is the AppRole's secret id, or the token

# pluginDefaults, pluginConfigurations, dialects, globals, url, environment, writableTopics and fences, as in a --config file.
# With `writableTopics: {main: [orders.*]}`, an Emit may write to those topics.
# With `fences: {main/company.team: {inherits: [secrets]}}`, that namespace's flows stay inside it.
config: {}

# Options of `headrace serve` that every replica shares, in camel case.
settings:
  logFormat: json
  dialect: "1.3"  # or "2.0": Kestra's language, for a flow whose words and namespace do not tell
  containerEngine: none  # the image has none; taskPods.enabled overrides this
  allowContainer: ""  # what else flows may ask of a container or a pod, such as "serviceAccount secrets"
  allowProcessFallback: false  # true runs scripts that ask for the Docker runner, Kestra's default, in the worker's pod
  # javaOption: -Xmx2g  # options, apart by spaces, for the JVMs that run Java plugins
  # lendIdentity: main  # tenants, apart by spaces, whose S3, git and kubectl tasks may use the pod's own identity

taskPods:
  enabled: false  # true runs each script that asks for the Docker runner, Kestra's default, in a pod of its own
  namespace: ""  # an existing one for those pods; otherwise the chart makes its own
  securityLevel: baseline  # the Pod Security Standard that the chart's own namespace enforces
  podSpec: {}  # this and the next two are what every such pod has, unless its flow says otherwise
  containerDefaultSpec: {}
  fileSidecar: {}  # such as {image: registry.example.com/busybox:1.37}

listenAddress: 0.0.0.0  # "::" on an IPv6 cluster

# What every workload has, unless its own section says otherwise.
defaults:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  disk: {size: 10Gi, storageClass: ""}  # a StatefulSet's claim, or the limit of a Deployment's scratch space
  slots: 64  # this and the next two are a worker's
  drainSeconds: 25
  keda: {enabled: false, minReplicas: 1, maxReplicas: 10, scaleDownSeconds: 600}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}

executor:
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 2Gi}
coordinator:
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}
workers:  # a Deployment for each. Its key is the worker group, unless it has a `group`
  default:
    resources:
      requests: {cpu: "1", memory: 1Gi}
      limits: {memory: 4Gi}
trigger: {replicas: 1}
indexer: {replicas: 1}
api: {}
setup: {}  # the hook job
single:
  replicas: 1
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 4Gi}

serviceAccount:
  name: ""  # an existing one; otherwise the chart makes its own
  annotations: {}

service: {type: ClusterIP, port: 8080, annotations: {}}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}  # An MCP call waits for its flow, so it may need a longer read timeout here.

# The addresses or networks of the proxies before the API, such as [10.0.0.0/8]. Their X-Forwarded-For is believed,
# so the audit trail has callers' own addresses, and wrong passwords are counted for each even behind two proxies.
trustedProxies: []

networkPolicy:  # who may connect to the pods, as lists of a NetworkPolicy's peers
  enabled: true
  apiFrom: []  # anyone, if empty; the API asks for credentials
  metricsFrom:  # no one, if empty
    - namespaceSelector: {}
      podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}  # by which your Prometheus selects the first two
  prometheusUrl: ""  # for KEDA
