# Lay this over preset:gateway, to keep tenants apart by a header, and to send that header on with their spans.
extensions:
  headers_setter:
    headers:
      - action: upsert
        key: &header ${preset:text:TENANT_HEADER:-X-Scope-OrgID}
        from_context: *header
        default_value: ${preset:text:DEFAULT_TENANT:-}

receivers:
  otlp_raw:
    protocols:
      grpc: {include_metadata: true}
      http: {include_metadata: true}

processors:
  tailbatch:
    metadata_keys: [*header]

exporters:
  otlp_raw:
    auth: {authenticator: headers_setter}

service:
  extensions: [headers_setter]
