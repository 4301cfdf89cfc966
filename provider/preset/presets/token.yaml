# Lay this over preset:gateway, to take OTLP only with a bearer token.
extensions:
  bearertokenauth:
    token: ${preset:word:OTLP_TOKEN}

receivers:
  otlp_raw:
    protocols:
      grpc:
        auth: {authenticator: bearertokenauth}
      http:
        auth: {authenticator: bearertokenauth}

service:
  extensions: [bearertokenauth]
