apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "headrace.name" . }}
  labels: {{- include "headrace.labels" . | nindent 4 }}
data:
  config.json: {{ include "headrace.config" . | quote }}
{{- if or .Values.access.providers .Values.access.grants }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "headrace.name" . }}-access
  labels: {{- include "headrace.labels" . | nindent 4 }}
data:
  access.yaml: {{ omit .Values.access "configMap" | toYaml | quote }}
{{- end }}
{{- if not .Values.serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "headrace.name" . }}
  labels: {{- include "headrace.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- end }}
