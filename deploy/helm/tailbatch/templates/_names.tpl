{{/* A StatefulSet's name may have 52 characters, "-nats" among them, and a Service's must start with a letter and have no dot. */}}
{{- define "tailbatch.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (regexMatch "^[a-z].*tailbatch|^tailbatch" $name) -}}
{{- $name = printf "tailbatch-%s" $name -}}
{{- end -}}
{{- if gt (len $name) 47 -}}
{{- $name = printf "%s-%s" (trunc 38 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* These two take the root and a component. */}}
{{- define "tailbatch.selector" -}}
app.kubernetes.io/name: tailbatch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "tailbatch.labels" -}}
{{ include "tailbatch.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* The host names of the chart's NATS servers, with spaces between them. */}}
{{- define "tailbatch.natsHosts" -}}
{{- $name := printf "%s-nats" (include "tailbatch.name" .) -}}
{{- range until (int .Values.nats.replicas | default 3) -}}
{{ if . }} {{ end }}{{ $name }}-{{ . }}.{{ $name }}.{{ $.Release.Namespace }}.svc
{{- end -}}
{{- end -}}

{{/* The gateway's ports that others may reach, by name. */}}
{{- define "tailbatch.ports" -}}
otlp-grpc: 4317
otlp-http: 4318
metrics: 8888
{{- if .Values.spanMetrics.enabled }}
span-metrics: 8889
{{- end }}
{{- if .Values.status.passwordSecret }}
status: 8890
{{- end }}
{{- with .Values.extraPorts }}
{{ toYaml . }}
{{- end }}
{{- end -}}
