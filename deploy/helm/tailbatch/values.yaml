# A secret is never a value. A key that ends in "Secret" takes the name of a Secret in the release's namespace.

image:
  # Required. Build it with make image, and push it to a registry of yours.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Deployment, StatefulSet or DaemonSet. With auto, a new install is a StatefulSet, and an upgrade keeps the kind that it has.
# helm template, and so Argo CD, cannot see that: there, set kind and storage.enabled to what is running.
kind: auto
replicas: 3
autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 10
  # Of the cpu below.
  cpuPercent: 70
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# A pod's request and limit. max_memory_mib and GOMEMLIMIT follow from it.
memoryMiB: 1024
# A pod's request. There is no limit.
cpu: 250m

backend:
  # Required. The OTLP endpoint for kept traces.
  url: ""
  # http or grpc.
  protocol: http
  # Over HTTP, take url as the whole URL, and add no /v1/traces.
  wholeURL: false
  # Its key "headers" has NAME=VALUE pairs, with commas between them.
  headersSecret: ""

sampling:
  # The grace period follows from it.
  decisionWaitSeconds: 30
  slowMs: 1000
  baselinePercent: 1
  # The paths of your probes, in place of the usual ones.
  healthPaths: []
  # For the whole fleet. 0 is no cap.
  maxKeptSpansPerSecond: 0
  # A pod that hears fewer others reports a problem. auto is half of the replicas, or 1 for a DaemonSet, whose size the chart cannot know.
  minPeers: auto

# Collector config, laid over all the rest. Your own policies go in processors.tailbatch.policies.
config: {}

intake:
  # The largest request, unpacked. A small memoryMiB allows less, which a pod logs as it starts.
  maxRequestMiB: 20
  # Has tls.crt and tls.key. OTLP is then taken only over TLS.
  tlsSecret: ""
  # Its key "token" is the bearer token that senders must give.
  tokenSecret: ""
tenants:
  enabled: false
  header: X-Scope-OrgID
  # What the backend is told of spans that came without the header.
  default: ""
spanMetrics:
  enabled: false
status:
  # Its key "password" is that of the user admin. Without it, only kubectl port-forward reaches the page.
  passwordSecret: ""
  # Lets whoever has that password recall traces and add rules, as recall.enabled: true also does. Through port-forward alone, the page always can.
  allowChanges: false

# The volume for each pod's journal, which holds every span from before it is acknowledged.
storage:
  # true: a claim for a StatefulSet, or a host path for a DaemonSet. Either outlives its pod.
  # false: an emptyDir, which outlasts a crash but not its pod. With recall.enabled: false too, spans are in memory only.
  # auto: a new StatefulSet or DaemonSet gets a volume that outlives its pod, and an upgrade keeps those that it has. Any other pod gets the emptyDir.
  enabled: auto
  # The journal may fill half of it.
  sizeMiB: 8192
# Dropped spans stay in the journal for a while, and can be brought back.
recall:
  # auto or false. true adds a second volume, which has the journal unless storage has a volume that outlives its pod.
  enabled: auto
  keepFor: 15m
  # That second volume.
  sizeMiB: 10240
volumes:
  # For a StatefulSet's claims, and those of NATS. The cluster's default, if empty.
  storageClassName: ""
  # For a DaemonSet. Each release has a folder under it.
  hostPath: /var/lib/tailbatch
  # Gives that folder to the collector's user. It needs chown.
  initImage: busybox:1.37

nats:
  # Your own servers. If there are none, the chart runs some.
  urls: []
  # Required for the chart's servers, with the keys "token" and, for more than one server, "route".
  # For your own, it has "token", or "username" and "password", or "credentials".
  authSecret: ""
  # Tells this fleet from others on the same NATS.
  fleet: default
  # How many servers hold the stream, and how many the chart runs.
  # With 0 the chart runs three, and the stream has three replicas where NATS has the servers and the room, else one.
  replicas: 0
  image: nats:2.15

monitoring:
  # Both need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # What your Prometheus selects them by.
  labels: {}

# Names and TCP ports for the Service, of receivers that config adds: {zipkin: 9411}.
extraPorts: {}

# These go into the pods of the gateway and of NATS as they are.
nodeSelector: {}
tolerations: []
priorityClassName: ""
# And these into the gateway's.
serviceAccountName: ""
podLabels: {}
podAnnotations: {}
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
