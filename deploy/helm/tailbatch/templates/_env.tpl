{{/* The variables of preset:gateway and its overlays. */}}
{{- define "tailbatch.env" -}}
{{- $v := .Values -}}
{{- $urls := $v.nats.urls -}}
{{- if not $urls -}}
{{- range splitList " " (include "tailbatch.natsHosts" .) -}}
{{- $urls = append $urls (printf "nats://%s:4222" .) -}}
{{- end -}}
{{- end -}}

{{- $minPeers := $v.sampling.minPeers -}}
{{- if eq (toString $minPeers) "auto" -}}
{{- $minPeers = div (eq .Layout.kind "DaemonSet" | ternary 2 (ternary $v.autoscaling.minReplicas $v.replicas $v.autoscaling.enabled)) 2 -}}
{{- end -}}

{{- /* The preset gives the window two fifths of what is over 160 MiB. That lies outside Go's heap, as do the program's pages. */ -}}
{{- $window := div (mul (sub $v.memoryMiB 160) 2) 5 -}}
{{- $env := dict
  "MEMORY_LIMIT_MIB" (int64 $v.memoryMiB)
  "GOMEMLIMIT" (printf "%dMiB" (sub $v.memoryMiB (add $window 96)))
  (ternary "TRACES_URL" "BACKEND_URL" (eq (toString $v.backend.wholeURL) "true")) $v.backend.url
  "BACKEND_PROTOCOL" (default "http" $v.backend.protocol)
  "DECISION_WAIT" (printf "%ds" (int64 $v.sampling.decisionWaitSeconds))
  "SLOW_MS" (int64 $v.sampling.slowMs)
  "BASELINE_PERCENT" $v.sampling.baselinePercent
  "HEALTH_PATHS" (join "," $v.sampling.healthPaths)
  "MAX_KEPT_SPANS_PER_SECOND" (int64 $v.sampling.maxKeptSpansPerSecond)
  "MIN_PEERS" (int64 $minPeers)
  "NATS_URLS" (join "," $urls)
  "NATS_REPLICAS" (int64 $v.nats.replicas)
  "FLEET" $v.nats.fleet
  "MAX_REQUEST_MIB" (int64 $v.intake.maxRequestMiB | default 20)
  "OTLP_GRPC_ENDPOINT" "0.0.0.0:4317"
  "OTLP_HTTP_ENDPOINT" "0.0.0.0:4318"
  "HEALTH_ENDPOINT" "0.0.0.0:13133"
  "METRICS_HOST" "0.0.0.0"
  "STATUS_ENDPOINT" (ternary "127.0.0.1:8890" "0.0.0.0:8890" (empty $v.status.passwordSecret))
-}}
{{- $env = merge $env (include "tailbatch.journalEnv" . | fromYaml) -}}
{{- /* The preset takes a password and RECALL_DIR together as leave to make changes, but the chart sets RECALL_DIR unasked. */ -}}
{{- $hasPassword := not (empty $v.status.passwordSecret) -}}
{{- range $v.extraEnv -}}
{{- $hasPassword = or $hasPassword (eq .name "STATUS_PASSWORD") -}}
{{- end -}}
{{- if dig "allowChanges" false $v.status -}}
{{- $_ := set $env "ALLOW_CHANGES" true -}}
{{- else if and $hasPassword (not .Layout.ownPlace) (not (hasKey .Layout.volumes "recall")) -}}
{{- $_ := set $env "ALLOW_CHANGES" false -}}
{{- end -}}
{{- if $v.intake.tlsSecret -}}
{{- $env = merge $env (dict "TLS_CERT_FILE" "/etc/tailbatch/tls/tls.crt" "TLS_KEY_FILE" "/etc/tailbatch/tls/tls.key") -}}
{{- end -}}
{{- if $v.tenants.enabled -}}
{{- $env = merge $env (dict "TENANT_HEADER" $v.tenants.header "DEFAULT_TENANT" $v.tenants.default) -}}
{{- end -}}
{{- if $v.spanMetrics.enabled -}}
{{- $_ := set $env "SPAN_METRICS_ENDPOINT" "0.0.0.0:8889" -}}
{{- end -}}

{{- range $v.extraEnv -}}
{{- $_ := unset $env .name -}}
{{- end -}}

- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: {{ eq .Layout.kind "DaemonSet" | ternary "spec.nodeName" "metadata.name" }}}}
{{- /* The kubelet expands $(NAME), and makes one dollar sign of two. */}}
{{- range $name, $value := $env }}
- {name: {{ $name }}, value: {{ toString $value | replace "$" "$$" | toJson }}}
{{- end }}
{{- include "tailbatch.secretEnv" (list "BACKEND_HEADERS" $v.backend.headersSecret "headers" false) }}
{{- include "tailbatch.secretEnv" (list "OTLP_TOKEN" $v.intake.tokenSecret "token" false) }}
{{- include "tailbatch.secretEnv" (list "STATUS_PASSWORD" $v.status.passwordSecret "password" false) }}
{{- if $v.nats.urls }}
{{- range $name, $key := dict "NATS_TOKEN" "token" "NATS_USER" "username" "NATS_PASSWORD" "password" "NATS_CREDENTIALS" "credentials" }}
{{- include "tailbatch.secretEnv" (list $name $v.nats.authSecret $key true) }}
{{- end }}
{{- else }}
{{- include "tailbatch.secretEnv" (list "NATS_TOKEN" $v.nats.authSecret "token" false) }}
{{- end }}
{{- with $v.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* Takes a variable, a Secret or none, a key, and whether that may be missing. */}}
{{- define "tailbatch.secretEnv" -}}
{{- if index . 1 }}
- name: {{ index . 0 }}
  valueFrom: {secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}, optional: {{ index . 3 }}}}
{{- end }}
{{- end -}}
