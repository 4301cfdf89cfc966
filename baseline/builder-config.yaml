# Upstream's collector, for `make bench`. It is a module of its own, in bin/baseline.src, so that
# the product's go.mod needs none of it.
dist:
  module: github.com/tailbatch/baseline
  name: baseline
  description: OpenTelemetry Collector with upstream's tail sampling
  version: 0.166.0
  output_path: bin/baseline.src

receivers:
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v0.166.0
  # Feeds the contest's files to tail_sampling.
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/receiver/tracefile

processors:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/tailsamplingprocessor v0.166.0

connectors:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/connector/servicegraphconnector v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/connector/spanmetricsconnector v0.166.0

exporters:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/loadbalancingexporter v0.166.0
  - gomod: go.opentelemetry.io/collector/exporter/nopexporter v0.166.0
  - gomod: go.opentelemetry.io/collector/exporter/otlpexporter v0.166.0
  - gomod: go.opentelemetry.io/collector/exporter/otlphttpexporter v0.166.0

extensions:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/pprofextension v0.166.0

providers:
  - gomod: go.opentelemetry.io/collector/confmap/provider/envprovider v1.72.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/fileprovider v1.72.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/yamlprovider v1.72.0

replaces:
  # Relative to output_path.
  - github.com/tailbatch/tailbatch => ../..
