// NAdam (Dozat, 2016): Adam with Nesterov momentum, which rises to β₁.
fn prepare(h: ptr<function, Hyper>, state: ptr<function, TensorState>) {
    // β₁ − μ at this step and the next. 1 − μ is formed from it, so that nothing cancels.
    let shortfall = 0.5 * h.beta1.keep * exp2(log2(0.96) * h.momentum_decay * vec2f(h.t, h.t + 1.0));
    let mu = h.beta1.keep - shortfall;
    state.mu_product *= mu.x;
    h.g_share = (h.beta1.gain + shortfall.x) / (1.0 - state.mu_product);
    h.m_share = mu.y / (1.0 - state.mu_product * mu.y);
}

fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, x.g, h.beta1);
    let v = average(state.exp_avg_sq, x.g * x.g, h.beta2);
    *state = State(m, v);
    return x.lr * ((h.g_share * x.g + h.m_share * m) / (sqrt(v) * h.beta2.root_debias + h.eps));
}
