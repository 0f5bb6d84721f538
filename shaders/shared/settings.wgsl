// The hyper-parameters of one step, as src/settings.rs packs them.

struct Group {
    lr: f32,
    l2: f32,
    decoupled: f32,
    sign: u32,
    @size(16) frozen: u32,
#if constants
    // A decay is (β, 1 − β, ln β, 0); any other constant is its first lane.
    constants: array<vec4f, {{ constants | length }}>,
#endif
}

struct Settings {
    clip: f32,
    grad_divisor: f32,
    @size(8) average_gain: f32,
    growth_factor: f32,
    backoff_factor: f32,
    min_scale: f32,
    growth_interval: u32,
    groups: array<Group>,
}

@group(1) @binding(0) var<storage, read> settings: Settings;
