// The hyper-parameters of one step, as src/settings.rs packs them.
// Padding is spelled out, because naga drops `@size` on the way to GLSL.

struct Group {
    lr: f32,
    l2: f32,
    decoupled: f32,
    sign: u32,
    frozen: u32,
    padding_1: u32,
    padding_2: u32,
    padding_3: u32,
#if constants
    // A decay is (β, 1 − β, ln β, 0); any other constant is its first lane.
    constants: array<vec4f, {{ constants | length }}>,
#endif
}

struct Settings {
    clip: f32,
    grad_divisor: f32,
    average_gain: f32,
    padding: u32,
    growth_factor: f32,
    backoff_factor: f32,
    min_scale: f32,
    growth_interval: u32,
    groups: array<Group>,
}

@group(1) @binding(0) var<storage, read> settings: Settings;
