{{- range $component, $it := include "headrace.workloads" . | fromYaml }}
{{- $keda := $it.values.keda }}
{{- if and (eq $it.role "worker") $keda.enabled }}
{{- if not (and $.Values.monitoring.serviceMonitor $.Values.monitoring.prometheusUrl) }}
{{- fail "KEDA needs monitoring.serviceMonitor and monitoring.prometheusUrl" }}
{{- end }}
{{- $ours := printf "installation=%q" (include "headrace.installation" $) }}
{{- $group := printf "%s,group=%q" $ours $it.group }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "headrace.name" $ }}-{{ $component }}
  labels: {{- include "headrace.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "headrace.name" $ }}-{{ $component }}
  minReplicaCount: {{ int $keda.minReplicas }}
  maxReplicaCount: {{ int $keda.maxReplicas }}
  cooldownPeriod: {{ int $keda.scaleDownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ int $keda.scaleDownSeconds }}}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ quote $.Values.monitoring.prometheusUrl }}
        {{- /*
        The slots that are wanted. A group with no worker and no job has no series: that means 0 while a
        coordinator reports, and otherwise nothing is known and the replicas stay as they are.
        */}}
        query: >-
          max(headrace_waiting_jobs{ {{- $group -}} } + headrace_busy_slots{ {{- $group -}} })
          or 0 * max(headrace_ready_replicas{ {{- $ours -}} ,role="coordinator"} > 0)
        ignoreNullValues: "false"
        threshold: "{{ int $it.values.slots }}"
{{- end }}
{{- end }}
