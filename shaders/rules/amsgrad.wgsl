// AMSGrad (Reddi, Kale and Kumar, 2018): Adam with the largest v so far.
fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f {
    let m = average(state.exp_avg, g, h.beta1);
    let v = average(state.exp_avg_sq, g * g, h.beta2);
    let v_max = max(state.max_exp_avg_sq, v);
    *state = State(m, v, v_max);
    return debiased_ratio(m, v_max, h.beta1, h.beta2, h.eps);
}
