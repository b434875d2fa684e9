{{- $values := include "headrace.merged" (list $ .Values.setup) | fromJson }}
{{- $own := dict "root" $ "role" "setup" "values" $values }}
{{- $topics := .Values.kafka.topics }}
{{- $steps := dict "topics" (list "topics" "apply" (print "--partitions=" (int $topics.partitions)) (print "--replication=" (int $topics.replication)) (print "--min-in-sync=" (int $topics.minInSync))) }}
{{- if eq .Values.history.type "postgresql" }}
{{- $_ := set $steps "history" (list "history" "migrate") }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "headrace.name" . }}-setup
  labels: {{- include "headrace.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "headrace.labels" . | nindent 8 }}
        app.kubernetes.io/component: setup
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      {{- include "headrace.pod" $own | nindent 6 }}
      {{- /* The chart's own account does not exist yet. */}}
      {{- with .Values.serviceAccount.name }}
      serviceAccountName: {{ . }}
      {{- end }}
      restartPolicy: Never
      containers:
        {{- range $step, $arguments := $steps }}
        - name: {{ $step }}
          {{- include "headrace.container" $own | nindent 10 }}
          args: {{ toJson $arguments }}
          env:
            {{- if eq $step "topics" }}
            {{- include "headrace.kafkaEnv" $own | nindent 12 }}
            {{- else }}
            - {{ include "headrace.fromSecret" (list "HISTORY" $.Values.history.secret $.Values.history.urlKey) }}
            {{- end }}
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson $values.envFrom }}
          volumeMounts: {{- include "headrace.mounts" $own | nindent 12 }}
        {{- end }}
      volumes:
        {{- include "headrace.volumes" $own | nindent 8 }}
        - {name: data, emptyDir: {}}
