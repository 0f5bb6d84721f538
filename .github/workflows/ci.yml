name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Debian, because the scripts install its packages; Ubuntu has Chromium only as a snap.
  linux:
    runs-on: ubuntu-latest
    container:
      image: rust:1.95-bookworm
      options: --shm-size=4g
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends python3-venv
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  # Metal on a virtual GPU, and Direct3D 12 on WARP.
  other:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/test
      - if: ${{ !cancelled() }}
        run: cargo run --locked -- verify --all --json > verify.json
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: verify-${{ matrix.os }}
          path: verify.json
