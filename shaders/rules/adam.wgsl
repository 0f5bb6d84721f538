// Adam (Kingma and Ba, 2015).
fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, g, h.beta1);
    let v = average(state.exp_avg_sq, g * g, h.beta2);
    *state = State(m, v);
    return debiased_ratio(m, v, h.beta1, h.beta2, h.eps);
}
