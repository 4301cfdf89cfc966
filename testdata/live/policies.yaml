# Lay this over a live preset. It keeps errors and slow traces, but no health check.
processors:
  tailbatch:
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
      - {name: slow, type: latency, latency: {threshold_ms: 500}}
      - name: health-checks
        type: drop
        drop:
          drop_sub_policy:
            - {type: string_attribute, string_attribute: {key: url.path, values: [/health]}}
