{{/* Short enough for a worker's name after it, and for the hash that a StatefulSet adds to a label. */}}
{{- define "headrace.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- if gt (len $name) 30 -}}
{{ $name | trunc 24 | trimAll "-." }}-{{ sha256sum $name | trunc 5 }}
{{- else -}}
{{ $name }}
{{- end -}}
{{- end }}

{{/* The label that tells this release's metrics from another's. */}}
{{- define "headrace.installation" -}}
{{ .Release.Namespace }}/{{ .Release.Name }}
{{- end }}

{{- define "headrace.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "headrace.name" .) }}
{{- end }}

{{- define "headrace.taskNamespace" -}}
{{- $name := printf "%s-%s" .Release.Namespace (include "headrace.name" .) | replace "." "-" -}}
{{- if gt (len $name) 57 }}
{{- $name = printf "%s-%s" (trunc 51 $name) (sha256sum $name | trunc 5) -}}
{{- end -}}
{{ .Values.taskPods.namespace | default (print $name "-tasks") }}
{{- end }}

{{/* The --config file. */}}
{{- define "headrace.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- if .Values.taskPods.enabled }}
{{- $pods := pick .Values.taskPods "podSpec" "containerDefaultSpec" "fileSidecar" -}}
{{- $_ := set $config "pods" (set $pods "namespace" (include "headrace.taskNamespace" .)) -}}
{{- end -}}
{{- if .Values.vault.address }}
{{- $_ := set $config "secretStore" (include "headrace.secretStore" .Values.vault | fromYaml) -}}
{{- end -}}
{{ toPrettyJson $config }}
{{- end }}

{{- define "headrace.secretStore" -}}
{{- $file := "/etc/headrace/vault/credential" -}}
type: vault
{{ pick . "address" "mount" "path" | toYaml }}
{{- with .namespace }}
namespace: {{ quote . }}
{{- end }}
{{- if .caSecret }}
caFile: /etc/headrace/vault/ca.crt
{{- end }}
{{- if eq .login "token" }}
tokenFile: {{ $file }}
{{- else if eq .login "appRole" }}
appRole: {roleId: {{ quote .role }}, secretIdFile: {{ $file }}, mount: {{ .loginMount | default "approle" | quote }}}
{{- else }}
kubernetes: {role: {{ quote .role }}, tokenFile: {{ $file }}, mount: {{ .loginMount | default "kubernetes" | quote }}}
{{- end }}
{{- end }}

{{- define "headrace.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "headrace.labels" -}}
{{ include "headrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A workload's values over the defaults. It takes a list of the root and the workload's own values. */}}
{{- define "headrace.merged" -}}
{{ mustMergeOverwrite (deepCopy (first .).Values.defaults) (deepCopy (last . | default dict)) | toJson }}
{{- end }}

{{/* Every workload, by name. `role` is the one whose Kafka user it has. */}}
{{- define "headrace.workloads" -}}
{{- if eq .Values.mode "single" }}
single:
  role: single
  roles: [executor, coordinator, worker, trigger, indexer, api]
  kind: StatefulSet
  group: default
  values: {{ include "headrace.merged" (list $ .Values.single) }}
{{- else }}
{{- range $role := list "executor" "coordinator" "trigger" "indexer" "api" }}
{{ $role }}:
  role: {{ $role }}
  roles: [{{ $role }}]
  kind: {{ has $role (list "executor" "coordinator") | ternary "StatefulSet" "Deployment" }}
  values: {{ include "headrace.merged" (list $ (get $.Values $role)) }}
{{- end }}
{{- range $name, $own := .Values.workers }}
worker-{{ $name }}:
  role: worker
  roles: [worker]
  kind: Deployment
  group: {{ $own.group | default $name | quote }}
  values: {{ include "headrace.merged" (list $ $own) }}
{{- end }}
{{- end }}
{{- end }}
