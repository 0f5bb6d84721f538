#!/usr/bin/env bash
# Installs the project as a user would, from outside the checkout.
source "$(dirname "$0")/../scripts/common.sh"
checkout=$PWD
# Unoptimized and in one folder, so that the three builds share their dependencies.
export CARGO_TARGET_DIR=$checkout/target/install CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false
rm -f target/install/package/*.crate
cargo package --locked --allow-dirty --no-verify
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
tar -xzf "$CARGO_TARGET_DIR"/package/wgpu-optim-*.crate
mv wgpu-optim-* package
# A repository of the tree as it is now, committed or not.
git init --quiet repository
git -C repository --work-tree "$checkout" add --all
git -C repository -c user.name=test -c user.email=test@localhost commit --quiet --message test

cargo install --locked --debug --root from-git --git "file://$scratch/repository" wgpu-optim
cargo install --locked --debug --root from-package --path package
from-git/bin/wgpu-optim --size 64K
from-package/bin/wgpu-optim --size 64K

cargo new --quiet --vcs none example
awk '/^```/ { inside = /^```rust/; next } inside' package/README.md >example/src/main.rs
cargo add --manifest-path example/Cargo.toml --path package --no-default-features
cargo run --manifest-path example/Cargo.toml
echo "Both installs run the main job, and a new crate runs the README's example."
