// Yogi (Zaheer et al., 2018): v moves toward g² by an amount that does not depend on v.
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, x.g, h.beta1);
    let g2 = x.g * x.g;
    let v = state.exp_avg_sq + h.beta2.gain * g2 * sign(g2 - state.exp_avg_sq);
    *state = State(m, v);
    return x.lr * debiased_ratio(m, v, h.beta1, h.beta2, h.eps);
}
