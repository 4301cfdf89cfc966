# Lay this over preset:gateway, to take OTLP only over TLS.
receivers:
  otlp_raw:
    protocols:
      grpc:
        tls: &tls
          cert_file: ${preset:text:TLS_CERT_FILE}
          key_file: ${preset:text:TLS_KEY_FILE}
          client_ca_file: ${preset:text:TLS_CLIENT_CA_FILE:-}
          # A renewed certificate needs no restart.
          reload_interval: 1m
      http:
        tls: *tls
