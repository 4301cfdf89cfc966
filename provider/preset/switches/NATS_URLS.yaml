extensions:
  coordinator:
    node: ${preset:text:NODE_NAME:-}
    fleet: ${preset:text:FLEET:-default}
    urls: ${preset:list:NATS_URLS}
    auth:
      token: ${preset:text:NATS_TOKEN:-}
      username: ${preset:text:NATS_USER:-}
      password: ${preset:text:NATS_PASSWORD:-}
      credentials: ${preset:text:NATS_CREDENTIALS:-}
    log:
      replicas: ${preset:count:NATS_REPLICAS:-0}
      max_age: ${preset:log-age:DECISION_WAIT:-30s}

processors:
  tailbatch:
    coordinator: coordinator
    # A node that was meant for a fleet, and hears nobody, keeps only its own part of each trace.
    min_peers: ${preset:count:MIN_PEERS:-1}

service:
  extensions: [coordinator]
