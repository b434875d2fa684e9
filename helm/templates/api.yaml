apiVersion: v1
kind: Service
metadata:
  name: {{ include "headrace.name" . }}
  labels: {{- include "headrace.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
  selector: {{- include "headrace.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ eq .Values.mode "single" | ternary "single" "api" }}
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "headrace.name" $ }}
  labels: {{- include "headrace.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          {{- /* Not /metrics or /health, which ask for no credentials. */}}
          {{- range $path, $type := dict "/" "Exact" "/session" "Prefix" "/api" "Prefix" "/ui" "Prefix" "/assets" "Prefix" "/openapi.json" "ImplementationSpecific" }}
          - path: {{ $path }}
            pathType: {{ $type }}
            backend: {service: {name: {{ include "headrace.name" $ }}, port: {name: http}}}
          {{- end }}
{{- end }}
{{- end }}
