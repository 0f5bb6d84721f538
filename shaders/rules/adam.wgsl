// Adam (Kingma and Ba, 2015).
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, x.g, h.beta1);
    let v = average(state.exp_avg_sq, x.g * x.g, h.beta2);
    *state = State(m, v);
    return x.lr * debiased_ratio(m, v, h.beta1, h.beta2, h.eps);
}
