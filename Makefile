# `make`, `make run`, `make test`, `make dist` and `make install` need only Go and a C compiler.
# docs/development.md describes every target.

MODEL = HuggingFaceTB/SmolLM2-135M-Instruct
PROMPT = What is the capital of France?
PREFIX ?= /usr/local
PYTHON ?= python3
CLANG_FORMAT ?= clang-format-14
FUZZ_TIME ?= 2s
EMULATED_FLAGS ?= -short
FAULT_FLAGS ?= -trials 20
ROUNDS ?= 4
SOAK_TIME ?= 30m
CLUSTER_TESTS ?= Partition|Discovery|SeveralInterfaces|Firewall

export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 1
# The property tests repeat, unless another seed is given.
export RAPID_SEED ?= 1
# With no paths in what it builds, every clone shares Go's cache.
export GOFLAGS := $(GOFLAGS) -trimpath

# Tools and reference data are kept outside the checkout, under names that change when they do.
export DEV_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/exoc-dev
checksum = $(firstword $(shell cat $(1) | cksum))
REQUIREMENTS := testdata/scripts/requirements.txt
GOLANGCI_LINT := $(DEV_CACHE)/golangci-lint-v2.15.0
ACTIONLINT := $(DEV_CACHE)/actionlint-v1.7.12
ZIG := $(DEV_CACHE)/zig-0.15.2
NVRTC := $(DEV_CACHE)/nvrtc-12.9.86
VENV := $(DEV_CACHE)/python-$(call checksum,$(REQUIREMENTS))
PEERS_VENV := $(VENV)-peers
MODELS_VERSION := $(call checksum,$(REQUIREMENTS) .ci/models bench/peers/accuracy.py bench/peers/llama_cpp.py \
	$(addprefix testdata/scripts/,real_models.py reference.py tiny_encoders.py tokenizer_cases.py))
export EXOC_MODELS ?= $(DEV_CACHE)/models-$(MODELS_VERSION)

LINTS := lint-go lint-c lint-python lint-scripts
.PHONY: exoc run install dist clean peers test test-all race sanitize fuzz faults cluster soak browser reference emulate rdma darwin \
	emulate-gpu gpu-kit test-gpu test-install lint $(LINTS) tools models

exoc:
	go build -buildvcs=auto -o exoc .

quote = '$(subst ','\'',$(value $(1)))'
run: exoc
	./exoc run $(call quote,MODEL) --shards 2 $(call quote,PROMPT) $(ARGS)

install: exoc
	mkdir -p "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 exoc "$(DESTDIR)$(PREFIX)/bin/exoc"

dist: exoc
	packaging/dist

clean:
	rm -rf exoc build dist

DRIVER = $(firstword $(filter --serve --mpi --scaling --speculate --images,$(ARGS)))
DRIVER_VENV = $(if $(filter --images,$(DRIVER)),$(VENV),$(PEERS_VENV))
peers: exoc $(DRIVER_VENV)/ready
	$(DRIVER_VENV)/bin/python bench/peers/$(or $(DRIVER:--%=%),compare).py $(filter-out $(DRIVER),$(ARGS))

test:
	go test $(TEST_FLAGS) ./...

test-all: export EXOC_SWEEP = 1
test-all: TEST_FLAGS = -timeout 30m
test-all: FUZZ_TIME = 60s
test-all: EMULATED_FLAGS =
test-all: FAULT_FLAGS = -trials 500 -slow-load 3m
test-all: ROUNDS = 50
test-all: CLUSTER_TESTS = Namespaces
test-all: test lint race sanitize reference emulate rdma emulate-gpu darwin fuzz faults cluster browser test-install

race:
	go test -race -short ./...

# $(call ctest,FOLDER,OPTIONS) builds the C by itself and runs csrc/tests.
ctest = cmake -S . -B build/$(1) $(2) && cmake --build build/$(1) -j $$(getconf _NPROCESSORS_ONLN) && \
	ctest --test-dir build/$(1) --verbose --no-tests=error
ASAN := -DEXOC_SANITIZE=address,undefined

sanitize:
	$(call ctest,asan,$(ASAN))
	$(call ctest,tsan,-DEXOC_SANITIZE=thread)

fuzz:
	.ci/fuzz $(FUZZ_TIME)

# Network namespaces need root.
IN_NAMESPACES = go test -count 1 -timeout 30m -tags netns $(if $(filter 0,$(shell id -u)),,-exec sudo)

faults: exoc
	go test -count 1 -timeout 30m ./collective/meet -run 'Trials|Slow' $(FAULT_FLAGS)
	$(IN_NAMESPACES) ./collective/meet -run 'Namespaces|OtherUser'

cluster: exoc
	$(IN_NAMESPACES) ./cluster -run Namespaces -rounds $(ROUNDS)
	$(IN_NAMESPACES) ./cluster/members ./cluster/gauge -run '$(CLUSTER_TESTS)'

soak: exoc
	$(IN_NAMESPACES) ./cluster -v -run Soak -timeout 0 -soak $(SOAK_TIME)

browser:
	go test -count 1 -tags browser ./server/dashboard

reference: models $(VENV)/ready
	@test -d "$(EXOC_FIXTURES)" || { echo "EXOC_FIXTURES must name the folder of fixtures; it is '$(EXOC_FIXTURES)'" >&2; exit 1; }
	PATH="$$PATH:$(VENV)/bin" go test -tags reference -timeout 30m \
		$$(git grep -l --untracked '^//go:build reference' '*.go' | sed 's|^|./|; s|/[^/]*$$||' | sort -u)

emulate:
	.ci/emulate $(EMULATED_FLAGS)

rdma:
	.ci/rdma

emulate-gpu: export EXOC_NVRTC := $(NVRTC)/nvidia/cuda_nvrtc/lib
emulate-gpu: export EXOC_HOME := $(DEV_CACHE)/home
emulate-gpu: $(NVRTC)/ready
	go test -tags emulator -timeout 2h $(EMULATED_FLAGS) ./csrc/gpu/... ./cuda/... ./engine/native/gpus
	EXOC_EMULATE=metal,cuda go test -tags emulator -timeout 2h $(EMULATED_FLAGS) -run OnGPU ./engine/native ./cli

gpu-kit:
	go build -ldflags=-s -o build/gpu/exoc .
	go test -c -ldflags=-s -tags gpu -o build/gpu/ ./csrc/gpu ./engine/native

# A machine with no Go uses the kit that another built.
test-gpu: $(if $(shell command -v go),gpu-kit)
	.ci/gpu $(ARGS)

darwin: $(ZIG)/ready
	PATH="$(ZIG)/ziglang:$$PATH" .ci/darwin

test-install: dist
	.ci/install

lint: $(LINTS)

# vet opens cgo's sources by the paths in Go's cache, which with -trimpath may be those of a clone that is gone.
lint-go: export GOFLAGS := $(filter-out -trimpath,$(GOFLAGS))
lint-go: $(GOLANGCI_LINT)/golangci-lint
	go vet -tags gpu ./...
	go vet -tags reference,emulator ./...
	$< run

lint-c:
	git ls-files -co --exclude-standard '*.c' '*.h' '*.cuh' '*.metal' | xargs $(CLANG_FORMAT) --dry-run -Werror
	$(call ctest,gcc,-DCMAKE_C_COMPILER=gcc)
	$(call ctest,clang,-DCMAKE_C_COMPILER=clang)

lint-python: $(VENV)/ready
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy --cache-dir $(VENV)/mypy

lint-scripts: $(ACTIONLINT)/actionlint
	shellcheck .ci/* packaging/dist cli/completion/exoc.bash
	$<

tools: $(GOLANGCI_LINT)/golangci-lint $(ACTIONLINT)/actionlint $(ZIG)/ready $(NVRTC)/ready
models: $(EXOC_MODELS)/ready-$(MODELS_VERSION)

version_of = $(lastword $(subst -, ,$(1)))
go_install = GOBIN=$(@D) go install -ldflags=-s $(1)@$(call version_of,$(@D))

$(GOLANGCI_LINT)/golangci-lint:
	$(call go_install,github.com/golangci/golangci-lint/v2/cmd/golangci-lint)

$(ACTIONLINT)/actionlint:
	$(call go_install,github.com/rhysd/actionlint/cmd/actionlint)

$(ZIG)/ready: PACKAGE = ziglang
$(NVRTC)/ready: PACKAGE = nvidia-cuda-nvrtc-cu12
$(ZIG)/ready $(NVRTC)/ready:
	$(PYTHON) -m pip install --quiet --upgrade --target $(@D) $(PACKAGE)==$(call version_of,$(@D))
	touch $@

$(VENV)/ready: PACKAGES = -r $(REQUIREMENTS)
$(PEERS_VENV)/ready: PACKAGES = -c $(REQUIREMENTS) gguf numpy
$(VENV)/ready $(PEERS_VENV)/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile $(PACKAGES)
	touch $@

$(EXOC_MODELS)/ready-$(MODELS_VERSION): | $(VENV)/ready
	PATH="$(VENV)/bin:$$PATH" .ci/models $(@D)
	touch $@
