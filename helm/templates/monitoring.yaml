{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "headrace.labels" . | fromYaml) $monitoring.labels }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "headrace.name" . }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "headrace.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: 15s
      scrapeTimeout: 14s
      relabelings:
        - {action: replace, targetLabel: installation, replacement: {{ include "headrace.installation" . | quote }}}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "headrace.name" . }}
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `installation=~".*"` (printf "installation=%q" (include "headrace.installation" .)) | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "headrace.name" . }}-dashboard
  labels: {{- include "headrace.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  headrace.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
