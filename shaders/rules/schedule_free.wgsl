// Schedule-free Adam (Defazio et al., 2024): z descends, and the weights lie between z and its average.
fn prepare(h: ptr<function, Hyper>, state: ptr<function, TensorState>) {
    let lr_max = max(state.lr_max, h.lr);
    if lr_max > 0.0 {
        // Σw is kept in units of the latest w, so that at a steady rate it counts without error.
        let shrink = select(state.lr_max / lr_max, 1.0, state.lr_max == lr_max);
        state.weight_count = state.weight_count * shrink * shrink + 1.0;
        h.k = 1.0 / state.weight_count;
    }
    state.lr_max = lr_max;
}

fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let z = state.z;
    let v = average(state.exp_avg_sq, x.g * x.g, h.beta2);
    let descent = x.lr * (x.g / (sqrt(v) * h.beta2.root_debias + h.eps) + x.decay);
    *state = State(z - descent, v);
    return h.k * (x.p - z) + (h.beta1.gain + h.beta1.keep * h.k) * descent;
}
