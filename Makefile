TOOL := go tool -modfile=internal/tools/go.mod
LINT := go tool -modfile=$(CURDIR)/internal/tools/lint/go.mod golangci-lint
export RAPID_SEED ?= 1
# make lint runs vet. go test would run a part of it again, on every dependency, for each set of flags.
GOTEST := go test -vet=off -timeout 30m
# The race detector needs a C compiler; without one the tests run all the same.
RACE = $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
# The tests of the built collector, and those beside upstream's sampler, are a module of their own.
E2E := internal/e2e
# So are those of the Helm chart.
KUBETEST := internal/kubetest
# The simulator runs each fleet on one goroutine, so the race detector would only slow it.
SIM := internal/live/sim
# Its tests run dozens of NATS servers in one process, whose timeouts need the CPU to themselves.
EXCHANGE := internal/exchange
# A package without tests is left out, or the whole distribution would be compiled again for the race detector.
PACKAGES = $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v -e '$(SIM)$$' -e '$(EXCHANGE)$$')
DATA ?= .data
SEEDS ?= 1000
# A count of inputs. Given a duration, Go 1.26 may report its own deadline as a failure (go.dev/issue/75804).
FUZZTIME ?= 20000x

.PHONY: build dist image demo demo-job demo-live test test-collector test-packages test-upstream test-simulator compile-tests test-install test-jaeger test-kubernetes simulate planted fuzz chaos bench lint generate ocb ocb-kubernetes

build:
	go build -o bin/ ./cmd/... ./examples/...

# Archives and their checksums, in dist/. PLATFORMS may list several, such as linux/arm64.
dist:
	scripts/dist $(PLATFORMS)

# An OCI image, with no Docker: a layout in bin/image, and bin/image.tar for docker load. CERTIFICATES are the authorities that it trusts.
CERTIFICATES ?= /etc/ssl/certs/ca-certificates.crt
image:
	CGO_ENABLED=0 GOOS=linux go build -trimpath -o bin/linux/ ./cmd/otelcol-tailbatch
	rm -rf bin/image
	GOARCH= go -C $(KUBETEST) run ./image --arch $$(go env GOARCH) --collector $(CURDIR)/bin/linux/otelcol-tailbatch --certificates $(abspath $(CERTIFICATES)) --out $(CURDIR)/bin/image

demo: demo-job
	$(MAKE) --no-print-directory demo-live

# The contest's small set: generate it, run the three collectors, and score them.
demo-job: build
	bin/tracelab gen --dir $(DATA)/demo --size 400MB
	bin/tracelab score --dir $(DATA)/demo --free-ports

# Three live nodes: scatter generated traces over them, check what they keep, then find a dropped one by its customer, and recall it. STAY=1 leaves them up.
demo-live: build
	bin/tracelab replay --nodes 3 $(if $(STAY),--stay)

# Real collectors and a real NATS cluster, under faults.
chaos: build bin/nats-server
	bin/tracelab chaos $(ARGS)

bin/nats-server: go.mod
	go build -o $@ github.com/nats-io/nats-server/v2

# The timed comparisons in docs/performance.md. It needs 45 GB of free disk, 16 GB of memory and about an hour.
bench: build bin/nats-server bin/baseline
	scripts/bench $(DATA)

# The last release, from this repository's history. ./... leaves out a folder that begins with _.
bin/released: Makefile
	rm -rf $@ bin/_released
	mkdir -p bin/_released
	git archive 3ed6df7 | tar -x -C bin/_released
	go -C bin/_released build -o ../released ./cmd/otelcol-tailbatch
	rm -r bin/_released

bin/baseline: baseline/builder-config.yaml
	mkdir -p bin
	$(TOOL) builder --config $< --skip-compilation
	go -C bin/baseline.src build -o ../baseline

# The groups run side by side, since many of their tests wait.
# They share most of the collector's packages, so that is built first. RAPID_SEED=0 gives the property tests a new seed.
test:
	go build -o bin/ ./cmd/otelcol-tailbatch
	$(GOTEST) $(RACE) ./$(EXCHANGE)
	$(MAKE) --no-print-directory --keep-going --jobs 4 test-collector test-packages test-upstream test-simulator

# go test sees no change outside a test's own module, so it must not cache these.
# The race detector cannot see into the built collector, and would only slow them.
test-collector:
	cd $(E2E) && $(GOTEST) -count 1 .

test-packages:
	$(GOTEST) $(RACE) $(PACKAGES)

test-upstream:
	cd $(E2E) && GOGC=400 $(GOTEST) ./upstream

# It runs on simulated time, so it can make do with the CPU that the other tests leave.
test-simulator:
	GOGC=400 nice -n 19 $(GOTEST) ./$(SIM)

# Compiles what make test needs, so that no test has to share the CPU with the compiler.
# A clone without history cannot build the last release, and the tests that need it say so.
compile-tests: build
	-$(MAKE) bin/released
	go list -export -deps -test $(RACE) $(PACKAGES) ./$(EXCHANGE) >/dev/null
	go -C $(E2E) list -export -deps -test ./... >/dev/null

# go install, ocb and make dist, outside this checkout, from a git URL of its last commit.
test-install:
	cd $(E2E) && $(GOTEST) -count 1 -v -run InstalledCollectors . -install

# Three gateways in front of a real Jaeger, and the tutorial.
test-jaeger: bin/jaeger
	cd $(E2E) && TAILBATCH_JAEGER=$(CURDIR)/$< $(GOTEST) -count 1 -run Jaeger .

# Its speed does not matter, so all but the standard library is compiled without optimisation.
bin/jaeger: internal/tools/jaeger/go.mod
	go -C $(<D) build -gcflags='all=-N -l -dwarf=false' -gcflags=std= -ldflags='-s -w' -o $(CURDIR)/$@ tool

bin/kubernetes:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge etcd kubernetes-server kubernetes-client kubernetes-helm

# The image, the Helm chart, and the distribution with k8s_attributes. Without micromamba there is no real API server, and its test is skipped.
KUBERNETES := $(if $(shell command -v micromamba),bin/kubernetes)
test-kubernetes: image $(KUBERNETES)
	cd $(KUBETEST) && TAILBATCH_IMAGE=$(CURDIR)/bin/image.tar TAILBATCH_KUBERNETES=$(KUBERNETES:%=$(CURDIR)/%/bin) $(GOTEST) -count 1 -parallel 4 .

# The simulator alone. SEEDS=20000 takes about a quarter of an hour.
simulate:
	GOGC=400 go test ./$(SIM) -run TestSeeds -v -timeout 0 -seeds $(SEEDS)

# Plants faults in the core, one at a time, and checks that the simulator catches each.
planted:
	GOGC=400 go test ./$(SIM) -run TestPlantedFaults -v -timeout 30m -planted

# Every fuzzer, for FUZZTIME each.
fuzz:
	scripts/fuzz $(FUZZTIME)

lint:
	$(LINT) run ./...
	cd $(E2E) && $(LINT) run ./...
	cd $(KUBETEST) && $(LINT) run ./...
	cd internal/tools/jaeger/noelasticsearch && $(LINT) run ./...

generate:
	sed -f scripts/kubernetes.sed builder-config.yaml > builder-config-kubernetes.yaml
	go generate ./...
	$(TOOL) builder --config builder-config.yaml --skip-get-modules --skip-compilation
	sed -i.bak 's/Version: *"[^"]*",/Version: version(),/' cmd/otelcol-tailbatch/main.go && rm cmd/otelcol-tailbatch/main.go.bak
	go fmt ./cmd/otelcol-tailbatch

# Builds the distribution with ocb, as a module of its own, into bin/ocb.
# Left to compile it, ocb would choose flags that share nothing with Go's cache.
ocb:
	mkdir -p bin/ocb
	sed 's#output_path: .*#output_path: bin/ocb#' builder-config.yaml > bin/ocb/builder-config.yaml
	$(TOOL) builder --config bin/ocb/builder-config.yaml --skip-compilation
	go -C bin/ocb build -o otelcol-tailbatch

# The same with k8s_attributes, into bin/ocb-kubernetes.
ocb-kubernetes:
	mkdir -p bin
	$(TOOL) builder --config builder-config-kubernetes.yaml --skip-compilation
	go -C bin/$@ build -o otelcol-tailbatch
