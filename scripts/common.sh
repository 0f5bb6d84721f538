# shellcheck shell=bash
# Sourced by the other scripts: goes to the repository's root, and installs what they need.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# Mesa prints errors without it, and some builds of lavapipe keep their memory in a file there.
[ "$(uname)" != Linux ] || export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-/dev/shm}"

# Installs those of the named Debian packages that are missing.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "Install this system's equivalents of these Debian packages: $*" >&2
        exit 2
    fi
    if [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u)" = installed ]; then
        return
    fi
    echo "Installing $*" >&2
    local root=()
    [ "$(id -u)" = 0 ] || root=(sudo)
    "${root[@]}" apt-get update -qq >&2
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

need_vulkan() {
    [ "$(uname)" = Linux ] || return 0
    local drivers
    drivers="${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-}$(ls {/usr/share,/usr/local/share,/etc}/vulkan/icd.d/*.json 2>/dev/null || true)"
    if [ -z "$drivers" ]; then
        echo "There is no Vulkan driver, so this uses lavapipe, Mesa's software adapter." >&2
        need_packages libvulkan1 mesa-vulkan-drivers
    elif [[ "$(/sbin/ldconfig -p 2>/dev/null || echo libvulkan.so.1)" != *libvulkan.so.1* ]]; then
        need_packages libvulkan1
    fi
}

need_mpi() {
    if ! command -v mpirun >/dev/null || command -v apt-get >/dev/null; then
        need_packages openmpi-bin libopenmpi-dev libclang-dev
    fi
}

# Puts the packages of a requirements file on PATH, in an environment under target/.
need_python() {
    [ -x target/venv/bin/pip ] || python3 -m venv target/venv
    target/venv/bin/pip install --quiet --disable-pip-version-check --no-compile -r "$1"
    PATH="$PWD/target/venv/bin:$PATH"
}

# Installs conda-forge packages under target/conda/$1, and puts their programs on PATH.
need_conda() {
    local prefix=$PWD/target/conda/$1
    if [ ! -d "$prefix/conda-meta" ]; then
        echo "Installing $* with micromamba" >&2
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >&2
    fi
    PATH="$prefix/bin:$PATH"
}

# Where rustup cannot add the target, conda-forge has a toolchain with it.
need_wasm() {
    rustup --quiet target add wasm32-unknown-unknown ||
        need_conda rust-std-wasm32-unknown-unknown rust=1.96
}

# Builds a WebAssembly module, named by cargo's options, and writes it with its bindings to a folder.
build_wasm() {
    local built=$1 folder=$2 crate=(--locked --manifest-path web/Cargo.toml --target-dir web/target)
    shift 2
    need_wasm
    # With both packages named, their dependencies get one set of features and are built once.
    cargo build "${crate[@]}" --release --target wasm32-unknown-unknown \
        --package wgpu-optim-web --package wgpu-optim-js "$@"
    cargo run "${crate[@]}" --package bindgen -- \
        "web/target/wasm32-unknown-unknown/release/$built.wasm" "$folder"
}

# Builds the browser page into target/web.
build_page() {
    build_wasm page target/web --lib
    cp web/index.html target/web
}

# Builds the npm package into target/wgpu-optim-VERSION.tgz.
build_npm_package() {
    command -v npm >/dev/null || need_conda nodejs
    command -v zopfli >/dev/null || need_packages zopfli
    build_wasm optim integrations/js/generated --lib
    (
        cd integrations/js
        # Its gzip files are a twentieth smaller than gzip's own.
        zopfli --i5 generated/optim_bg.wasm
        [ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --ignore-scripts --loglevel=error
        rm -rf dist ../../target/wgpu-optim-*.tgz
        npm run --silent build
        cp ../../LICENSE-* dist
        mkdir -p ../../target
        npm pack --silent --pack-destination ../../target
    )
}

# Installs conda-forge's lavapipe, and sets `new_lavapipe` to the variables that select it, for `env`.
need_new_lavapipe() {
    need_conda mesa-lavapipe
    local mesa=$PWD/target/conda/mesa-lavapipe
    new_lavapipe=("VK_DRIVER_FILES=$(echo "$mesa"/share/vulkan/icd.d/lvp_icd*.json)" "LD_LIBRARY_PATH=$mesa/lib")
}

# Sets `dawn` to the prefix of a command that uses Dawn. Dawn refuses Debian's lavapipe as too old,
# so the command gets conda-forge's, unless VK_DRIVER_FILES names a driver.
need_dawn() {
    dawn=(env)
    if [ "$(uname)" = Linux ] && [ -z "${VK_DRIVER_FILES:-}" ]; then
        need_new_lavapipe
        dawn+=("${new_lavapipe[@]}")
    fi
}

need_chromium() {
    [ -n "${CHROMIUM:-}" ] || command -v chromium >/dev/null || need_packages chromium
    CHROMIUM=${CHROMIUM:-$(command -v chromium)}
    export CHROMIUM
}
