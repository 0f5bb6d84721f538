#!/usr/bin/env bash
# Installs the packed package in a new folder outside the checkout, and tests it there.
source "$(dirname "$0")/../scripts/common.sh"
need_chromium
need_dawn
need_python python/requirements.txt
build_npm_package

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
# The tools that the tests import lie one level up, so the app has the package alone.
ln -s "$PWD/integrations/js/node_modules" "$folder"
mkdir "$folder/app"
cp -R integrations/js/{tests,example} tests/{traces,fixtures} docs/javascript.md "$folder/app"
cp target/wgpu-optim-*.tgz "$folder/app/wgpu-optim.tgz"
export SCREENSHOT=$PWD/target/js-example.png PYTHONPATH=$PWD/python
cd "$folder/app"
echo '{"type": "module"}' >package.json
npm install --silent --offline ./wgpu-optim.tgz

"${dawn[@]}" node --test --test-reporter=spec "$@" tests/dawn.test.js
node --test --test-reporter=spec "$@" tests/{chromium,package}.test.js
