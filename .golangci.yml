version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        policy:
          list-mode: lax
          files: ["**/internal/policy/**"]
          deny:
            - pkg: github.com/tailbatch/tailbatch/internal/lab
              desc: the lab builds on policy, so policy must not import the lab
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofumpt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
