{{- define "tailbatch.podSecurity" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
fsGroup: 10001
# Otherwise each start would open every file to the group.
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "tailbatch.containerSecurity" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "tailbatch.spread" -}}
- maxSkew: 1
  topologyKey: kubernetes.io/hostname
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- include "tailbatch.selector" . | nindent 6 }}
{{- end -}}

{{/* Takes the root, a name and a size in MiB. */}}
{{- define "tailbatch.claim" -}}
- metadata: {name: {{ index . 1 }}}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with (first .).Values.volumes.storageClassName }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources: {requests: {storage: {{ last . | int64 }}Mi}}
{{- end -}}

{{- define "tailbatch.gatewayPod" -}}
{{- $v := .Values -}}
{{- $kind := .Layout.kind -}}
{{- $volumes := .Layout.volumes -}}
{{- $lasting := include "tailbatch.lastingVolumes" .Layout | fromYaml -}}
{{- /* An earlier release's files are migrated before the health check passes. This allows for full volumes, at 10 MiB a second. */ -}}
{{- $startSeconds := 300 -}}
{{- range $lasting -}}
{{- $startSeconds = add $startSeconds (div . 10) -}}
{{- end -}}
{{- /* A stopping collector waits for its peers for decision_wait and 3 s, and takes up to 12 s to finish. The preset's summaries: all takes 4 s more. */ -}}
{{- $preStop := 5 -}}
{{- $summaries := get (dig "processors" "tailbatch" dict $v.config | default dict) "summaries" | default "all" | toString -}}
{{- $grace := add $preStop $v.sampling.decisionWaitSeconds 15 (eq $summaries "all" | ternary 4 0) -}}
metadata:
  labels: {{- merge (include "tailbatch.labels" (list . "gateway") | fromYaml) $v.podLabels | toYaml | nindent 4 }}
  annotations: {{- merge (dict "checksum/config" (toYaml $v.config | sha256sum)) $v.podAnnotations | toYaml | nindent 4 }}
spec:
  terminationGracePeriodSeconds: {{ $grace }}
  # A Service's variables could be taken for the preset's: one named "metrics" sets METRICS_PORT.
  enableServiceLinks: false
  {{- with $v.serviceAccountName }}
  serviceAccountName: {{ quote . }}
  {{- else }}
  automountServiceAccountToken: false
  {{- end }}
  securityContext: {{- include "tailbatch.podSecurity" . | nindent 4 }}
  {{- include "tailbatch.pullSecrets" . | nindent 2 }}
  {{- include "tailbatch.placement" . | nindent 2 }}
  {{- with $v.affinity }}
  affinity: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if ne $kind "DaemonSet" }}
  topologySpreadConstraints: {{- include "tailbatch.spread" (list . "gateway") | nindent 4 }}
  {{- else if $lasting }}
  initContainers:
    # The kubelet makes a hostPath for root, and fsGroup does not apply to it.
    - name: own-volumes
      image: {{ quote $v.volumes.initImage }}
      command: [chown, "10001:10001"{{ range $name, $_ := $lasting }}, /var/lib/tailbatch/{{ $name }}{{ end }}]
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL], add: [CHOWN]}
      volumeMounts:
        {{- range $name, $_ := $lasting }}
        - {name: {{ $name }}, mountPath: /var/lib/tailbatch/{{ $name }}}
        {{- end }}
  {{- end }}
  containers:
    - name: collector
      image: {{ printf "%s:%s" $v.image.repository (default .Chart.AppVersion $v.image.tag) | quote }}
      imagePullPolicy: {{ $v.image.pullPolicy }}
      args:
        - --config=preset:gateway
        {{- range $overlay, $on := dict "span-metrics" $v.spanMetrics.enabled "tenants" $v.tenants.enabled "tls" $v.intake.tlsSecret "token" $v.intake.tokenSecret }}
        {{- if $on }}
        - --config=preset:{{ $overlay }}
        {{- end }}
        {{- end }}
        - --config=/etc/tailbatch/config/collector.yaml
      env: {{- include "tailbatch.env" . | nindent 8 }}
      ports:
        - {name: health, containerPort: 13133}
        {{- range $name, $port := include "tailbatch.ports" . | fromYaml }}
        - {name: {{ $name }}, containerPort: {{ $port }}}
        {{- end }}
      # The health check passes without NATS or the backend, as it should: the pod goes on taking spans.
      startupProbe: {httpGet: {path: /, port: health}, periodSeconds: 1, failureThreshold: {{ $startSeconds }}}
      readinessProbe: {httpGet: {path: /, port: health}, periodSeconds: 5, timeoutSeconds: 3}
      livenessProbe: {httpGet: {path: /, port: health}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
      lifecycle:
        # Lets the Service drop this pod before its ports close.
        preStop: {sleep: {seconds: {{ $preStop }}}}
      resources:
        requests: {cpu: {{ quote $v.cpu }}, memory: {{ int64 $v.memoryMiB }}Mi}
        limits: {memory: {{ int64 $v.memoryMiB }}Mi}
      securityContext: {{- include "tailbatch.containerSecurity" . | nindent 8 }}
      volumeMounts:
        - {name: config, mountPath: /etc/tailbatch/config, readOnly: true}
        {{- if $v.intake.tlsSecret }}
        - {name: tls, mountPath: /etc/tailbatch/tls, readOnly: true}
        {{- end }}
        {{- range $name, $_ := $volumes }}
        - {name: {{ $name }}, mountPath: /var/lib/tailbatch/{{ $name }}}
        {{- end }}
        {{- with $v.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - {name: config, configMap: {name: {{ include "tailbatch.name" . }}}}
    {{- with $v.intake.tlsSecret }}
    - {name: tls, secret: {secretName: {{ quote . }}}}
    {{- end }}
    {{- range $name, $size := $volumes }}
    {{- if not (hasKey $lasting $name) }}
    - {name: {{ $name }}, emptyDir: {sizeLimit: {{ int64 $size }}Mi}}
    {{- else if eq $kind "DaemonSet" }}
    - {name: {{ $name }}, hostPath: {path: {{ list $v.volumes.hostPath $.Release.Namespace $.Release.Name $name | join "/" | clean | toJson }}, type: DirectoryOrCreate}}
    {{- end }}
    {{- end }}
    {{- with $v.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}

{{- define "tailbatch.placement" -}}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
priorityClassName: {{ quote .Values.priorityClassName }}
{{- end -}}

{{- define "tailbatch.pullSecrets" -}}
imagePullSecrets: [{{ range .Values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- end -}}
