# Build and push the image, name it below, and set BACKEND_URL in collector-daemonset.yaml. Then:
#   kubectl create namespace tailbatch
#   kubectl -n tailbatch create secret generic nats --from-literal=token=some-secret --from-literal=route=another-secret
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tailbatch
resources: [collector-daemonset.yaml, nats.yaml]
images:
  - {name: otelcol-tailbatch, newName: otelcol-tailbatch, newTag: 0.1.0}
# The names get a hash of the content, so a changed config rolls the pods.
configMapGenerator:
  - {name: collector, files: [collector.yaml]}
  - {name: nats, files: [nats.conf]}
