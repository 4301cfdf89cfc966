apiVersion: apps/v1
kind: DaemonSet
metadata: {name: tailbatch}
spec:
  selector:
    matchLabels: {app: tailbatch}
  # No surge: the new pod takes over the old one's storage.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {app: tailbatch}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8888"}
    spec:
      # preStop, decision_wait and 3 s for the peers, and 12 s to finish.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      initContainers:
        # The kubelet creates a hostPath for root.
        - name: own-storage
          image: busybox:1.37
          command: [chown, "10001:10001", /var/lib/tailbatch]
          volumeMounts: [{name: storage, mountPath: /var/lib/tailbatch}]
      containers:
        - name: collector
          image: otelcol-tailbatch
          args: [--config, "preset:live-fleet", --config, /etc/tailbatch/collector.yaml]
          env:
            - {name: BACKEND_URL, value: "http://your-backend:4318"}
            - {name: NATS_URLS, value: "nats://nats-0.nats:4222,nats://nats-1.nats:4222,nats://nats-2.nats:4222"}
            - {name: NATS_TOKEN, valueFrom: {secretKeyRef: {name: nats, key: token}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: OTLP_GRPC_ENDPOINT, value: "0.0.0.0:4317"}
            - {name: OTLP_HTTP_ENDPOINT, value: "0.0.0.0:4318"}
            - {name: METRICS_HOST, value: 0.0.0.0}
            - {name: GOMEMLIMIT, value: 900MiB}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: metrics, containerPort: 8888}
            - {name: health, containerPort: 13133}
          readinessProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Lets the Service drop this pod before its ports close. Needs Kubernetes 1.30.
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tailbatch}
            - {name: storage, mountPath: /var/lib/tailbatch}
      volumes:
        - {name: config, configMap: {name: collector}}
        - {name: storage, hostPath: {path: /var/lib/tailbatch, type: DirectoryOrCreate}}
---
# Any pod may take any span, so this needs no affinity.
apiVersion: v1
kind: Service
metadata: {name: tailbatch}
spec:
  selector: {app: tailbatch}
  ports:
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
    - {name: otlp-http, port: 4318}
