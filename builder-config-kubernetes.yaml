# The distribution with k8s_attributes, for `make ocb-kubernetes`. `make generate` writes this file from builder-config.yaml.
dist:
  name: otelcol-tailbatch
  description: OpenTelemetry Collector with Tailbatch
  version: 0.1.0
  output_path: bin/ocb-kubernetes

receivers:
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/receiver/tracefile
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/receiver/otlpraw
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/receiver/tailbatchmetrics
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/receiver/jaegerreceiver v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/receiver/zipkinreceiver v0.166.0

processors:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/k8sattributesprocessor v1.4.1
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/processor/tailbatch
  - gomod: go.opentelemetry.io/collector/processor/batchprocessor v0.166.0
  - gomod: go.opentelemetry.io/collector/processor/memorylimiterprocessor v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/attributesprocessor v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/filterprocessor v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/resourceprocessor v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/processor/transformprocessor v0.166.0

exporters:
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/exporter/checksum
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/exporter/otlpraw
  - gomod: go.opentelemetry.io/collector/exporter/debugexporter v0.166.0
  - gomod: go.opentelemetry.io/collector/exporter/nopexporter v0.166.0
  - gomod: go.opentelemetry.io/collector/exporter/otlpexporter v0.166.0
  - gomod: go.opentelemetry.io/collector/exporter/otlphttpexporter v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/fileexporter v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/prometheusexporter v0.166.0

connectors:
  - gomod: go.opentelemetry.io/collector/connector/forwardconnector v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/connector/spanmetricsconnector v0.166.0

extensions:
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/extension/coordinator
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/extension/contest
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/extension/status
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/healthcheckextension v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/pprofextension v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/storage/filestorage v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/basicauthextension v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/bearertokenauthextension v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/headerssetterextension v0.166.0

telemetry:
  gomod: github.com/tailbatch/tailbatch v0.1.0
  import: github.com/tailbatch/tailbatch/telemetry

converters:
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/converter/pipelinecheck

providers:
  - gomod: github.com/tailbatch/tailbatch v0.1.0
    import: github.com/tailbatch/tailbatch/provider/preset
  - gomod: go.opentelemetry.io/collector/confmap/provider/envprovider v1.72.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/fileprovider v1.72.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/yamlprovider v1.72.0

replaces:
  # Only that processor's own tests import this, and the version that they name is not to be had everywhere.
  - github.com/open-telemetry/opentelemetry-collector-contrib/pkg/semconvtest => github.com/open-telemetry/opentelemetry-collector-contrib/pkg/semconvtest v0.166.0
  # Relative to output_path.
  - github.com/tailbatch/tailbatch => ../..
