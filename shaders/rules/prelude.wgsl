// What every rule can use. A rule is one pure function,
//
//     fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f
//
// that advances the state of four elements and returns d, for p -= lr·d.

// A rate such as β, with what the host and the prepare kernel derive from it.
struct Decay {
    keep: f32,        // β
    gain: f32,        // 1 − β
    debias: f32,      // 1 / (1 − βᵗ)
    root_debias: f32, // 1 / √(1 − βᵗ)
}

struct State {
#for moment in moments
    {{ moment.name }}: vec4f,
#else
    unused: u32,
#endfor
}

struct Hyper {
#for constant in constants
    {{ constant.name }}: {{ constant.type }},
#else
    unused: u32,
#endfor
}

// One step of an exponential moving average.
fn average(old: vec4f, sample: vec4f, decay: Decay) -> vec4f {
    return decay.keep * old + decay.gain * sample;
}

// m̂ / (√v̂ + ε), where the hats undo the pull of a zero start.
// The root is taken first because v̂ itself can overflow.
fn debiased_ratio(m: vec4f, v: vec4f, beta1: Decay, beta2: Decay, eps: f32) -> vec4f {
    return m * beta1.debias / (sqrt(v) * beta2.root_debias + eps);
}
