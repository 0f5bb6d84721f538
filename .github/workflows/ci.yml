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

  # Metal on a virtual GPU, and Direct3D 12 on WARP with each of its two shader compilers.
  # In release mode, as users build it: in a debug build, wgpu tells FXC not to optimize.
  other:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: macos, os: macos-latest, backend: metal, compiler: auto }
          - { name: windows-fxc, os: windows-latest, backend: dx12, compiler: fxc }
          - { name: windows-dxc, os: windows-latest, backend: dx12, compiler: dxc }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      WGPU_BACKEND: ${{ matrix.backend }}
      WGPU_DX12_COMPILER: ${{ matrix.compiler }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Install DXC
        if: matrix.compiler == 'dxc'
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: ${{ runner.temp }}
        run: |
          gh release download --repo microsoft/DirectXShaderCompiler --pattern 'dxc_*.zip' --output dxc.zip
          7z x dxc.zip -odxc
          cygpath --windows "$PWD/dxc/bin/x64" >> "$GITHUB_PATH"
      - run: scripts/test library --release
      - if: ${{ !cancelled() }}
        run: cargo run --locked --release -- verify --all --json > verify.json
      # WARP is a software adapter, and would otherwise not run the kernels that GPUs get.
      - if: ${{ !cancelled() && matrix.backend == 'dx12' }}
        run: cargo run --locked --release -- verify --all --tuning hardware --json > verify-hardware.json
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: verify-${{ matrix.name }}
          path: verify*.json
