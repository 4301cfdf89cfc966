# Makes builder-config-kubernetes.yaml of builder-config.yaml.
1c\
# The distribution with k8s_attributes, for `make ocb-kubernetes`. `make generate` writes this file from builder-config.yaml.
s#output_path: .*#output_path: bin/ocb-kubernetes#
# v1.5.0 is the processor's version in Collector v0.166.0. It needs an untagged OpenTelemetry SDK that not every module proxy serves.
/^processors:/a\
\  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/k8sattributesprocessor v1.4.1
/^replaces:/a\
\  # Only that processor's own tests import this, and the version that they name is not to be had everywhere.\
\  - github.com/open-telemetry/opentelemetry-collector-contrib/pkg/semconvtest => github.com/open-telemetry/opentelemetry-collector-contrib/pkg/semconvtest v0.166.0
