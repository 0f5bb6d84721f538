// Adamax (Kingma and Ba, 2015): Adam with a decaying maximum in place of the root mean square.
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, x.g, h.beta1);
    let u = max(h.beta2.keep * state.exp_inf, abs(x.g) + h.eps);
    *state = State(m, u);
    return x.lr * (m * h.beta1.debias / u);
}
