// AMSGrad (Reddi, Kale and Kumar, 2018): Adam with the largest v so far.
fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, x.g, h.beta1);
    let v = average(state.exp_avg_sq, x.g * x.g, h.beta2);
    let v_max = max(state.max_exp_avg_sq, v);
    *state = State(m, v, v_max);
    return x.lr * debiased_ratio(m, v_max, h.beta1, h.beta2, h.eps);
}
