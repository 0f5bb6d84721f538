// What every rule can use. A rule is a pure function,
//
//     fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f
//
// that advances the state of four elements and returns what to subtract from their weights.
// State and Hyper are generated from the rule's signature and constants.

// The fields are those of `Element` in Rust.
struct Element {
    g: vec4f,
    p: vec4f,
    lr: vec4f,
    decay: vec4f,
    row: vec4f,
    column: vec4f,
    row_mean: vec4f,
    norm: f32,
    weight_norm: f32,
}

// One step of an exponential moving average.
fn average(old: vec4f, sample: vec4f, decay: Decay) -> vec4f {
    return decay.keep * old + decay.gain * sample;
}

// m̂ / (√v̂ + ε), where the hats are the bias corrections.
// The root is taken first because v̂ itself can overflow.
fn debiased_ratio(m: vec4f, v: vec4f, beta1: Decay, beta2: Decay, eps: f32) -> vec4f {
    return m * beta1.debias / (sqrt(v) * beta2.root_debias + eps);
}

// 1 − eˣ for x ≤ 0. Near zero the subtraction would cancel, so this uses the series.
fn one_minus_exp(x: f32) -> f32 {
    var series = 1.0;
    for (var n = 10; n > 1; n--) {
        series = 1.0 + series * x * (1.0 / f32(n));
    }
    return select(1.0 - exp(max(x, -80.0)), -x * series, x > -1.0);
}
