extensions:
  basicauth/status:
    htpasswd:
      inline: admin:${preset:hash:STATUS_PASSWORD}
  tailbatch_status:
    auth: {authenticator: basicauth/status}
    # The authenticator does not send this, and without it a browser never asks for the password.
    response_headers: {WWW-Authenticate: Basic realm="Tailbatch"}

service:
  extensions: [basicauth/status]
