TOOL := go tool -modfile=internal/tools/go.mod
LINT := go tool -modfile=internal/tools/lint/go.mod golangci-lint
DATA ?= .data

.PHONY: build demo test lint generate ocb

build:
	go build -o bin/ ./cmd/...

# The contest's small set: generate it, run the three collectors, and score them.
demo: build
	bin/tracelab gen --dir $(DATA)/demo --size 400MB
	bin/tracelab score --dir $(DATA)/demo --free-ports

# The race detector needs a C compiler; without one the tests run all the same.
test:
	go test $(if $(filter 1,$(shell go env CGO_ENABLED)),-race) -timeout 30m ./...

lint:
	$(LINT) run ./...

generate:
	go generate ./...
	$(TOOL) builder --config builder-config.yaml --skip-get-modules --skip-compilation

# Builds the distribution with ocb, as a module of its own, into bin/ocb.
ocb:
	mkdir -p bin/ocb
	sed 's#output_path: .*#output_path: bin/ocb#' builder-config.yaml > bin/ocb/builder-config.yaml
	$(TOOL) builder --config bin/ocb/builder-config.yaml
