# docs/testing.md describes these targets.

PACKAGES  ?= ./...
FUZZTIME  ?= 30s
SEEDS     ?= 20000
ROUNDS    ?= 20
CHECKS    ?= 10000
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

TOOLS  := $(CURDIR)/.tools/bin
LINTER := .tools/bin/golangci-lint
JS     := e2e/functions/javascript

# Set in each recipe, because make 3.81 looks a command up before it exports a changed PATH.
WITH_TOOLS := PATH="$(TOOLS):$$PATH"
WITH_RACE  := $(WITH_TOOLS) CGO_ENABLED=1
TEST_FLAGS := -count=1 -timeout 30m -vet=off -ldflags=-w

# These hold most of the concurrency and few dependencies, so the race detector costs little here.
RACED := ./dispatcher ./dispatcher/transport ./internal/peer ./sdk/statefun ./state/changelog

# Property tests draw the same cases in every run. The seed 0, which soak uses, draws new ones.
export RAPID_SEED ?= 1
PROPERTIES = $(shell go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | awk '/pgregory.net\/rapid/ {print $$1}')

# The worker is built without cgo, so the tests, go vet, the linter and the image share one compilation.
export CGO_ENABLED := 0

# A cache that two clones share gives one the other's paths, which the linter's exclusions do not match.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

.PHONY: test race setup linter lint lint-js lint-python generate promise fuzz soak bench rehearse release
.DELETE_ON_ERROR:

# Building first keeps the end-to-end tests, which build the binary, from compiling it a second time.
# Most tests wait more than they compute, so more run at once than there are cores.
test: setup
	go build -o /dev/null ./cmd/statefun
	$(WITH_TOOLS) go test $(TEST_FLAGS) -parallel 4 $(PACKAGES)
	$(if $(filter ./...,$(PACKAGES)),$(WITH_RACE) go test $(TEST_FLAGS) -race $(RACED))

race: setup
	$(WITH_RACE) go build -race -o /dev/null ./cmd/statefun
	$(WITH_RACE) go test $(TEST_FLAGS) -race $(PACKAGES)

setup:
	@scripts/install-tools.sh
	@$(WITH_TOOLS) scripts/install-jars.sh kafka
	@$(WITH_TOOLS) scripts/install-jars.sh java-sdk
	@$(WITH_TOOLS) scripts/install-node-modules.sh $(JS)
	@$(WITH_TOOLS) scripts/install-node-modules.sh tools/node
	@$(WITH_TOOLS) scripts/install-python-packages.sh

linter: $(LINTER)

lint: linter
	$(LINTER) run $(PACKAGES)

lint-js: setup
	@$(WITH_TOOLS) scripts/check-javascript.sh

lint-python: setup
	@scripts/check-python.sh

$(LINTER): tools/lint/go.mod tools/lint/go.sum
	@scripts/install-linter.sh

generate:
	cd tools/generate && go run .

promise:
	PROMISES=write go test -count=1 -vet=off -run 'OnlyGrow|NeverRewritten' ./cmd/statefun ./internal/api ./internal/module ./internal/promise ./internal/telemetry

fuzz:
	@$(WITH_TOOLS) scripts/fuzz.sh $(FUZZTIME) $(PACKAGES)

soak: setup
	RAPID_SEED=0 RAPID_CHECKS=$(CHECKS) $(WITH_TOOLS) go test -count=1 -timeout 0 $(PROPERTIES)
	go test -count=1 -timeout 0 ./dispatcher/simulation -seeds $(SEEDS)
	$(WITH_RACE) go test -race -count=1 -timeout 0 -failfast -run '^TestExactlyOnce' ./e2e -rounds $(ROUNDS) -long

# ARGS=-help lists the flags.
bench:
	@go -C bench build -o $(TOOLS)/bench .
	@$(WITH_TOOLS) exec $(TOOLS)/bench $(ARGS)

# ARGS=-apache=3.2 rehearses with another StateFun, and ARGS=-record writes the savepoints that the tests read.
rehearse: setup
	$(WITH_TOOLS) go test $(TEST_FLAGS) -tags rehearsal -v ./e2e/cutover $(ARGS)

release:
	@scripts/release.sh "$(VERSION)" $(PLATFORMS)
