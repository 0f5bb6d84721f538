// AdaBelief (Zhuang et al., 2020): Adam, divided by the gradient's deviation from its average.
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, x.g, h.beta1);
    let s = average(state.exp_avg_var, (x.g - m) * (x.g - m), h.beta2) + h.eps;
    *state = State(m, s);
    return x.lr * debiased_ratio(m, s, h.beta1, h.beta2, h.eps);
}
