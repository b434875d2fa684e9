{{- $scopes := .Values.flowSecrets.scoped }}
{{- $settings := deepCopy .Values.settings }}
{{- if .Values.taskPods.enabled }}
{{- $_ := set $settings "containerEngine" "kubernetes" }}
{{- end }}
{{- range $component, $it := include "headrace.workloads" . | fromYaml }}
{{- $name := printf "%s-%s" (include "headrace.name" $) $component }}
{{- $values := $it.values }}
{{- $isStateful := eq $it.kind "StatefulSet" }}
{{- $isWorker := has "worker" $it.roles }}
{{- $own := dict "root" $ "role" $it.role "values" $values "startsPods" (and $isWorker $.Values.taskPods.enabled) }}
{{- $isApi := has "api" $it.roles }}
{{- $readsAccess := and $isApi (or $.Values.access.providers $.Values.access.grants $.Values.access.configMap) }}
{{- $readsSecrets := and (or $.Values.flowSecrets.secret $scopes) (or $isWorker $isApi (has "trigger" $it.roles)) }}
{{- $readsVault := and $.Values.vault.address (or $isWorker $isApi (has "trigger" $it.roles)) }}
---
apiVersion: apps/v1
kind: {{ $it.kind }}
metadata:
  name: {{ $name }}
  labels: {{- include "headrace.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
spec:
  {{- if not (and (eq $it.role "worker") $values.keda.enabled) }}
  replicas: {{ int $values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "headrace.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  {{- if $isStateful }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ $values.disk.size }}}}
        {{- with $values.disk.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  {{- end }}
  template:
    metadata:
      labels: {{- include "headrace.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $component }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ include "headrace.config" $ | sha256sum | quote }}
        {{- with $values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "headrace.pod" $own | nindent 6 }}
      serviceAccountName: {{ include "headrace.serviceAccount" $ }}
      {{- /* After the drain come 5 s for cancelled tasks, and up to 15 s for a commit. */}}
      terminationGracePeriodSeconds: {{ add 30 ($isWorker | ternary $values.drainSeconds 0) }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "headrace.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $component }}
      containers:
        - name: headrace
          {{- include "headrace.container" $own | nindent 10 }}
          args: {{ prepend $it.roles "serve" | toJson }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          {{- /* A replica that restores is live, and not ready. */}}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            timeoutSeconds: 5
            periodSeconds: 3
          {{- if eq $it.role "api" }}
          {{- /* Requests go on arriving until every proxy has heard that the pod is leaving. */}}
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          {{- end }}
          env:
            {{- include "headrace.kafkaEnv" $own | nindent 12 }}
            - {name: HEADRACE_HOST, value: {{ quote $.Values.listenAddress }}}
            - {name: HEADRACE_PORT, value: "8080"}
            - {name: HEADRACE_METRICS_PORT, value: "9090"}
            - {name: HEADRACE_DATA_DIR, value: /var/lib/headrace}
            - {name: HEADRACE_CONFIG, value: /etc/headrace/config/config.json}
            - {{ include "headrace.fromSecret" (list "ENCRYPTION_KEY" $.Values.encryption.secret $.Values.encryption.keysKey) }}
            {{- if eq $.Values.storage.type "s3" }}
            - {name: HEADRACE_STORAGE, value: {{ quote $.Values.storage.url }}}
            {{- else if eq $.Values.storage.type "claim" }}
            - {name: HEADRACE_STORAGE, value: /mnt/storage}
            {{- end }}
            {{- if and (eq $.Values.history.type "postgresql") (or $isWorker $isApi (has "indexer" $it.roles)) }}
            - {{ include "headrace.fromSecret" (list "HISTORY" $.Values.history.secret $.Values.history.urlKey) }}
            {{- end }}
            {{- if $isApi }}
            - {{ include "headrace.fromSecret" (list "BASIC_AUTH" $.Values.credentials.secret $.Values.credentials.basicAuthKey true) }}
            - {{ include "headrace.fromSecret" (list "TOKEN" $.Values.credentials.secret $.Values.credentials.tokensKey true) }}
            {{- with $.Values.trustedProxies }}
            - {name: FORWARDED_ALLOW_IPS, value: {{ join "," . | quote }}}
            {{- end }}
            {{- end }}
            {{- if $readsAccess }}
            - {name: HEADRACE_ACCESS_FILE, value: /etc/headrace/access/access.yaml}
            - {{ include "headrace.fromSecret" (list "OIDC_CLIENT_SECRET" $.Values.credentials.secret $.Values.credentials.clientSecretKey true) }}
            {{- end }}
            {{- if $readsSecrets }}
            - {name: HEADRACE_SECRETS_DIR, value: /etc/headrace/secrets}
            {{- end }}
            {{- if $isWorker }}
            - {name: HEADRACE_WORKER_GROUP, value: {{ quote $it.group }}}
            - {name: HEADRACE_SLOTS, value: "{{ int $values.slots }}"}
            - {name: HEADRACE_DRAIN, value: PT{{ int $values.drainSeconds }}S}
            {{- end }}
            {{- range $option, $value := $settings }}
            - name: HEADRACE_{{ snakecase $option | upper }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom:
            {{- with $.Values.storage.secret }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
            {{- range $values.envFrom }}
            - {{ toJson . }}
            {{- end }}
          volumeMounts:
            {{- include "headrace.mounts" $own | nindent 12 }}
            - {name: config, mountPath: /etc/headrace/config, readOnly: true}
            {{- if $readsAccess }}
            - {name: access, mountPath: /etc/headrace/access, readOnly: true}
            {{- end }}
            {{- if $readsVault }}
            - {name: vault, mountPath: /etc/headrace/vault, readOnly: true}
            {{- end }}
            {{- if $readsSecrets }}
            {{- if $.Values.flowSecrets.secret }}
            - {name: secrets, mountPath: /etc/headrace/secrets, readOnly: true}
            {{- end }}
            {{- range $number, $scope := keys $scopes | sortAlpha }}
            - {name: secrets-{{ $number }}, mountPath: /etc/headrace/secrets/{{ $scope }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if eq $.Values.storage.type "claim" }}
            - {name: storage, mountPath: /mnt/storage}
            {{- end }}
      volumes:
        {{- include "headrace.volumes" $own | nindent 8 }}
        - {name: config, configMap: {name: {{ include "headrace.name" $ }}}}
        {{- if $readsAccess }}
        - {name: access, configMap: {name: {{ $.Values.access.configMap | default (printf "%s-access" (include "headrace.name" $)) | quote }}}}
        {{- end }}
        {{- if $readsVault }}
        - name: vault
          projected:
            sources:
              {{- if eq $.Values.vault.login "kubernetes" }}
              - serviceAccountToken: {path: credential, audience: {{ quote $.Values.vault.audience }}}
              {{- else }}
              - secret: {name: {{ quote $.Values.vault.secret }}, items: [{key: credential, path: credential}]}
              {{- end }}
              {{- with $.Values.vault.caSecret }}
              - secret: {name: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
              {{- end }}
        {{- end }}
        {{- if not $isStateful }}
        - {name: data, emptyDir: {sizeLimit: {{ $values.disk.size }}}}
        {{- end }}
        {{- if $readsSecrets }}
        {{- with $.Values.flowSecrets.secret }}
        - {name: secrets, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range $number, $scope := keys $scopes | sortAlpha }}
        - {name: secrets-{{ $number }}, secret: {secretName: {{ get $scopes $scope | quote }}}}
        {{- end }}
        {{- end }}
        {{- if eq $.Values.storage.type "claim" }}
        - {name: storage, persistentVolumeClaim: {claimName: {{ quote $.Values.storage.claim }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "headrace.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
  selector: {{- include "headrace.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "headrace.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "headrace.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
{{- end }}
