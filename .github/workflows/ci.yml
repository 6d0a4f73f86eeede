name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          path: exoc
          fetch-depth: 0 # the version comes from the tags
      - uses: actions/setup-go@v6
        with:
          go-version: 1.27.3
          cache-dependency-path: exoc/go.sum
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      # The fixtures are other people's files, so they have a repository of their own.
      - if: vars.FIXTURES_REPOSITORY != ''
        uses: actions/checkout@v5
        with:
          repository: ${{ vars.FIXTURES_REPOSITORY }}
          path: fixtures
      - if: vars.FIXTURES_REPOSITORY != ''
        name: All checks
        run: exoc/.ci/run
        env:
          EXOC_FIXTURES: ${{ github.workspace }}/fixtures
      - if: vars.FIXTURES_REPOSITORY == ''
        name: All checks but the reference tests
        working-directory: exoc
        run: |
          echo "::warning::The reference tests did not run: the variable FIXTURES_REPOSITORY is not set."
          .ci/packages
          make --keep-going test lint race sanitize emulate emulate-gpu darwin fuzz rdma faults cluster browser test-install

  macos:
    runs-on: macos-15
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-go@v6
        with:
          go-version: 1.27.3
      - run: make test
      - name: Dispatch picks NEON
        run: go test -trimpath ./csrc/cpu -short -best neon
      - run: make race sanitize test-install

  # The runner's GPU is virtual: it runs Apple's compiler and the kernels, but its timings mean nothing.
  metal:
    runs-on: macos-15
    timeout-minutes: 90
    env:
      MTL_DEBUG_LAYER: "1"
      MTL_SHADER_VALIDATION: "1"
      BENCH: "0"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: 1.27.3
      - run: make test-gpu
