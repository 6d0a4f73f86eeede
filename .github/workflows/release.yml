name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          # Debian 12 has the compiler that the kernels are tuned with, and an older glibc than the runners.
          - { runner: ubuntu-24.04, container: "buildpack-deps:bookworm" }
          - { runner: ubuntu-24.04-arm, container: "buildpack-deps:bookworm" }
          - { runner: macos-15, container: "" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 40
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the version comes from the tags
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: 1.27.3
          cache: false # a release takes nothing from other runs
      - name: Trust the checkout, which in a container is another user's
        run: git config --global --add safe.directory '*'
      - run: make test-install
      - name: The version is the tag
        run: test "$(./exoc --version)" = "exoc version $GITHUB_REF_NAME"
      - name: glibc 2.34 is enough
        if: runner.os == 'Linux'
        run: objdump -T exoc | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1 | grep -x GLIBC_2.34
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist/*.tar.gz
          if-no-files-found: error

  # The only job that may write runs none of the repository's code.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum exoc-*.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" exoc-*.tar.gz SHA256SUMS --verify-tag --generate-notes --prerelease="$EARLY"
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          EARLY: ${{ contains(github.ref_name, '-') }}
