{{- $_ := set . "Layout" (include "tailbatch.layout" . | fromYaml) -}}
{{- include "tailbatch.check" . -}}
{{- $v := .Values -}}
{{- $kind := .Layout.kind -}}
{{- $name := include "tailbatch.name" . -}}
{{- $gateway := list . "gateway" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "tailbatch.labels" $gateway | nindent 4 }}
data:
  collector.yaml: {{ toYaml $v.config | toJson }}
---
apiVersion: apps/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  labels: {{- include "tailbatch.labels" $gateway | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "tailbatch.selector" $gateway | nindent 6 }}
  {{- if and (ne $kind "DaemonSet") (not $v.autoscaling.enabled) }}
  replicas: {{ int64 $v.replicas }}
  {{- end }}
  {{- if eq $kind "Deployment" }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  {{- else if eq $kind "DaemonSet" }}
  # No surge: the new pod takes over the old one's volumes.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- else }}
  serviceName: {{ $name }}-pods
  podManagementPolicy: Parallel
  {{- with include "tailbatch.lastingVolumes" .Layout | fromYaml }}
  volumeClaimTemplates:
    {{- range $volume, $size := . }}
    {{- include "tailbatch.claim" (list $ $volume $size) | nindent 4 }}
    {{- end }}
  {{- end }}
  {{- end }}
  template: {{- include "tailbatch.gatewayPod" . | nindent 4 }}
{{- /* A drain leaves a DaemonSet's pods alone, and a budget cannot count them. */}}
{{- if and $v.disruptionBudget.enabled (ne $kind "DaemonSet") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "tailbatch.labels" $gateway | nindent 4 }}
spec:
  maxUnavailable: {{ $v.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "tailbatch.selector" $gateway | nindent 6 }}
{{- end }}
{{- if $v.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "tailbatch.labels" $gateway | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: {{ $kind }}, name: {{ $name }}}
  minReplicas: {{ int64 $v.autoscaling.minReplicas }}
  maxReplicas: {{ int64 $v.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ int64 $v.autoscaling.cpuPercent }}}}
{{- end }}
