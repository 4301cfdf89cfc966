{{- define "tailbatch.natsConfig" -}}
server_name: $POD_NAME
listen: "0.0.0.0:4222"
http: "0.0.0.0:8222"
authorization { token: $QUOTED_TOKEN }

# The stream is in memory. Only the cluster's own state goes to disk.
jetstream {
  store_dir: "/var/lib/nats"
  max_memory_store: 256MB
}
{{- if gt (int .Values.nats.replicas | default 3) 1 }}

cluster {
  name: tailbatch
  listen: "0.0.0.0:6222"
  no_advertise: true
  authorization { user: route, password: $QUOTED_ROUTE_PASSWORD }
  routes: [{{ range until (int .Values.nats.replicas | default 3) }}{{ if . }}, {{ end }}$QUOTED_ROUTE_{{ . }}{{ end }}]
}
{{- end }}
{{ end -}}

{{- if not .Values.nats.urls -}}
{{- $name := printf "%s-nats" (include "tailbatch.name" .) -}}
{{- $nats := list . "nats" -}}
{{- $cluster := gt (int .Values.nats.replicas | default 3) 1 -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "tailbatch.labels" $nats | nindent 4 }}
data:
  nats.conf: | {{- include "tailbatch.natsConfig" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "tailbatch.labels" $nats | nindent 4 }}
spec:
  clusterIP: None
  # The servers must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {{- include "tailbatch.selector" $nats | nindent 4 }}
  ports:
    - {name: client, port: 4222, targetPort: client}
    - {name: cluster, port: 6222, targetPort: cluster}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "tailbatch.labels" $nats | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ int64 .Values.nats.replicas | default 3 }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "tailbatch.selector" $nats | nindent 6 }}
  volumeClaimTemplates: {{- include "tailbatch.claim" (list . "data" 1024) | nindent 4 }}
  template:
    metadata:
      labels: {{- include "tailbatch.selector" $nats | nindent 8 }}
      annotations:
        checksum/config: {{ include "tailbatch.natsConfig" . | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- include "tailbatch.podSecurity" . | nindent 8 }}
      {{- include "tailbatch.pullSecrets" . | nindent 6 }}
      {{- include "tailbatch.placement" . | nindent 6 }}
      topologySpreadConstraints: {{- include "tailbatch.spread" $nats | nindent 8 }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          args: [--config, /etc/nats/nats.conf]
          env:
            - {name: GOMEMLIMIT, value: 440MiB}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            # NATS parses a variable as config, where a secret that starts with a digit would be a bad number.
            {{- include "tailbatch.secretEnv" (list "TOKEN" .Values.nats.authSecret "token" false) | indent 12 }}
            - {name: QUOTED_TOKEN, value: "'$(TOKEN)'"}
            {{- if $cluster }}
            {{- include "tailbatch.secretEnv" (list "ROUTE_PASSWORD" .Values.nats.authSecret "route" false) | indent 12 }}
            - {name: QUOTED_ROUTE_PASSWORD, value: "'$(ROUTE_PASSWORD)'"}
            {{- range $i, $host := include "tailbatch.natsHosts" . | splitList " " }}
            - {name: QUOTED_ROUTE_{{ $i }}, value: "'nats://route:$(ROUTE_PASSWORD)@{{ $host }}:6222'"}
            {{- end }}
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # A server is ready once it has caught up, so a rollout never takes a second one away before that.
          readinessProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext: {{- include "tailbatch.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /var/lib/nats}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
{{- if $cluster }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "tailbatch.labels" $nats | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "tailbatch.selector" $nats | nindent 6 }}
{{- end }}
{{- end }}
