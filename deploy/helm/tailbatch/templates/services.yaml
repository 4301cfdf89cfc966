{{- $name := include "tailbatch.name" . -}}
{{- $gateway := list . "gateway" -}}
{{- $ports := include "tailbatch.ports" . | fromYaml -}}
# Any pod may take any span, so this needs no affinity.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "tailbatch.labels" $gateway | nindent 4 }}
spec:
  selector: {{- include "tailbatch.selector" $gateway | nindent 4 }}
  ports:
    {{- range $port, $number := omit $ports "metrics" "span-metrics" }}
    - {name: {{ $port }}, port: {{ $number }}, targetPort: {{ $port }}}
    {{- end }}
---
# Each pod by itself: for Prometheus, and for gRPC clients that balance their own calls.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  labels: {{- include "tailbatch.labels" (list . "gateway-pods") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "tailbatch.selector" $gateway | nindent 4 }}
  ports:
    {{- range $port, $number := $ports }}
    - {name: {{ $port }}, port: {{ $number }}, targetPort: {{ $port }}}
    {{- end }}
