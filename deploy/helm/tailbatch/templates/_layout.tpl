{{/*
The gateway's kind and volumes, with each "auto" worked out. Kubernetes cannot change a workload's kind or its claims, so an upgrade
looks at what is there. It gives:

  kind      the workload's
  volumes   their sizes in MiB, by name; the journal is in "storage", or else "recall", or else the emptyDir "journal"
  stored    whether the pods run file_storage, in whose file an earlier release may have left spans
  ownPlace  whether extraEnv names the journal's directory
*/}}
{{- define "tailbatch.layout" -}}
{{- $v := .Values -}}
{{- $name := include "tailbatch.name" . -}}
{{- $kind := $v.kind -}}
{{- $running := dict -}}
{{- if .Release.IsUpgrade -}}
  {{- range eq $kind "auto" | ternary (list "StatefulSet" "Deployment" "DaemonSet") (list $kind) -}}
    {{- if not $running -}}
      {{- $running = lookup "apps/v1" . $.Release.Namespace $name -}}
    {{- end -}}
  {{- end -}}
  {{- /* With no cluster to ask, an upgrade takes what "auto" replaced: a Deployment, and no volume that was not asked for. */ -}}
  {{- if and (not $running) (not (lookup "v1" "ConfigMap" .Release.Namespace $name)) -}}
    {{- $running = dict "kind" "Deployment" -}}
  {{- end -}}
{{- end -}}
{{- if eq $kind "auto" -}}
  {{- $kind = dig "kind" "StatefulSet" $running -}}
{{- end -}}

{{- $variables := list -}}
{{- range $v.extraEnv -}}
  {{- $variables = append $variables .name -}}
{{- end -}}
{{- $ownPlace := or (has "STORAGE_DIR" $variables) (has "RECALL_DIR" $variables) -}}

{{- $mounted := list -}}
{{- $wasStored := false -}}
{{- range dig "spec" "template" "spec" "containers" list $running -}}
  {{- range dig "volumeMounts" list . -}}
    {{- if eq .mountPath (printf "/var/lib/tailbatch/%s" .name) -}}
      {{- $mounted = append $mounted .name -}}
    {{- end -}}
  {{- end -}}
  {{- range dig "env" list . -}}
    {{- $wasStored = or $wasStored (eq .name "STORAGE_DIR") -}}
  {{- end -}}
{{- end -}}
{{- range $v.extraVolumeMounts -}}
  {{- $mounted = without $mounted .name -}}
{{- end -}}

{{- $storage := toString $v.storage.enabled -}}
{{- $recall := toString $v.recall.enabled -}}
{{- $volumes := dict -}}
{{- if or (eq $recall "true") (and (eq $recall "auto") (has "recall" $mounted)) -}}
  {{- $_ := set $volumes "recall" (int64 $v.recall.sizeMiB) -}}
{{- end -}}
{{- $needsOne := and (not $volumes) (not $ownPlace) -}}
{{- $isNew := and $needsOne (not $running) (ne $kind "Deployment") -}}
{{- if or (eq $storage "true") (and (eq $storage "auto") (or $isNew (has "storage" $mounted))) -}}
  {{- $_ := set $volumes "storage" (int64 $v.storage.sizeMiB) -}}
{{- else if and $needsOne (or (ne $storage "false") (ne $recall "false")) -}}
  {{- $_ := set $volumes "journal" (int64 $v.storage.sizeMiB) -}}
{{- end -}}

{{- $stored := and (hasKey $volumes "storage") (or (eq $storage "true") $wasStored (hasKey $volumes "recall")) -}}
{{- toYaml (dict "kind" $kind "volumes" $volumes "stored" $stored "ownPlace" $ownPlace) -}}
{{- end -}}

{{/* Those of the layout's volumes that are claims or host paths. */}}
{{- define "tailbatch.lastingVolumes" -}}
{{- if ne .kind "Deployment" -}}
{{- omit .volumes "journal" | toYaml -}}
{{- end -}}
{{- end -}}

{{/* The variables for the journal. Its quota is nine tenths of a volume for recall, and half of any other. */}}
{{- define "tailbatch.journalEnv" -}}
{{- $volumes := .Layout.volumes -}}
{{- if $volumes -}}
{{- $quota := 0 -}}
{{- range $name, $size := $volumes -}}
{{- $quota = add $quota (div (mul $size (eq $name "recall" | ternary 9 5)) 10) -}}
{{- end -}}
{{- $recallMiB := min (div $quota 2) 262144 }}
STORAGE_MIB: {{ sub $quota $recallMiB | quote }}
RECALL_MIB: {{ quote $recallMiB }}
{{- if and (not .Values.recall.enabled) (not .Layout.ownPlace) }}
RECALL_KEEP_FOR: "0"
{{- else }}
RECALL_KEEP_FOR: {{ quote .Values.recall.keepFor }}
{{- end }}
{{- if .Layout.stored }}
STORAGE_DIR: /var/lib/tailbatch/storage
{{- end }}
{{- /* Unlike STORAGE_DIR, this starts no extension, which a list in config would lack. Either gives the journal the same folder. */}}
{{- if hasKey $volumes "recall" }}
RECALL_DIR: /var/lib/tailbatch/recall/segments
{{- else if not .Layout.stored }}
RECALL_DIR: /var/lib/tailbatch/{{ keys $volumes | first }}
{{- end }}
{{- else if not .Layout.ownPlace }}
STORAGE_DIR: "off"
{{- end }}
{{- end -}}
