{{/* What the schema cannot say, or not in words that help. */}}
{{- define "tailbatch.check" -}}
{{- with .Values -}}
{{- $_ := required "set image.repository to where you pushed the image of make image" .image.repository -}}
{{- $_ = required "set backend.url to the OTLP endpoint for kept traces" .backend.url -}}
{{- if and .backend.wholeURL (eq (toString .backend.protocol) "grpc") -}}
{{- fail "backend.wholeURL is for a path, and gRPC has none" -}}
{{- end -}}
{{- if not (or .nats.urls .nats.authSecret) -}}
{{- fail "set nats.authSecret to a Secret with the keys token and route, or nats.urls to servers of your own" -}}
{{- end -}}
{{- if and (eq (toString .storage.enabled) "true") (eq $.Layout.kind "Deployment") -}}
{{- fail "storage needs kind StatefulSet or DaemonSet: a pod may leave spans in its volume, for the pod that takes its place" -}}
{{- end -}}
{{- $keepSeconds := mustToDate "2006Z07" "1970Z" | mustDateModify .recall.keepFor | unixEpoch | int -}}
{{- if and .recall.enabled (or (lt $keepSeconds 1) (gt $keepSeconds 604800)) -}}
{{- fail "recall.keepFor must be 1s to 168h; to keep no dropped span, set recall.enabled to false" -}}
{{- end -}}
{{- if .autoscaling.enabled -}}
{{- if eq $.Layout.kind "DaemonSet" -}}
{{- fail "autoscaling needs kind Deployment or StatefulSet" -}}
{{- else if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- end -}}
{{- with dig "service" "extensions" list .config -}}
{{- $v := $.Values -}}
{{- $listed := . -}}
{{- range $id, $needed := dict "health_check" true "tailbatch_status" true "coordinator" true "file_storage" $.Layout.stored "basicauth/status" $v.status.passwordSecret "bearertokenauth" $v.intake.tokenSecret "headers_setter" $v.tenants.enabled -}}
{{- if and $needed (not (has $id $listed)) -}}
{{- fail (printf "config.service.extensions replaces the presets' list, so it must have %s too" $id) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- $sampler := dig "processors" "tailbatch" dict .config | default dict -}}
{{- range $key, $value := dict "decision_wait" "sampling.decisionWaitSeconds" "max_memory_mib" "memoryMiB" "storage" "storage.enabled" "recall" "recall.enabled" -}}
{{- if hasKey $sampler $key -}}
{{- fail (printf "set %s in place of config.processors.tailbatch.%s, since the pod's own settings follow from it" $value $key) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
