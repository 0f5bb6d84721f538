#!/usr/bin/env bash
# The conformance suite and the traces on each implementation that needs no GPU.
source "$(dirname "$0")/../scripts/common.sh"
need_packages libvulkan1 mesa-vulkan-drivers libegl1 libegl-mesa0 libgl1-mesa-dri \
    chromium-common vulkan-validationlayers spirv-tools jq
cargo build --locked --bins --examples
PATH="$PWD/target/debug:$PATH"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

mkdir "$scratch/spirv"
SPIRV_FOLDER=$scratch/spirv cargo test --locked --test api translation::every_variant
find "$scratch/spirv" -type f -print0 | xargs -0 -n 1 spirv-val --target-env vulkan1.1
echo "spirv-val accepts every variant."

lavapipe=$(echo /usr/share/vulkan/icd.d/lvp_icd*.json)
swiftshader=/usr/lib/chromium/vk_swiftshader_icd.json
export VK_DRIVER_FILES=$lavapipe:$swiftshader WGPU_BACKEND=vulkan,gl LIBGL_ALWAYS_SOFTWARE=1
# As in a release build. The layers of Debian 12 do not know the debug record that names WGSL.
export WGPU_VALIDATION=0 WGPU_DEBUG=0

replay_all() {
    for trace in tests/traces/*; do
        wgpu-optim replay "$@" "$trace" >"$scratch/replay" || { cat "$scratch/replay"; exit 1; }
    done
    echo "The traces pass on $(head -n 1 "$scratch/replay")"
}

found=$(wgpu-optim adapters --json | jq -r 'map("\(.adapter | split(" ")[0]) \(.backend)") | sort | join(", ")')
if [ "$found" != "SwiftShader vulkan, llvmpipe gl, llvmpipe vulkan" ]; then
    echo "These are not the three adapters to test: $found" >&2
    exit 1
fi
wgpu-optim verify --all | tee "$scratch/matrix"
[ "$(grep -c ' 0 refused' "$scratch/matrix")" = 3 ]
for adapter in 0 1 2; do
    replay_all --adapter "$adapter"
done

# Of the three, only SwiftShader has binding arrays.
wgpu-optim bench --adapter swiftshader --rule sgd --size 1600 --tensors 100 --layout separate --json |
    jq --exit-status '.[0].dispatches == 4' >/dev/null
WGPU_ADAPTER_NAME=swiftshader cargo test --locked --test api conformance::random

# Runs a command under the layers. Their log must show that they ran, and nothing else.
validated() {
    cat >"$scratch/vk_layer_settings.txt" <<END
khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG
khronos_validation.log_filename = $scratch/log
khronos_validation.report_flags = error,warn,info
khronos_validation.enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
END
    VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LAYER_SETTINGS_PATH=$scratch/vk_layer_settings.txt \
        WGPU_BACKEND=vulkan wgpu-optim "$@"
    grep -q 'Validation Layer Active' "$scratch/log"
    if grep -E 'Validation (Error|Warning)' --max-count 9 "$scratch/log" >&2; then
        exit 1
    fi
    rm "$scratch/log"
}

# The runs above had the software tuning. Every GPU gets the other, so it is the one to validate in full.
echo "Under Vulkan's validation layers:"
validated verify --adapter llvmpipe --tuning hardware | tee "$scratch/verify" | sed -n '2p; / ok, /,$p'
grep -q ' 0 refused' "$scratch/verify"
validated verify --adapter llvmpipe --case adam/ | tail -n 1
validated verify --adapter swiftshader --case adam/ | tail -n 1
for trace in tests/traces/*; do
    validated replay --adapter llvmpipe --tuning hardware "$trace" >/dev/null
done
echo "The layers found nothing."
