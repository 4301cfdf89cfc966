{{- $name := include "tailbatch.name" . -}}
{{- $labels := merge (include "tailbatch.labels" (list . "gateway") | fromYaml) .Values.monitoring.labels -}}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "tailbatch.selector" (list . "gateway-pods") | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 30s}
    {{- if .Values.spanMetrics.enabled }}
    - {port: span-metrics, interval: 30s}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  groups: {{- (.Files.Get "alerts.yaml" | fromYaml).groups | required "the chart's alerts.yaml must be a link to deploy/monitoring/alerts.yaml, or a copy" | toYaml | nindent 4 }}
{{- end }}
